"""Read a table as people and spreadsheets save it."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import TypeVar

import numpy as np

from scar_datasets.errors import ScarError, sentence
from scar_datasets.inputs.checks import index_of

_Value = TypeVar("_Value")
MAX_BYTES = 2**28
_SEPARATORS = ",;\t|"
_MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "-", "?"}
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?")
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
"""Like 1,234, where the mark may be a decimal one or a thousands separator."""
_GROUPS = re.compile(r"[-+]?\d{1,3}([.,])\d{3}(?:(?:\1\d{3})+|(?:\1\d{3})*(?!\1)[.,]\d+)")
"""Like 1,234,567 or 1,234.5, where the first mark is a thousands separator."""
_CERTAIN_MARK = re.compile(
    r"[-+]?(?:0|\d{4,}|\d{1,3}[., ]\d{3}|\d*(?=[.,](?:\d\d?|\d{4,})$))([.,])\d+"
)


@dataclass(frozen=True)
class Table:
    """Cells as text, without the title above the header and without empty rows and columns."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """The line of the file on which each row ends."""

    def column(self, name: str) -> int:
        return index_of(f"column of {self.path} named", name, self.header)

    def texts(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def convert(self, column: int, function: Callable[[str], _Value]) -> list[_Value]:
        """Apply a function to a column's cells. Its `ValueError` gains the number of the line."""
        values = []
        for row, cell in enumerate(self.texts(column)):
            try:
                values.append(function(cell))
            except ValueError as error:
                raise self.error(row, str(error)) from None
        return values

    def numbers(self, column: int, *, missing: bool = False) -> np.ndarray:
        """A column as floats. With `missing`, an empty cell is NaN; otherwise it is an error."""

        def read(cell: str) -> float:
            try:
                return math.nan if missing and is_missing(cell) else self._number(cell)
            except ValueError as error:
                raise ValueError(f"{self.header[column]!r} is {cell!r:.40}, {error}") from None

        return np.array(self.convert(column, read))

    def error(self, row: int, message: str) -> ScarError:
        return ScarError(f"Line {self.lines[row]} of {self.path}: {sentence(message)}")

    def _number(self, cell: str) -> float:
        text = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", cell.replace("−", "-"))
        if one_group := _ONE_GROUP.fullmatch(text):
            mark = one_group[1]
            if len(self._marks) != 1 and "," in (mark, *self._marks):
                raise ValueError(
                    "which may have a decimal mark or a thousands separator; save it without"
                    " separators"
                )
            if self._marks and mark not in self._marks:
                text = text.replace(mark, "")
        elif groups := _GROUPS.fullmatch(text):
            text = text.replace(groups[1], "")
        if not _PLAIN.fullmatch(text):
            raise ValueError("which is not a number")
        if not math.isfinite(value := float(text.replace(",", "."))):
            raise ValueError("which is too large")
        return value

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that some cell shows beyond doubt."""
        found = (_CERTAIN_MARK.fullmatch(cell) for row in self.rows for cell in row)
        return {match[1] for match in found if match and match[0].count(match[1]) == 1}


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def read_table(path: str | Path) -> Table:
    """Read UTF-8 text whose cells are separated by commas, semicolons, tabs or bars."""
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise ScarError(f"{path} should be a CSV file of at most {MAX_BYTES} bytes.")
    try:
        text = path.read_text("utf-8-sig")
        separator = max(_SEPARATORS, key=lambda s: _regularity(text, s))
        reader = csv.reader(
            io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t"
        )
        stripped = ([cell.strip() for cell in row] for row in reader)
        found = [(reader.line_num, row) for row in stripped if any(row)]
    except UnicodeDecodeError:
        raise ScarError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise ScarError(f"{path} is not a CSV file: {error}") from None
    start = _header_row([row for _, row in found[:50]])
    if len(found) < start + 2:
        raise ScarError(f"{path} needs a header and at least one row.")
    (_, header), *body = found[start:]
    for line, row in body:
        if any(row[len(header) :]):
            raise ScarError(f"Line {line} of {path} has more cells than the header.")
    rows = [row + [""] * (len(header) - len(row)) for _, row in body]
    used = [c for c, name in enumerate(header) if name or any(row[c] for row in rows)]
    names = [header[c] for c in used]
    counts = Counter(name.lower() for name in names if name)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ScarError(f"{path} has two columns named {twice[0]!r}.")
    return Table(path, names, [[row[c] for c in used] for row in rows], [line for line, _ in body])


def subject_ids(table: Table, column: int, size: int) -> list[int]:
    """Read a column of ids, or of file names that hold them, for a cohort of `size`."""
    ids: dict[int, None] = {}
    for row, cell in enumerate(table.texts(column)):
        subject = subject_id(cell)
        if subject is None or subject >= size:
            raise table.error(row, f"{cell!r:.60} names none of the subjects 0 to {size - 1}")
        if subject in ids:
            raise table.error(row, f"{cell!r:.60} is repeated")
        ids[subject] = None
    return list(ids)


def subject_id(name: str) -> int | None:
    """The id in a number or a file name.

    >>> [subject_id(name) for name in ("7", "7.npy", "scans2/sub-00007_T1w.nii.gz", "T1w")]
    [7, 7, 7, None]
    """
    name = re.split(r"[/\\]", name)[-1]
    found = re.search(r"(?i)sub[a-z]*[-_ ]?(\d{1,13})(?!\d)", name)
    found = found or re.match(r"(\d{1,13})(?:\.0*$|$|[-_]|\.\D)", name)
    return int(found[1]) if found else None


def _header_row(rows: list[list[str]]) -> int:
    """The first row that is as wide as most are, with at most one gap. Any above it are a title."""
    widths = [max(c for c, cell in enumerate(row) if cell) + 1 for row in rows]
    usual, most = mode(widths[::-1] or [0]), max((sum(map(bool, row)) for row in rows), default=0)
    enough = max(most - 1, min(most, 2))
    wide = (n for n, row in enumerate(rows) if len(row) >= usual and sum(map(bool, row)) >= enough)
    return next(wide, 0)


def _regularity(text: str, separator: str) -> tuple[int, bool]:
    """How many of the first rows split into the commonest number of cells. A comma loses a tie."""
    rows = islice(csv.reader(io.StringIO(text[: 2**20]), delimiter=separator), 50)
    counts = Counter(len(row) for row in rows if len(row) > 1)
    return max(counts.values(), default=0), separator != ","
