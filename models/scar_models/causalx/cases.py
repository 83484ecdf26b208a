"""Open simulated or real tumor cases from one kind of argument."""

from scar_datasets.cohort import Cohort
from scar_datasets.errors import ScarError
from scar_datasets.sample import CONTRASTS
from scar_datasets.simulate.recipe import locate
from scar_datasets.store.files import STAGING
from scar_datasets.store.manifest import MANIFEST
from scar_loaders.brats import BratsCases


def open_cases(
    source: str, split: str, *, size: int | None = None, seed: int | None = None, n4: bool = False
) -> Cohort | BratsCases:
    """A recipe or a stored dataset with tumors, or else labelled BraTS cases.

    For real cases, the split `test` is all of them.
    """
    if _is_real(source):
        part = "all" if split == "test" else split
        cases = BratsCases(locate(source), part, n4=n4, labelled=True, seed=seed or 0)
        cases.files = cases.files[:size]
        return cases
    cohort = Cohort(source, split, size=size, seed=seed)
    schema = cohort.schema
    if "tumor" not in schema.maps or schema.channels != list(CONTRASTS) or schema.resolution != 1:
        raise ScarError(f"{source} needs tumors in all four contrasts at 1 mm, as scar/tumor has.")
    return cohort


def _is_real(source: str) -> bool:
    if source.startswith("hf://"):
        return False
    path = locate(source)
    if path.is_dir():
        return not any((path / name).exists() for name in (MANIFEST, STAGING))
    return path.name.lower().endswith((".nii", ".nii.gz"))
