"""Graphs in rows and columns: tables of edges, matrices, and networkx's lists."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scar_datasets.errors import ScarError
from scar_datasets.inputs.graph_forms.edges import (
    ARROW,
    CONFOUNDED,
    DIRECTED,
    UNDIRECTED,
    Edge,
    Listing,
    arrow_of,
    from_matrix,
    weigh,
    weigh_by_attributes,
)
from scar_datasets.inputs.tables import (
    Row,
    Table,
    as_table,
    bare_name,
    is_missing,
    is_numeric,
    split_rows,
)

_ENDS = {
    "source": "target",
    "from": "to",
    "cause": "effect",
    "parent": "child",
    "src": "dst",
    "origin": "destination",
    "start": "end",
    "tail": "head",
    "exposure": "outcome",
    "predictor": "response",
    "u": "v",
    "1": "2",
}
"""The headers above causes and effects, once a word like `node` is taken off."""
_FILLER = re.compile(r"node|variable|var|vertex|name")
_ARROW_WORDS = {"directed": DIRECTED, "undirected": UNDIRECTED, "bidirected": CONFOUNDED}
_TRUTH = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_ATTRIBUTE = re.compile(r"""['"]([^'"]+)['"]: (?:np\.\w+\()?([^\s,)}]+)""")


def has_edge_header(text: str) -> bool:
    """Whether one of the first lines names columns of causes and effects."""
    lines = (line for line in text.split("\n", 50)[:50] if not ARROW.search(line))
    return any(_end_columns(re.split(r"[,;\t|]", line)) for line in lines)


def from_rows(text: str, label: str) -> Listing:
    """Read a table of edges, a matrix with or without names, or a list without a header."""
    text = re.sub(r"(?m)^[ \t]*#(?![,;\t]).*", "", text)
    if re.search(r"(?m)\{('.*)?\}[ \t]*$", text):
        return _from_attribute_lines(text)
    rows = split_rows(text, label)
    if not rows:
        raise ScarError("It is empty.")
    if all(_is_value(cell) for row in rows for cell in row.cells):
        width = max(len(row.cells) for row in rows)
        if len(rows) == width:
            rows = [Row(0, [str(n) for n in range(width)]), *rows]
        return from_table(as_table(rows, label))
    has_header = any(_end_columns(row.cells) for row in rows[:50])
    has_numbers = any(_is_number(cell) for row in rows for cell in row.cells[1:])
    is_matrix = has_numbers and all(map(_is_value, rows[-1].cells[1:]))
    if has_header or is_matrix:
        return from_table(as_table(rows, label))
    return _from_lists(rows, label)


def from_table(table: Table) -> Listing:
    """A row for each edge under headers like `source` and `target`, or else a matrix."""
    ends = _end_columns(table.header)
    only_values = table.rows and ends and all(map(_is_value, table.texts(ends[1])))
    if ends and not (only_values and len(table.header) - len(table.rows) in (0, 1)):
        return _from_edge_table(table, *ends)
    return _from_matrix_table(table)


def _end_columns(header: Sequence[str]) -> tuple[int, int] | None:
    keys = [_FILLER.sub("", bare_name(name)) if not is_numeric(name) else "" for name in header]
    causes = [keys.index(word) for word in _ENDS if word in keys]
    effects = [keys.index(word) for word in _ENDS.values() if word in keys]
    named = [c for c in effects if keys[c] == _ENDS[keys[causes[0]]]] if causes else []
    return (causes[0], (named or effects)[0]) if causes and effects else None


def _from_edge_table(table: Table, cause: int, effect: int) -> Listing:
    arrows, numbers = [DIRECTED] * len(table.rows), {}
    for c, name in enumerate(table.header):
        cells = [cell.lower() for cell in table.texts(c)]
        filled = [cell for cell in cells if not is_missing(cell)]
        if c in (cause, effect) or not filled:
            continue
        if any(cell in _ARROW_WORDS or ARROW.fullmatch(cell) for cell in cells):
            arrows = table.convert(c, _arrow_in_cell)
        elif bare_name(name) in ("directed", "isdirected", "oriented"):
            arrows = [DIRECTED if value else UNDIRECTED for value in _values(table).numbers(c)]
        elif name and 2 * sum(_is_number(cell.rstrip("% ")) for cell in filled) >= len(filled):
            percent = np.array([cell.endswith("%") for cell in cells])
            numbers[name] = _values(table).numbers(c, missing=True) / np.where(percent, 100, 1)
    edges = [
        Edge(row[cause], row[effect], arrow, line=line)
        for row, arrow, line in zip(table.rows, arrows, table.lines, strict=True)
    ]
    return weigh(edges, numbers)


def _arrow_in_cell(cell: str) -> str:
    if ARROW.fullmatch(cell):
        return arrow_of(cell)
    if cell.lower() not in _ARROW_WORDS:
        raise ValueError(f"{cell!r:.40} is no kind of edge, such as `-->` or `undirected`")
    return _ARROW_WORDS[cell.lower()]


def _from_matrix_table(table: Table) -> Listing:
    """The first column names the rows, unless it is the first effect of a square matrix."""
    corner, first_column = table.header[0], table.texts(0)
    square = len(table.rows) == len(table.header)
    labelled = not (square and corner and all(map(_is_value, first_column)))
    columns = table.header[labelled:]
    counted = [[str(n + start) for n in range(len(columns))] for start in (0, 1)]
    rows = first_column if labelled and first_column not in counted else columns
    if not columns or not table.rows:
        raise ScarError("It needs the columns `source` and `target`, or a matrix with names.")
    values = _values(table)
    weights = np.column_stack(
        [values.numbers(c, missing=True) for c in range(labelled, len(table.header))]
    )

    # An empty cell is no edge, but a NaN that a method wrote is an unknown one.
    blank = np.array([[cell.lower() != "nan" for cell in row[labelled:]] for row in table.rows])
    weights[np.isnan(weights) & (blank | np.equal.outer(rows, columns))] = 0
    rows_are = bare_name(re.split(r"[\\/]", corner)[0])
    if labelled and rows_are in ("effect", "child", "to", "target"):
        return from_matrix(weights.T, columns, rows)
    return from_matrix(weights, rows, columns)


def _from_lists(rows: Sequence[Row], label: str) -> Listing:
    """Each row is a cause with its effects, or a cause, an effect and a weight."""
    rows = [Row(line, [cell for cell in cells if cell]) for line, cells in rows]
    if len(rows) == 1 and len(rows[0].cells) > 2:
        raise ScarError("It has one row, which may be a header. Write edges like `a -> b, c`.")
    if len(rows[0].cells) < len(rows[-1].cells) == 3 and is_numeric(rows[-1].cells[2]):
        raise ScarError(f"Line {rows[0].line} has no weight, though the last line has one.")
    if all(len(cells) == 3 for _, cells in rows) and is_numeric(rows[0].cells[2]):
        lines, cells = map(list, zip(*rows, strict=True))
        return _from_edge_table(Table(label, ["source", "target", "weight"], cells, lines), 0, 1)

    # A name alone, or a list with no effects, leaves too few separators for `split_rows` to find.
    if all(len(cells) == 1 for _, cells in rows):
        rows = [Row(line, cells[0].split()) for line, cells in rows]

    # An edge from a node to itself is dropped later, once its name has been checked.
    edges = [Edge(cells[0], name, line=line) for line, cells in rows for name in cells]
    return Listing(edges, list(dict.fromkeys(name for _, cells in rows for name in cells)))


def _from_attribute_lines(text: str) -> Listing:
    """networkx's `a b {'weight': 2}`, or its multiline list: `a 1`, and below it `b {}`."""
    edges, attributes, cause = [], [], ""
    for line, content in enumerate(text.split("\n"), 1):
        start, brace, rest = content.partition("{")
        separator = r"[,;\t|]" if re.search(r"[,;\t|]", start) else " "
        names = [name.strip() for name in re.split(separator, start) if name.strip()]
        if not brace and len(names) == 2 and names[1].isdigit():
            cause = names[0]
        elif len(names) == 2 or (len(names) == 1 and cause and brace):
            edges.append(Edge(names[0] if names[1:] else cause, names[-1], line=line))
            attributes.append(dict(_ATTRIBUTE.findall(rest)))
        elif names:
            raise ScarError(f"Line {line} should have a cause, an effect, and their attributes.")
    return weigh_by_attributes(edges, attributes)


def _values(table: Table) -> Table:
    """The table with true and false as 1 and 0, and without percent signs."""
    rows = [[_TRUTH.get(cell.lower(), cell.rstrip("% ")) for cell in row] for row in table.rows]
    return replace(table, rows=rows)


def _is_number(cell: str) -> bool:
    return is_numeric(cell) or cell.lower() in _TRUTH


def _is_value(cell: str) -> bool:
    return _is_number(cell) or is_missing(cell)
