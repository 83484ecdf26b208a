"""List the images under a folder, and understand each one's path by the layout that it fits."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from scar_datasets.errors import ScarError
from scar_datasets.inputs import nnunet
from scar_datasets.inputs.scan_names import (
    CONTRAST_ROLES,
    READABLE,
    UNREADABLE,
    ScanName,
    parse_bids_name,
    parse_freesurfer_name,
    parse_name,
)

MAX_IMAGES = 10**6
IMAGE_ROLES = (*CONTRAST_ROLES, "stack")
_CONTAINERS = {"mri", "anat", "images", "image", "imgs", "scans", "nifti", "masks"}
"""Folders that sort a case's files, and do not name a case."""
_IMAGES_OF_LABELS = {labels: images for images, labels in nnunet.LABEL_FOLDERS.items()}
_BESIDE_A_PREDICTION = ("uncertainty.nii.gz", "explanation.png")
"""With these, `labels.nii.gz` is CausalX-Net's own result, and must never pass for the truth."""
_BESIDE_MRI = ("mri", "surf", "label", "scripts", "tmp")
"""The folders of a FreeSurfer subject that may hold images."""

CaseKey = tuple[Path, str]
"""A case's folder, and its name in lower case."""


@dataclass(frozen=True)
class ImageFile:
    """One image file. `home` is its case's folder, relative to the one that was searched."""

    path: Path
    home: Path
    case: str
    role: str | None
    rank: tuple[int, ...]
    description: nnunet.Description = field(default_factory=nnunet.Description)

    @property
    def key(self) -> CaseKey:
        return self.home, self.case.lower()


def list_images(folder: Path) -> list[ImageFile]:
    """Every image under `folder`, in the order of their paths."""
    describe = cache(nnunet.read_description)
    paths = sorted({*_walk(folder), *_labels_beside(folder)})
    return _with_runs_apart([_entry(path, folder, describe) for path in paths])


def _walk(folder: Path) -> Iterator[Path]:
    seen, count = set(), 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = Path(parent).resolve()
        folders[:] = [] if place in seen else sorted(f for f in folders if not f.startswith("."))
        for name in [] if place in seen else names:
            if not name.startswith(".") and (
                READABLE.fullmatch(name) or UNREADABLE.fullmatch(name)
            ):
                if (count := count + 1) > MAX_IMAGES:
                    raise ScarError(f"{folder} holds more than {MAX_IMAGES} images.")
                yield Path(parent, name)
        seen.add(place)


def _labels_beside(folder: Path) -> Iterable[Path]:
    """If the folder is nnU-Net's `imagesTr` itself, the files of `labelsTr`."""
    labels = nnunet.LABEL_FOLDERS.get(folder.resolve().name)
    return _walk(folder.resolve().with_name(labels)) if labels else ()


def _entry(path: Path, folder: Path, describe: Callable[[Path], nnunet.Description]) -> ImageFile:
    """Understand a file by the first layout that it fits."""
    root = folder.resolve()
    named = root / path.relative_to(folder) if path.is_relative_to(folder) else path
    if READABLE.fullmatch(named.parent.name):  # some archives unpack each image into a folder
        named = named.parent
    match = READABLE.fullmatch(named.name) or UNREADABLE.fullmatch(named.name)
    assert match
    stem, place, description = match[1], named.parent, nnunet.Description()
    below = place.relative_to(root).parts if place.is_relative_to(root) else ()

    if place.name in nnunet.LABEL_FOLDERS:
        description = describe(place.parent)
        name = _nnunet_name(stem, description)
    elif place.name in _IMAGES_OF_LABELS:
        name, place = ScanName("labels", stem), place.with_name(_IMAGES_OF_LABELS[place.name])
    elif bids := parse_bids_name(stem, derived="derivatives" in below):
        # The raw data and each derivative have a folder of their own for the same visit.
        inner = (n for n, part in enumerate(below) if re.match("sub-|derivatives$|rawdata$", part))
        name, place = bids, root.joinpath(*below[: next(inner, len(below))])
    elif mri := _freesurfer_folder(named, root):
        known = parse_freesurfer_name(stem) if place == mri else None
        is_average = mri.parent.name.startswith(("fsaverage", "cvs_avg35"))
        name, place = known if known and not is_average else ScanName("other", ""), mri.parent
    else:
        name = _plain_name(named, stem)
        if below and (in_folder := _in_a_sorting_folder(name, place.name)):
            name, place = in_folder, place.parent

    role = name.role if READABLE.fullmatch(path.name) else None
    home = place.relative_to(root.parent) if place.is_relative_to(root) else Path(place.name)
    home = home if home.parts else Path("scans")  # the file system's root has no name
    rank = (*name.rank, not name.case)  # `p1/p1_seg` comes before `p1/labels`
    return ImageFile(path, home, name.case or home.name, role, rank, description)


def _plain_name(path: Path, stem: str) -> ScanName:
    if stem == "labels" and any(path.with_name(name).exists() for name in _BESIDE_A_PREDICTION):
        return ScanName("other", "")
    return (path.suffix.lower() == ".mgz" and parse_freesurfer_name(stem)) or parse_name(stem)


def _in_a_sorting_folder(name: ScanName, folder: str) -> ScanName | None:
    """The name with its folder's role, if the folder sorts files and does not name a case.

    So it is in `labels/p1.nii` and `p1/samseg/seg.mgz`, but not in `p1/T2/flair.nii`, where T2 is a
    point in time.
    """
    if folder.lower() in _CONTAINERS:
        return name
    kind = parse_name(folder)
    is_a_time = kind.role in CONTRAST_ROLES and name.role not in (None, kind.role)
    if not kind.role or kind.case or is_a_time:
        return None
    return name if name.role or kind.role == "other" else replace(name, role=kind.role)


def _nnunet_name(stem: str, description: nnunet.Description) -> ScanName:
    """`p1_0002` is channel 2 of `p1`. Without a channel, the file holds them all."""
    match = re.fullmatch(r"(.+)_(00\d\d)", stem)
    if match and (int(match[2]) in description.channels or not description.channels):
        return ScanName(description.channels.get(int(match[2])), match[1])
    only = len(description.channels) == 1
    return ScanName(description.channels.get(0) if only else "stack", stem)


def _freesurfer_folder(path: Path, root: Path) -> Path | None:
    """The `mri` folder of the FreeSurfer subject that a file is part of, if it is of one."""
    for parent in path.parents[:3]:
        if parent.name in _BESIDE_MRI and parent.is_relative_to(root):
            mri = parent.with_name("mri")
            if any(parse_freesurfer_name(file.stem) for file in mri.glob("*.mgz")):
                return mri
    return None


def _with_runs_apart(entries: list[ImageFile]) -> list[ImageFile]:
    """Make each BIDS run a case, where a visit has several and all of its files name theirs."""
    runs: dict[CaseKey, set[str]] = defaultdict(set)

    def run_of(entry: ImageFile) -> str:
        return match[0] if (match := re.search(r"_run-\d+", entry.path.name)) else ""

    for entry in entries:
        if entry.role not in (None, "other"):
            runs[entry.key].add(run_of(entry))
    repeated = Counter((entry.key, entry.role, entry.rank) for entry in entries if run_of(entry))
    apart = {
        key
        for (key, role, _), n in repeated.items()
        if n > 1 and role in IMAGE_ROLES and "" not in runs[key]
    }
    return [replace(e, case=e.case + run_of(e)) if e.key in apart else e for e in entries]
