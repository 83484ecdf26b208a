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
    images_of = {labels: images for images, labels in nnunet.LABEL_FOLDERS.items()}

    if place.name in nnunet.LABEL_FOLDERS or place.name in images_of:
        description = describe(place.parent)
        name = (
            ScanName("labels", stem) if place.name in images_of else _nnunet_name(stem, description)
        )
        place = place.with_name(images_of.get(place.name, place.name))
    elif bids := parse_bids_name(stem, derived="derivatives" in below):
        # The raw data and each derivative have a folder of their own for the same visit.
        name = bids
        inner = (n for n, part in enumerate(below) if re.match("sub-|derivatives$|rawdata$", part))
        place = root.joinpath(*below[: next(inner, len(below))])
    elif mri := _freesurfer_folder(named, root):
        known = parse_freesurfer_name(stem) if place == mri else None
        is_average = mri.parent.name.startswith(("fsaverage", "cvs_avg35"))
        name, place = known if known and not is_average else ScanName("other", ""), mri.parent
    else:
        known = parse_freesurfer_name(stem) if match[2].lower() == "mgz" else None
        name = known or parse_name(stem)
        if below and (sorted_by := parse_name(place.name)).role and not sorted_by.case:
            if name.role in (None, sorted_by.role) or sorted_by.role not in CONTRAST_ROLES:
                # A folder for each role, as in `labels/p1.nii.gz` and `p1/samseg/seg.mgz`.
                role = (
                    sorted_by.role if name.role is None and sorted_by.role != "other" else name.role
                )
                name, place = replace(name, role=role), place.parent
        elif place.name.lower() in _CONTAINERS and below:
            place = place.parent

    role = name.role if READABLE.fullmatch(path.name) else None
    home = place.relative_to(root.parent) if place.is_relative_to(root) else Path(place.name)
    home = home if home.parts else Path("scans")
    return ImageFile(path, home, name.case or home.name, role, name.rank, description)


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
