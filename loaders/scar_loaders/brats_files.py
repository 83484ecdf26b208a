"""Find glioma cases in the layouts of BraTS and of the Medical Segmentation Decathlon."""

import re
from dataclasses import dataclass
from pathlib import Path

from scar_datasets.errors import ScarError

_NIFTI = re.compile(r"(.*)\.nii(?:\.gz)?", re.IGNORECASE)
_NAMED = re.compile(r"(?i)(?:(?P<case>.*)[-_. ])?(?P<part>t1n?|t1ce?|t1gd|t2w?|t2f|flair|seg)")
_PARTS = {"t1n": "t1", "t1c": "t1ce", "t1gd": "t1ce", "t2w": "t2", "t2f": "flair"}
_DECATHLON_LABELS = {"imagesTr": "labelsTr", "imagesTs": "labelsTs"}


@dataclass(frozen=True)
class CaseFiles:
    """A case's files by part: a contrast or `seg`, or `stack` for the Decathlon's 4D image."""

    name: str
    parts: dict[str, Path]

    @property
    def label_codes(self) -> list[int]:
        """What each label of `seg` is among ours, starting from 0."""
        if "stack" in self.parts:
            return [0, 2, 1, 3]
        since_2023 = any(re.search(r"(?i)t1n\.|t2f\.", path.name) for path in self.parts.values())
        return [0, 1, 2, 3] if since_2023 else [0, 1, 2, 3, 3]

    @property
    def is_decathlon_test(self) -> bool:
        return "stack" in self.parts and self.parts["stack"].parent.name == "imagesTs"

    def without_labels(self) -> "CaseFiles":
        return CaseFiles(self.name, {k: path for k, path in self.parts.items() if k != "seg"})


def find_cases(path: str | Path) -> list[CaseFiles]:
    """The cases in a folder at any depth, or the one in a 4D file."""
    path = Path(path)
    if not path.exists():
        raise ScarError(f"{path} does not exist.")
    cases: dict[tuple[Path, str], dict[str, Path]] = {}
    for file in [path] if path.is_file() else sorted(path.rglob("[!.]*")):
        nifti = _NIFTI.fullmatch(file.name)
        if not nifti or not file.is_file():
            continue
        if file.parent.name in _DECATHLON_LABELS or file == path:
            cases[file.parent, nifti[1]] = _stacked_parts(file)
        elif named := _NAMED.fullmatch(nifti[1]):
            part = _PARTS.get(named["part"].lower(), named["part"].lower())
            parts = cases.setdefault((file.parent, named["case"] or file.resolve().parent.name), {})
            if parts.setdefault(part, file) != file:
                raise ScarError(f"{parts[part]} and {file} are both one case's {part}; keep one.")
    found = [CaseFiles(name, parts) for (_, name), parts in cases.items() if set(parts) != {"seg"}]
    if not found:
        raise ScarError(
            f"{path} holds no case. Name the files like X_t1.nii.gz, X_t1ce, X_t2, X_flair and"
            " X_seg, or X-t1n, X-t1c, X-t2w and X-t2f, or give a 4D file in the Decathlon's order."
        )
    return found


def _stacked_parts(stack: Path) -> dict[str, Path]:
    if folder := _DECATHLON_LABELS.get(stack.parent.name):
        labels = stack.parent.with_name(folder) / stack.name
        if labels.is_file():
            return {"stack": stack, "seg": labels}
    return {"stack": stack}
