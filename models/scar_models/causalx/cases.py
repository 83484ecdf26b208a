"""Open simulated or real tumor cases from one kind of argument."""

from pathlib import Path

from scar_datasets.causal.recipe import locate
from scar_datasets.causal.settings import CONTRASTS
from scar_datasets.cohort import Cohort
from scar_datasets.errors import ScarError
from scar_loaders.brats import BratsCases


def open_cases(
    source: str, split: str, *, size: int | None = None, seed: int | None = None, n4: bool = False
) -> Cohort | BratsCases:
    """A recipe or a stored dataset with tumors, or else labelled BraTS cases.

    For real cases, the split `test` is all of them.
    """
    path = Path() if source.startswith("hf://") else locate(source)
    real = path.name.lower().endswith((".nii", ".nii.gz")) or (
        path.is_dir() and not (path / "recipe.yaml").exists()
    )
    if real and not source.startswith("hf://"):
        cases = BratsCases(
            path, "all" if split == "test" else split, n4=n4, labelled=True, seed=seed or 0
        )
        cases.files = cases.files[:size]
        return cases
    cohort = Cohort(source, split, size=size, seed=seed)
    schema = cohort.schema
    if not schema.has_tumor or schema.channels != list(CONTRASTS) or schema.resolution != 1:
        raise ScarError(
            f"{source} needs tumors and the contrasts {', '.join(CONTRASTS)} at 1 mm, as scar/tumor"
            " has."
        )
    return cohort
