"""Tell which rows of a table of images are of one person, so that no split parts them.

Every sign that two rows are one person's joins them. Joining two people by mistake only keeps them
in one split, while parting one person leaks.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import networkx as nx

from scar_datasets.errors import ScarError
from scar_datasets.inputs.tables import Table, bare_name, is_missing

MIN_GROUPS = 10
"""Fewer folders or prefixes than this may as well be classes or sites as people."""
MAX_COPIES = 5
"""An image that is stored more often than this is a placeholder, and joins nobody."""

_PERSON_COLUMN = re.compile(
    r"(patient|pat|subject|subj|sub|participant|person|individual|proband|donor|volunteer)s?"
    r"(ids?|no|nr|num|number|code|name|key|identifier|uid|index)?"
    r"|.*(patient|subject|participant|person)(id|number|code)\w*"
    r"|(pt|r|p|s|e|oasis|ixi|nacc|brats\d*)id|mrn|medicalrecordnumber"
)
_RECORD_COLUMN = re.compile(r"id|uid|name|identifier|(case|record)(id|no|number|name)?")
"""These name a person in some tables, and a scan in others."""
_OTHER_ID_COLUMN = re.compile(
    r"(?!site|cent[er]|hospital|scanner|class|label|visit|session|slice|batch|fold|group|diag)"
    r".*(id|code|key|number|name|anon\w*|pseudonym)"
)
PERSON_IN_A_NAME = re.compile(
    r"""(?<![a-z\d])(?:
      (?:patient|pat|pt|subject|subj|sub|participant|person)[-_ ]?(?:id[-_ ]?)?
      (?:[a-f\d]{6,}|[a-z]?\d+)
    | sub-[a-z\d]+                                    # BIDS
    | p\d{8}(?!\d)                                    # MIMIC-CXR
    | \d{8}(?=_\d{3}\.png)                            # NIH's ChestX-ray14
    | \d{3}_s_\d{4,5}                                 # ADNI
    | oas\d_?\d{4}                                    # OASIS
    | brats-[a-z]+-\d{5}                              # BraTS from 2023, without the timepoint
    | brats\d+_(?:[a-z\d]+_[a-z\d]+(?=_\d(?!\d))|(?:training_|validation_)?\d+)
    | ixi\d{3} | tcga-\w\w-\w{4} | (?:upenn-gbm|ucsf-pdgm|lidc-idri)-\d+
    )""",
    re.VERBOSE,
)
_NOBODY = re.compile(
    r"""(?<![a-z\d])(?:
      (?:site|batch|part|fold|shard|images|visit|session|ses|timepoint|tp|slice)[-_ ]?\d*
    | train(?:ing)? | test(?:ing)? | val(?:id|idation)? | real | synthetic | data | image | img
    | scans? | t[12](?:w|ce?)? | flair | left | right | baseline | followup
    )(?![a-z\d])""",
    re.VERBOSE,
)
"""Parts of a path that never name a person."""
_WORD = re.compile(r"[a-f\d]{8,}|[^\W\d_]*\d+|[^\W\d_]+")
"""A hash, or letters with the digits after them: `k17v2` is two words."""
_HOW_TO_TELL = (
    "Name the column of patients with --patient (`patient=` in Python), adding one if need be. If"
    " every image is of a different patient, name the column of images."
)


class Person(NamedTuple):
    name: str
    is_id: bool
    """The name is an id that other tables may share, and not just a part of a path."""


def person_columns(table: Table) -> list[int]:
    """The columns whose names say that they identify a row's person, the surest first."""
    return [*_named(table, _PERSON_COLUMN), *_named(table, _RECORD_COLUMN)]


def find_people(
    table: Table, images: int, files: Sequence[Path], column: int | None = None
) -> list[Person]:
    """Each row's person.

    Args:
        images: The column of paths.
        files: The file of each row. Rows with the same file, or a copy of it, are one person's.
        column: The column of people. By default they are told by a column with a usual name and
            by the ids in the paths; failing those, by the folder or prefix that images share.

    Raises:
        ScarError: Rows are grouped by something that may or may not be the person.

    Example:
        Rows with the paths `patient7/a.png`, `patient7/b.png` and `patient8/a.png` have the names
        `patient7`, `patient7` and `patient8`.
    """
    paths = [cell.replace("\\", "/").lower() for cell in table.texts(images)]
    folders = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    root = "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, folders))
    paths = [path.removeprefix(root) for path in paths]
    stated = _named(table, _PERSON_COLUMN) if column is None else [column]

    # Each row's names, the surest first. Those of different columns are never compared.
    names: list[list[tuple[Hashable, str]]] = [[] for _ in paths]
    for c in stated:
        for row, cell in enumerate(table.texts(c)):
            if not is_missing(cell):
                names[row].append((c, cell.lower()))
            elif c == stated[0]:
                raise table.error(row, f"{table.header[c]!r} is empty, so the patient is unknown")
    searched = [paths] if column in (None, images) else []
    searched += [table.texts(c) for c in (stated if column is not None else person_columns(table))]
    for cells in searched:
        for row, cell in enumerate(cells if cells != table.texts(images) else paths):
            names[row] += [("id", found) for found in PERSON_IN_A_NAME.findall(cell.lower())]
    if unnamed := [row for row, found in enumerate(names) if not found]:
        if len(unnamed) == len(names) and (only := PERSON_IN_A_NAME.search(root)):
            raise ScarError(
                f"All of {table.path} seems to be one patient, {only[0]}. {_HOW_TO_TELL}"
            )
        for row, guess in _guesses(table, images, paths, unnamed):
            names[row].append(guess)

    same = nx.utils.UnionFind(range(len(names)))
    rows_by_sign: dict[Hashable, list[int]] = defaultdict(list)
    for row, content in enumerate(_contents(files)):
        rows_by_sign["file", content].append(row)
        for kind, name in names[row]:
            rows_by_sign[kind, _without_padding(name)].append(row)
    for rows in rows_by_sign.values():
        same.union(*rows)
    people: dict[int, Person] = {}
    for group in same.to_sets():
        given = [names[row][0][1] for row in group if names[row] and names[row][0][0] != "path"]
        made_up = (names[row][0][1] if names[row] else table.rows[row][images] for row in group)
        people |= dict.fromkeys(group, Person(min(given or map(str.lower, made_up)), bool(given)))
    return [people[row] for row in range(len(names))]


def _named(table: Table, pattern: re.Pattern[str]) -> list[int]:
    """The columns with such a name, but for one like `patient` that only says yes or no."""
    answers = {"", "0", "1", "yes", "no", "true", "false", "patient", "case", "control"}
    return [
        c
        for c, name in enumerate(table.header)
        if pattern.fullmatch(bare_name(name))
        and not {cell.lower() for cell in table.texts(c)} <= answers
    ]


def _without_padding(name: str) -> str:
    """One form for `007`, `7` and `7.0`, which spreadsheets turn into each other."""
    return re.sub(r"(?<!\d)0+(?=\d)|\.0$|(?<=[a-z])[-_ ]+", "", name)


def _guesses(
    table: Table, images: int, paths: Sequence[str], rows: Sequence[int]
) -> list[tuple[int, tuple[Hashable, str]]]:
    """Names for rows that no column of people and no known id accounts for."""

    def repeated(c: int) -> set[str]:
        """A column's values, if there are several and one of them has different images."""
        pairs = {(table.rows[row][c].lower(), paths[row]) for row in rows}
        counts = Counter(cell for cell, _ in pairs if not is_missing(cell))
        return set(counts) if 2 < len(counts) < counts.total() else set()

    if records := [c for c in _named(table, _RECORD_COLUMN) if repeated(c)]:
        cells = ((row, c, table.rows[row][c].lower()) for c in records for row in rows)
        return [(row, (c, cell)) for row, c, cell in cells if not is_missing(cell)]
    for c, name in enumerate(table.header):
        values = repeated(c)
        coded = all(re.fullmatch(r"[a-z]+[-_]?\d+\w*", value) for value in values)
        is_id = _OTHER_ID_COLUMN.fullmatch(bare_name(name)) or coded
        if c != images and is_id and len(values) >= min(MIN_GROUPS, max(len(rows) / 5, 3)):
            raise ScarError(
                f"The column {name!r} of {table.path} may be the patient. {_HOW_TO_TELL}"
            )
    parts = _shared_parts(table, {paths[row]: row for row in rows})
    return [(row, ("path", parts[paths[row]])) for row in rows if paths[row] in parts]


def _shared_parts(table: Table, rows: dict[str, int]) -> dict[str, str]:
    """For each path, the first word in it that sorts the images into many small groups.

    That is `a17` in `scans/a17/front.png`, `front/a17.png` and `0001_a17.png`. Words that split the
    images in two, or as a column of categories does, are passed over.
    """
    words = {
        path: _WORD.findall(_NOBODY.sub(" ", re.sub(r"\.\w+(\.gz)?$", "", path))) for path in rows
    }
    was_unique = False
    for place in range(max(map(len, words.values()))):
        here = {path: found[place] for path, found in words.items() if place < len(found)}
        counts = Counter(here.values())
        if len(counts) == len(here):
            was_unique = True
        elif len(counts) >= MIN_GROUPS and 2 * max(counts.values()) < len(rows):
            return here
        elif len(counts) > 2 and not was_unique and not _are_categories(table, rows, here):
            some = ", ".join(map(repr, list(counts)[:3]))
            raise ScarError(
                f"The images of {table.path} are grouped under names like {some}, which may or may"
                f" not be patients. {_HOW_TO_TELL}"
            )
    return {}


def _are_categories(table: Table, rows: dict[str, int], words: dict[str, str]) -> bool:
    """Whether a column has these words as its values, or stands for them one to one."""
    kinds = set(words.values())
    for c in range(len(table.header)):
        pairs = {(word, table.rows[rows[path]][c].lower()) for path, word in words.items()}
        one_to_one = len(pairs) == len(kinds) == len({cell for _, cell in pairs})
        are_labels = all(re.fullmatch(r"\d|\D+", cell) for _, cell in pairs)
        spelt_alike = all(cell.startswith(word) and "." not in cell for word, cell in pairs)
        if spelt_alike or (one_to_one and are_labels):
            return True
    return False


def _contents(files: Sequence[Path]) -> list[Hashable]:
    """Something that is equal for a file, its links and its copies. Few files are read in full."""
    stats = [file.stat() for file in files]
    keys: list[Hashable] = [
        (s.st_dev, s.st_ino or file) for s, file in zip(stats, files, strict=True)
    ]
    distinct = dict(zip(keys, files, strict=True))
    sizes = {key: stat.st_size for key, stat in zip(keys, stats, strict=True)}
    copies: dict[Hashable, Hashable] = {}
    for same_size in _collisions(sizes.items()):
        samples = ((key, _digest(distinct[key], sizes[key] // 2, 4096)) for key in same_size)
        for alike in _collisions(samples):
            for equal in _collisions((key, _digest(distinct[key], 0, -1)) for key in alike):
                copies |= dict.fromkeys(equal, equal[0]) if len(equal) <= MAX_COPIES else {}
    return [copies.get(key, key) for key in keys]


def _collisions(pairs: Iterable[tuple[Hashable, Hashable]]) -> list[list[Hashable]]:
    """The groups of keys that share a value."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[value].append(key)
    return [group for group in groups.values() if len(group) > 1]


def _digest(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return hashlib.sha256(file.read(length)).digest()
