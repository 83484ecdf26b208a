"""Find glioma cases, in any layout that `scar_datasets.inputs.scan_folders` knows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scar_datasets import ScarError
from scar_datasets.inputs import (
    CONTRAST_ROLES,
    READABLE,
    ScanCase,
    find_scans,
    listed,
    nnunet,
    person_of,
    read_volume,
)

MAX_MAP_VALUES = 16
"""An image with no more different values than this is a mask or a label map, and no contrast."""
_DECATHLON_ORDER = ("flair", "t1", "t1ce", "t2")
_HOW_TO_NAME = (
    "Name the NIfTI files like X_t1.nii.gz, X_t1ce, X_t2, X_flair and X_seg, as BraTS or BIDS do,"
    " or as nnU-Net does beside a dataset.json"
)


@dataclass(frozen=True)
class CaseFiles:
    """One visit of one person."""

    name: str
    person: str
    parts: dict[str, Path]
    """By part: a contrast, `stack` for a 4D image of several, `mask` of the brain, or `seg`."""
    description: nnunet.Description

    @property
    def images(self) -> list[Path]:
        return [path for part, path in self.parts.items() if part not in ("mask", "seg")]

    @property
    def stacked(self) -> list[str | None]:
        """The contrast in each channel of `stack`."""
        channels = self.description.channels
        return [channels[n] for n in sorted(channels)] or [*_DECATHLON_ORDER]

    @property
    def is_test_image(self) -> bool:
        """Whether the case is from nnU-Net's `imagesTs`, which usually has no labels."""
        return self.images[0].parent.name == "imagesTs"


def find_cases(path: str | Path, *, labels: bool = True) -> tuple[list[CaseFiles], list[str]]:
    """The cases in a folder at any depth, or the one in a 4D file, and warnings for the user.

    Args:
        path: The folder or file.
        labels: Look for each case's tumor labels too.

    Raises:
        ScarError: If there is no case, if two files compete for one part, or if a case lacks a
            contrast while an image that might be that contrast could not be placed.

    Example:
        `cases, warnings = find_cases("BraTS2023/")`
    """
    path = Path(path)
    if not path.exists():
        raise ScarError(f"{path} does not exist.")
    if path.is_file():
        return [_stacked_case(path, labels)], []
    found = find_scans(path)
    if not found.cases:
        seen = f" These could not be placed: {listed(found.images)}." if found.images else ""
        raise ScarError(f"{path} holds no case. {_HOW_TO_NAME}.{seen}")
    cases = [_case_files(case, labels) for case in found.cases]
    used = [file for case in cases for file in case.parts.values()]
    if not labels:  # They are understood, and need no mention.
        maps = (
            case.candidates.get(role, []) for case in found.cases for role in ("tumor", "labels")
        )
        used += [file for files in maps for file in files]
    return cases, found.notes(used)


def _case_files(case: ScanCase, labels: bool) -> CaseFiles:
    parts = {role: case.file(role) for role in (*CONTRAST_ROLES, "stack", "mask")}
    parts["seg"] = case.file("tumor", "labels") if labels else None
    missing = [] if parts["stack"] else [role for role in CONTRAST_ROLES if not parts[role]]
    if missing and (doubtful := [file for file in case.unplaced if _may_be_a_contrast(file)]):
        raise ScarError(
            f"{case.name} has no {' or '.join(missing)}, and we cannot tell what these are:"
            f" {listed(doubtful)}. {_HOW_TO_NAME}, or move them away."
        )
    present = {part: file for part, file in parts.items() if file}
    return CaseFiles(case.name, case.person, present, case.description)


def _may_be_a_contrast(path: Path) -> bool:
    try:
        return len(np.unique(read_volume(path, allow_empty=True).voxels)) > MAX_MAP_VALUES
    except ScarError:
        return True


def _stacked_case(stack: Path, labels: bool) -> CaseFiles:
    name = match[1] if (match := READABLE.fullmatch(stack.name)) else stack.stem
    parts, description, folder = {"stack": stack}, nnunet.Description(), stack.absolute().parent
    if beside := nnunet.LABEL_FOLDERS.get(folder.name):
        description = nnunet.read_description(folder.parent)
        if labels and (seg := folder.with_name(beside) / stack.name).is_file():
            parts["seg"] = seg
    return CaseFiles(name, person_of([name]), parts, description)
