"""Read a table's column as a variable: words, a few numbers, or a continuous measure."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.stats import median_abs_deviation

from scar_datasets.causal.categories import MAX_LEVELS
from scar_datasets.errors import ScarError
from scar_datasets.fitting.formulas import MIN_GROUP
from scar_datasets.inputs.tables import Table, bare_name, is_missing, is_numeric

MAX_DISCRETE = 6
"""A column with more different numbers is continuous, unless its name says that they are codes."""
POOLED = "other"
_CODES = re.compile(r"(site|scanner|cent(er|re)|batch|hospital)(id|code|no|number)?")
_SIGNS = {"<": "under ", ">": "over ", "\u2013": "-", "\u2212": "-"}
_SIGNS |= {"<=": "up to ", "≤": "up to ", ">=": "from ", "≥": "from "}
_NO_VALUE = (-9999, -999, -99, -9, -4, -1, 99, 999, 9999)
"""Numbers that studies write for a missing value."""


class Column(NamedTuple):
    """One variable's value for each person, which is NaN where it is unknown."""

    values: np.ndarray
    levels: tuple[str, ...] = ()
    """If it has words, the word for each of the values 0, 1, 2, ..."""
    is_discrete: bool = False
    empty: int = 0
    """How many of its cells were empty."""


def read_column(table: Table, column: int, notes: list[str]) -> Column:
    """Read a column that is no volume. No level is kept that fewer than `MIN_GROUP` people have.

    Raises:
        ScarError: It mixes numbers and words, has a code for missing values, or does not vary.
    """
    name, cells = table.header[column], table.texts(column)
    given = [cell for cell in cells if not is_missing(cell)]
    if given and {cell.lower() for cell in given} <= {"true", "false"}:
        values = np.array(
            [{"true": 1, "false": 0}.get(cell.lower(), np.nan) for cell in cells], float
        )
        read = _numbers(values, name, notes)
    elif sum(map(is_numeric, given)) > len(given) / 2 and not _are_ranges(given):
        read = _numbers(table.numbers(column, missing=True), name, notes)
        _check_no_code(table, column, read)
    else:
        read = _words(cells, name, notes)
    if len(np.unique(read.values[~np.isnan(read.values)])) < 2:
        raise ScarError(
            f"The column {name!r} of {table.path} needs two different values, and a category two"
            f" levels with {MIN_GROUP} people each. Leave it out of the graph."
        )
    return read


def plausible_volumes(values: np.ndarray, name: str, notes: list[str]) -> np.ndarray:
    """Volumes, with NaN for those of failed measurements: 0, or several times the usual.

    Raises:
        ScarError: So many are far from the others that the column must mix units.
    """
    logs = np.log(np.where(values > 0, values, np.nan))
    if np.isnan(logs).all():
        return logs
    limit = np.clip(6 * median_abs_deviation(logs, scale="normal", nan_policy="omit"), 1, 3)
    far = np.abs(logs - np.nanmedian(logs)) > limit
    if (np.abs(logs - np.nanmedian(logs)) > 3).mean() > 0.1:
        raise ScarError(f"The volumes of {name} differ too much to be in one unit; convert them.")
    if failed := int((far | (values <= 0)).sum()):
        notes.append(f"Left out as failed measurements: {failed} of the volumes of {name}.")
    return np.where(far | np.isnan(logs), np.nan, values)


def _are_ranges(cells: list[str]) -> bool:
    """Whether the cells are groups like `60-69`."""
    return sum(bool(re.fullmatch(r"\d+ ?- ?\d+", cell)) for cell in cells) > len(cells) / 2


def _numbers(values: np.ndarray, name: str, notes: list[str]) -> Column:
    empty = int(np.isnan(values).sum())
    kinds, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(kinds) > (MAX_LEVELS if _CODES.fullmatch(bare_name(name)) else MAX_DISCRETE):
        return Column(values, empty=empty)
    rare = np.isin(values, kinds[counts < MIN_GROUP])
    _note_rare(name, int(rare.sum()), "unknown", notes)
    return Column(np.where(rare, np.nan, values), is_discrete=True, empty=empty)


def _check_no_code(table: Table, column: int, read: Column) -> None:
    """Refuse a number like -999 that lies far outside all the others."""
    known = read.values[~np.isnan(read.values)]
    usual = known[~np.isin(known, _NO_VALUE)]
    if len(np.unique(usual)) < 2:
        return
    gap = np.ptp(usual)
    far = (read.values < usual.min() - gap) | (read.values > usual.max() + gap)
    if len(rows := np.flatnonzero(far & np.isin(read.values, _NO_VALUE))):
        raise table.error(
            rows[0],
            f"{table.header[column]!r} is {read.values[rows[0]]:g}, which looks like a code for a"
            " missing value; leave such cells empty",
        )


def _words(cells: list[str], name: str, notes: list[str]) -> Column:
    """Levels, the commonest first. Spellings that differ in letter case are one level."""
    words = ["" if is_missing(c) and c.lower() != "none" else " ".join(c.split()) for c in cells]
    spellings: dict[str, str] = {}
    for word, _ in Counter(sorted(filter(None, words))).most_common():
        spellings.setdefault(word.lower(), word)
    words = [spellings.get(word.lower(), "") for word in words]
    counts = Counter(filter(None, words))
    rare = {word for word in counts if counts[word] < MIN_GROUP}
    people = sum(counts[word] for word in rare)
    pooled = spellings.get(POOLED, POOLED)
    if people + (0 if pooled in rare else counts[pooled]) < MIN_GROUP:
        pooled = ""
    _note_rare(name, people, repr(pooled) if pooled else "unknown", notes)
    kept = [pooled if word in rare else word for word in words]
    levels = tuple(word for word, _ in Counter(sorted(filter(None, kept))).most_common())
    if len(levels) > MAX_LEVELS:
        raise ScarError(f"The column {name!r} has {len(levels)} levels; the limit is {MAX_LEVELS}.")
    codes = {word: code for code, word in enumerate(levels)}
    return Column(
        np.array([codes.get(word, np.nan) for word in kept], float),
        _level_names(levels),
        True,
        words.count(""),
    )


def _level_names(words: Iterable[str]) -> tuple[str, ...]:
    """Distinct names with only the characters that a recipe's levels may have.

    >>> _level_names(["<65", "65+", "CN", "CN?", "+", "(none)"])
    ('under 65', '65+', 'CN', 'CN 2', 'level +', 'none')
    """
    names: dict[str, str] = {}
    for word in words:
        spelt = re.sub("[<>]=?|[≤≥\u2013\u2212]", lambda sign: _SIGNS[sign[0]], word)
        plain = " ".join(re.sub(r"[^\w.+/-]", " ", unicodedata.normalize("NFKC", spelt)).split())
        plain = (plain if plain[:1].isalnum() else f"level {plain}")[:36].strip()
        options = (plain if n == 1 else f"{plain} {n}" for n in count(1))
        name = next(option for option in options if option.lower() not in names)
        names[name.lower()] = name
    return tuple(names.values())


def _note_rare(name: str, people: int, fate: str, notes: list[str]) -> None:
    if people:
        notes.append(
            f"Levels of {name!r} that fewer than {MIN_GROUP} people have count as {fate}"
            f" ({people} in all)."
        )
