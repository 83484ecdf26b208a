"""What every form of graph is read into, and the rules that the forms share."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from scar_datasets.errors import ScarError
from scar_datasets.inputs.tables import bare_name, is_missing

DIRECTED, UNDIRECTED, CONFOUNDED = "-->", "---", "<->"
ARROW = re.compile(r"<-+>|<-+o\b|<-+|\bo-+>|\bo-+o\b|-+>|(?<=\s)o-{2,}|-{2,}o\b|-{2,}|=>")
"""An edge as people and Tetrad type it. An `o` is an end that the method could not decide."""

_CHANCE = re.compile(r"prob|freq|confidence|support|stability|posterior|proportion|inclusion")
_WEIGHT = re.compile(r"weight|coef|beta|strength|estimate|effect")
_P_VALUE = re.compile(r"(adj|fdr)?[pq](val|value|values)?(adj|adjusted|fdr)?")
_NO_WEIGHT = re.compile(
    r"(unnamed\d*|x|(edge|row)?(id|index|no|nr|number)?|key|lag|line|se|stderr|lwd"
    r"|(pen)?width|(min)?len|(font|arrow)size|colou?r)"
)
"""Numbers that count the edges, or say how to draw them."""
_MARKS = {
    "causal-learn": {-1: "-", 1: ">", 2: "o", 4: "-", 5: ">"},
    "pcalg": {1: "o", 2: ">", 3: "-"},
}
"""The codes of an edge's ends. causal-learn's 4 and 5 add a hidden cause to a tail and an arrow."""


class Edge(NamedTuple):
    """An edge between two nodes, named as its source names them."""

    first: Hashable
    second: Hashable
    arrow: str = DIRECTED
    """Three characters, as Tetrad writes them."""
    weight: float = 1.0
    line: int | None = None


class Listing(NamedTuple):
    """The edges in a file or an object."""

    edges: Sequence[Edge]
    nodes: Sequence[Hashable] = ()
    """All nodes, where the form lists them."""
    chances: bool = False
    """The weights say how likely the edges are, and not how strong."""


def arrow_of(typed: str) -> str:
    """An arrow of any length as three characters.

    >>> [arrow_of(typed) for typed in ("->", "<--", "--", "o->")]
    ['-->', '<--', '---', 'o->']
    """
    return f"{typed[0].replace('=', '-')}-{typed[-1]}"


def arrow_between(first: str, second: str) -> str:
    """The arrow with these two ends, each of which is `-`, `>` or `o`."""
    return f"{first.replace('>', '<')}-{second}"


def weigh(edges: Sequence[Edge], numbers: Mapping[str, np.ndarray]) -> Listing:
    """Give the edges their weights, from whichever of their numeric columns holds those."""
    named = {bare_name(name): name for name in numbers}
    if "strength" in named and "direction" in named:
        # bnlearn's `boot.strength` lists each pair both ways; this is its `averaged.network`.
        weights = numbers[named["strength"]] * (numbers[named["direction"]] >= 0.5)
        chances = True
    elif (name := _weight_name(named)) is None:
        return Listing(edges)
    else:
        weights, key = numbers[name], bare_name(name)
        within_one = bool(((weights >= 0) & (weights <= 1)).all())
        tiny = (weights <= 0.05).all() or ((weights > 0) & (weights < 1e-6)).any()
        if _P_VALUE.fullmatch(key) or (key == "strength" and within_one and tiny):
            raise ScarError(
                f"{name!r} may hold p-values, which are small where an edge is strong. Name it"
                " `weight` if it is one; or else keep the edges that you accept, without it."
            )
        chances = bool(_CHANCE.search(key))
        if "%" in name or re.search("percent|pct", key):
            weights, chances = weights / 100, True
    if not np.isfinite(weights).all():
        edge = edges[int(np.isfinite(weights).argmin())]
        raise ScarError(f"The edge from {edge.first} to {edge.second} has no finite weight.")
    pairs = zip(edges, weights.tolist(), strict=True)
    return Listing([edge._replace(weight=weight) for edge, weight in pairs], chances=chances)


def _weight_name(named: Mapping[str, str]) -> str | None:
    """The only column that can be a weight; among several, the one whose name says so."""
    keys = [key for key in named if not _NO_WEIGHT.fullmatch(key)]
    keys = [key for key in keys if not _P_VALUE.fullmatch(key)] or keys
    likely = [key for key in keys if _WEIGHT.search(key) or _CHANCE.search(key)]
    keys = ["weight"] if "weight" in keys else likely or keys
    if len(keys) > 1:
        raise ScarError(
            f"Any of {', '.join(repr(named[key]) for key in keys)} could be the weight of an edge."
            " Name the right one `weight`."
        )
    return named[keys[0]] if keys else None


def weigh_by_attributes(edges: Sequence[Edge], attributes: Sequence[Mapping[Any, Any]]) -> Listing:
    """As `weigh`, for a mapping on each edge. An edge without the weight has weight 1."""
    numbers: dict[str, np.ndarray] = {}
    for n, mapping in enumerate(attributes):
        for name, value in mapping.items():
            try:
                number = float(value)
            except (TypeError, ValueError):
                continue
            if str(name) not in numbers:
                if len(numbers) == 100:
                    raise ScarError("Its edges have over 100 different attributes.")
                numbers[str(name)] = np.ones(len(edges))
            numbers[str(name)][n] = number
    for n, mapping in enumerate(attributes):
        for name in numbers.keys() & mapping.keys():
            if mapping[name] is None or is_missing(str(mapping[name])):
                numbers[name][n] = np.nan
    return weigh(edges, numbers)


def from_networkx(graph: nx.Graph) -> Listing:
    """A networkx graph of any class, which pgmpy's graphs are too."""
    arrow, found = DIRECTED if graph.is_directed() else UNDIRECTED, list(graph.edges(data=True))
    edges = [Edge(first, second, arrow) for first, second, _ in found]
    return weigh_by_attributes(edges, [data for *_, data in found])._replace(nodes=list(graph))


def from_matrix(
    values: np.ndarray, rows: Iterable[Hashable], columns: Iterable[Hashable]
) -> Listing:
    """`[cause, effect]` numbers. `code_convention` tells later whether they are weights."""
    rows, columns = list(rows), list(columns)
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
        raise ScarError("The matrix names a variable twice.")
    if not np.isfinite(values).all():
        raise ScarError("The matrix has NaN or infinite weights. Write 0 where there is no edge.")
    edges = [Edge(rows[i], columns[j], weight=values[i, j]) for i, j in np.argwhere(values)]
    return Listing(edges, list(dict.fromkeys(columns + rows)))


def from_codes(codes: np.ndarray, nodes: Sequence[Hashable], convention: str) -> Listing:
    """`codes[i, j]` is the end at node `i` for causal-learn, and the end at node `j` for pcalg."""
    at_row, marks = codes.T if convention == "pcalg" else codes, _MARKS[convention]
    edges = [
        Edge(nodes[i], nodes[j], arrow_between(marks[at_row[i, j]], marks[at_row[j, i]]))
        for i, j in np.argwhere(np.triu(codes, 1))
    ]
    return Listing(edges, nodes)


def code_convention(values: np.ndarray) -> str | None:
    """Whose codes a square matrix holds, or None if it holds weights.

    Codes are a few small integers, and fill both cells of each edge.
    """
    used = set(values[values != 0].tolist())
    if used <= {1} or ((values != 0) != (values.T != 0)).any():
        return None
    fitting = [convention for convention, marks in _MARKS.items() if used <= set(marks)]

    # Both write `a o-> b` alike, but one's `o-o` is the other's `<->`.
    if len(fitting) > 1 and ((values == values.T) & (values != 0)).any():
        raise ScarError(
            "The matrix has only the codes 1 and 2, which causal-learn and pcalg use for opposite"
            " ends of an edge. Give causal-learn's graph itself, or the text of `str(graph)`."
        )
    return fitting[0] if fitting else None
