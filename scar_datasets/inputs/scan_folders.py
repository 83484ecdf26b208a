"""Find the cases in a folder of scans, from the files' names alone.

It knows BIDS with its derivatives, FreeSurfer's and FastSurfer's subjects, nnU-Net and the
Decathlon, BraTS, and plain names such as `p1_T1.nii.gz` beside `p1_T1_synthseg.nii.gz`. Every image
ends up used, or listed as unused: see `ScanFolder.notes`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from scar_datasets.errors import ScarError
from scar_datasets.inputs import nnunet
from scar_datasets.inputs.scan_layouts import IMAGE_ROLES, CaseKey, ImageFile, list_images
from scar_datasets.inputs.scan_names import (
    READABLE,
    parse_name,
    person_of,
)


@dataclass
class ScanCase:
    """The files of one visit of one person."""

    name: str
    """Unique within the folder that was searched, and fit to be a folder's name."""
    person: str
    candidates: dict[str, list[Path]] = field(default_factory=dict)
    """The best-ranked files of each role; `scan_names` lists the roles. Several are a tie."""
    unplaced: list[Path] = field(default_factory=list)
    """Images that lie with the case, but whose role or format we do not know."""
    description: nnunet.Description = field(default_factory=nnunet.Description)

    def file(self, *roles: str) -> Path | None:
        """The file of the first of `roles` that the case has.

        Raises:
            ScarError: If two files are equally good.
        """
        for role in roles:
            match self.candidates.get(role, []):
                case [only]:
                    return only
                case [one, other, *_]:
                    raise ScarError(f"{one} and {other} are both {self.name}'s {role}; keep one.")
        return None


@dataclass(frozen=True)
class ScanFolder:
    """The cases that have an image, in the order of their paths, and every image file seen."""

    cases: list[ScanCase]
    images: list[Path]
    orphans: list[Path]
    """Label maps that belong to no case."""

    def notes(self, used: Iterable[Path | None]) -> list[str]:
        """A warning that names the images besides those `used`, if there are any."""
        taken = set(used)
        unused = [path for path in self.images if path not in taken]
        return [f"These images were not used: {listed(unused)}."] if unused else []


def listed(paths: list[Path], most: int = 10) -> str:
    """Paths for a message. Of many, the first of each name comes first, to show every kind."""
    kinds = {re.sub(r"\d{2,}", "", path.name): path for path in reversed(paths)}
    shown = list(dict.fromkeys([*sorted(kinds.values()), *paths]))[:most]
    more = f" and {len(paths) - most} more" if len(paths) > most else ""
    return ", ".join(map(str, shown)) + more


def find_scans(folder: Path, *, unnamed: str | None = None) -> ScanFolder:
    """Sort the images under `folder`, at any depth, into cases. No image is opened.

    Args:
        folder: Links to other folders are followed, and hidden files are ignored.
        unnamed: The role of an image whose name gives none, unless it lies with a case that has
            that role already. By default such an image is unplaced.

    Raises:
        ScarError: If `folder` is none, or holds over a million images.

    Example:
        for case in find_scans(Path("subjects"), unnamed="t1").cases:
            print(case.person, case.file("t1"), case.file("regions", "labels"))
    """
    if not folder.is_dir():
        raise ScarError(f"{folder} is not a folder of scans.")
    entries, sorter = list_images(folder), _Sorter()
    # Those whose case is surest come first, and the others then join the cases that they made.
    for entry in entries:
        if entry.role in IMAGE_ROLES and entry.role != "flair":
            sorter.add(entry, entry.key)
    for entry in entries:
        if entry.role == "flair":
            sorter.add(entry, sorter.by_name(entry) or entry.key)
    nameless = [entry for entry in entries if entry.role is None]
    if unnamed:
        readable = [entry for entry in nameless if READABLE.fullmatch(entry.path.name)]
        taken = {entry.path: entry for entry in readable if not sorter.nearest(entry, unnamed)}
        for entry in taken.values():
            sorter.add(replace(entry, role=unnamed), entry.key)
        nameless = [entry for entry in nameless if entry.path not in taken]
    orphans = []
    for entry in entries:
        if entry.role not in (*IMAGE_ROLES, "other", None):
            if key := sorter.by_name(entry):
                sorter.add(entry, key)
            elif key := sorter.only_case_in(entry.home):
                sorter.add(replace(entry, rank=(99,)), key)  # after any that has the case's name
            else:
                orphans.append(entry.path)
    for entry in nameless:
        for key in sorter.nearest(entry) or sorter.homes.get(entry.home, []):
            sorter.unplaced[key].append(entry.path)
    return ScanFolder(sorter.cases(folder), [entry.path for entry in entries], orphans)


class _Sorter:
    """The cases so far."""

    def __init__(self) -> None:
        self.entries: dict[CaseKey, list[ImageFile]] = {}
        self.homes: dict[Path, list[CaseKey]] = defaultdict(list)
        self.unplaced: dict[CaseKey, list[Path]] = defaultdict(list)

    def add(self, entry: ImageFile, key: CaseKey) -> None:
        if key not in self.entries:
            self.homes[key[0]].append(key)
        self.entries.setdefault(key, []).append(entry)

    def by_name(self, entry: ImageFile) -> CaseKey | None:
        """The case of the entry's name, or of that name without a contrast: `p1_T1` is `p1`."""
        shorter = parse_name(entry.case).case or entry.home.name
        return next(
            (k for k in (entry.key, (entry.home, shorter.lower())) if k in self.entries), None
        )

    def only_case_in(self, home: Path) -> CaseKey | None:
        keys = self.homes.get(home, [])
        return keys[0] if len(keys) == 1 else None

    def nearest(self, entry: ImageFile, role: str | None = None) -> list[CaseKey]:
        """The case whose name begins the entry's, or else the one that its folder is named for."""
        home, name = entry.key
        ends = [gap.start() for gap in re.finditer(r"[-_. ]|$", name)]
        for key in [*((home, name[:end]) for end in ends[::-1]), (home, home.name.lower())]:
            if any(role in (None, other.role) for other in self.entries.get(key, [])):
                return [key]
        return []

    def cases(self, folder: Path) -> list[ScanCase]:
        counts = Counter(name for _, name in self.entries)
        cases = []
        for key, entries in sorted(self.entries.items(), key=lambda item: item[1][0].path):
            own, folders = entries[0].case, list(key[0].parts)
            names = folders if folders[-1].lower() == key[1] else [*folders, own]
            name = own if counts[key[1]] == 1 else "_".join(names[1:] or names)
            # In `ann/scan_t1` and `bob/scan_t1`, it is the folder that tells who.
            is_shared = counts[key[1]] > 1 and self.only_case_in(key[0])
            telling = folders if is_shared else names
            case = ScanCase(name, person_of(telling[1:] or telling), {}, self.unplaced[key])
            case.description = entries[0].description
            for role in {entry.role for entry in entries if entry.role}:
                best = min(entry.rank for entry in entries if entry.role == role)
                case.candidates[role] = [
                    e.path for e in entries if (e.role, e.rank) == (role, best)
                ]
            cases.append(case)
        if twice := [n for n, count in Counter(c.name.lower() for c in cases).items() if count > 1]:
            raise ScarError(f"Two cases under {folder} have the name {twice[0]}; rename one.")
        return cases
