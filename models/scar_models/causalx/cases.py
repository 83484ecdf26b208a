"""Open simulated or real tumor cases from one kind of argument."""

import warnings
from collections.abc import Mapping

from scar_datasets import CONTRASTS, Cohort, ScanWarning, ScarError
from scar_datasets.simulate import locate
from scar_datasets.store import MANIFEST, STAGING
from scar_loaders.brats import BratsCases
from scar_models.causalx.network import CausalXNet
from scar_models.causalx.training_record import unseen

Cases = Cohort | BratsCases


def open_training_cases(
    source: str, *, held_out: int, seed: int = 0, n4: bool = False
) -> tuple[Cases, Cases]:
    """The training and the validation cases of a recipe, a stored dataset or a folder of real ones.

    Args:
        held_out: The number of validation cases, at most.
    """
    if not _is_real(source):
        train = _simulated(source, "train", seed=seed or None)
        return train, _simulated(source, "validation", size=held_out)
    cases = BratsCases(locate(source), n4=n4, labelled=True, seed=seed)
    validation = cases.of_split("validation")
    return cases.of_split("train"), validation.only(validation.files[:held_out])


def open_test_cases(
    source: str, models: Mapping[str, CausalXNet], *, size: int | None = None, n4: bool = False
) -> tuple[Cases, int]:
    """The cases that none of `models` was trained on, and how many were left out for that reason.

    They are a simulation's split `test`, or the real cases of people whom no model has seen.

    Raises:
        ScarError: If no case is left.
    """
    if not _is_real(source):
        return _simulated(source, "test", size=size), 0
    cases = BratsCases(locate(source), n4=n4, labelled=True)
    for name in (name for name, model in models.items() if model.trained_on is None):
        note = (
            f"The {name} is of version 0.1.0, and does not record the cases that it was trained on."
        )
        warnings.warn(f"{note} None can be left out.", ScanWarning, stacklevel=2)
    fresh = unseen(cases, [r for model in models.values() for r in model.trained_on or []])
    if not fresh.files:
        raise ScarError(
            f"All {len(cases)} cases in {source} are of people that the model was trained on."
            " Evaluate it on others."
        )
    return fresh.only(fresh.files[:size]), len(cases) - len(fresh)


def _simulated(source: str, split: str, size: int | None = None, seed: int | None = None) -> Cohort:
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
