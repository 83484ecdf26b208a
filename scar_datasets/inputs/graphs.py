"""Read a causal graph as causal-learn, Tetrad, bnlearn, pgmpy, networkx or a person gives it.

A file's form is told from its content. Each form in `graph_forms` gives a `Listing`, whose nodes
are then matched with the variables' names.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import pandas as pd

from scar_datasets.errors import ScarError, sentence, suggest
from scar_datasets.inputs.graph_forms import documents, statements, tabular
from scar_datasets.inputs.graph_forms.edges import (
    ARROW,
    CONFOUNDED,
    DIRECTED,
    Edge,
    Listing,
    code_convention,
    from_codes,
    from_networkx,
)
from scar_datasets.inputs.graph_forms.objects import from_object
from scar_datasets.inputs.tables import bare_name, read_text

MAX_BYTES = 2**23
MAX_LINE = 2**16
"""In characters, for the forms that are read line by line."""
FindName = Callable[[str], str | None]
"""Knows other spellings of some names, as `Regions.find` does."""

_TYPED_ARROWS = str.maketrans(
    {"→": "->", "⟶": "->", "←": "<-", "↔": "<->", "\u2013": "-", "—": "--"}
)
_COMMENTS = r"(?:\s|#[^\n]*+|//[^\n]*+|/\*(?s:.*?)\*/)*+"
_MALFORMED = (
    *(AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError),
    *(ParseError, nx.NetworkXException),
)
"""What the parsers raise for a document that lacks a part, or has one of the wrong type."""


@dataclass(frozen=True)
class Graph:
    """Edges among `names`, some of which may be undirected or stand for a hidden common cause."""

    names: Sequence[Hashable]
    edges: Sequence[Edge]
    label: str
    """What messages call the graph."""
    chances: bool = False
    """The weights say how likely the edges are, and not how strong."""

    def weights(self) -> pd.DataFrame:
        """The `[cause, effect]` matrix.

        An edge is set in each direction that its ends allow: both for `---` and `o-o`, one for
        `-->` and `o->`, and none for `<->`, which says that neither causes the other.
        """
        place = {name: n for n, name in enumerate(self.names)}
        matrix = np.zeros((len(place), len(place)))
        for edge in self.edges:
            for cause, effect in _directions(edge):
                cell = place[cause], place[effect]
                matrix[cell] = max(matrix[cell], edge.weight, key=abs)
        return pd.DataFrame(matrix, list(self.names), list(self.names))

    def pairs(self) -> list[tuple[str, str]]:
        """The `(cause, effect)` pairs that are listed, as for a prior; `<->` lists both."""
        undirected = (e._replace(arrow=e.arrow.replace(CONFOUNDED, "---")) for e in self._present())
        return list(dict.fromkeys(pair for edge in undirected for pair in _directions(edge)))

    def directed_edges(self) -> list[tuple[str, str]]:
        """The `(cause, effect)` pairs of a graph that a model is to follow.

        Raises:
            ScarError: An edge has no certain direction, or the edges make a cycle.
        """
        pairs = self.pairs()
        listed = set(pairs)
        for edge in self._present():
            both_ways = {(edge.first, edge.second), (edge.second, edge.first)} <= listed
            if both_ways or edge.arrow not in (DIRECTED, "<--"):
                raise ScarError(
                    f"{self.label} gives no certain direction to the edge between {edge.first} and"
                    f" {edge.second}. Write it one way, like `{edge.first} -> {edge.second}`."
                )
        graph = nx.DiGraph(pairs)
        if not nx.is_directed_acyclic_graph(graph):
            cycle = ", ".join(str(cause) for cause, _ in nx.find_cycle(graph))
            raise ScarError(f"{self.label} has a cycle through {cycle}.")
        return pairs

    def _present(self) -> list[Edge]:
        least = 0.5 if self.chances else 0
        return [edge for edge in self.edges if abs(edge.weight) > least]


def read_graph(
    source: Any, names: Sequence[Any], find: FindName | None = None, *, in_order: bool = False
) -> Graph:
    """Read a graph from a file, or from what a Python library returns.

    Args:
        source: A `Path`; the text of a file; a matrix or DataFrame; a list of edges; or a result
            of networkx, pgmpy, causal-learn or lingam. `docs/benchmarks.md` lists the forms.
        names: The variables that the graph may join. Their letter case and punctuation may differ.
        find: A function from other spellings to those names.
        in_order: The graph was learnt from columns in the order of `names`. So nodes that are only
            numbered, like causal-learn's `X1`, `X2`, are those columns.

    Raises:
        ScarError: The form is unknown, a node is no variable, or the graph has two readings.

    >>> read_graph("[Age][sex][size|Age:sex]", ["age", "sex", "size"]).directed_edges()
    [('age', 'size'), ('sex', 'size')]
    """
    label = str(source) if isinstance(source, Path) else "the graph"
    with _blaming(label):
        if isinstance(source, Path):
            listing = _from_file(source)
        else:
            listing = _from_text(source, label) if isinstance(source, str) else from_object(source)
        graph = Graph(
            names, _renamed(listing, names, find, in_order, label), label, listing.chances
        )

        # A matrix of codes keeps them when it is turned into a list of edges or a networkx graph.
        if all(edge.arrow == DIRECTED for edge in graph.edges):
            numbers = graph.weights().to_numpy()
            if convention := code_convention(numbers):
                return Graph(names, from_codes(numbers, names, convention).edges, label)
    return graph


def name_matcher(names: Sequence[Any], find: FindName | None = None) -> Callable[[Any], Any]:
    """A function from a name as it was typed to the one in `names`. It raises `ScarError`.

    >>> name_matcher(["tumor.volume", "age"])("Tumor Volume")
    'tumor.volume'
    """
    exact = {str(name): name for name in names}
    loose: dict[str, list[str]] = {}
    for text in exact:
        loose.setdefault(bare_name(text), []).append(text)

    def match(name: Any) -> Any:
        typed = str(name)
        alike = [typed] if typed in exact else loose.get(bare_name(typed), [])
        if not alike and find and not typed.isdigit():
            alike = [other for other in [find(typed)] if other is not None and other in exact]
        if len(alike) != 1:
            raise ScarError(f"There is no variable {typed!r:.60}.{suggest(typed[:200], exact)}")
        return exact[alike[0]]

    return match


def _from_file(path: Path) -> Listing:
    if path.suffix.lower() == ".npy" and path.is_file() and path.stat().st_size <= MAX_BYTES:
        return from_object(np.load(path, mmap_mode="r"))
    return _from_text(read_text(path, MAX_BYTES), str(path))


def _from_text(text: str, label: str) -> Listing:
    def starts(pattern: str) -> bool:
        return bool(re.match(f"{_COMMENTS}(?i:{pattern})", text))

    if starts(r"<[?!\w]"):
        return documents.from_xml(text)
    if starts(r"""\{\s*["}]|\[\s*[\[{\]](?!\s*')"""):
        return from_object(json.loads(text))
    if starts(r'(strict\s+)?(di)?graph\b\s*("[^"]*"|[\w.]*)\s*\{'):
        return documents.from_dot(text)
    if re.search(r"(?m)^[ \t]*graph\s*\[", text):
        return documents.from_gml(text)
    if starts(r"\*(network|vertices)\b"):
        return from_networkx(nx.parse_pajek(text.strip()))
    if max(map(len, text.split("\n"))) > MAX_LINE:
        raise ScarError(f"It has a line of over {MAX_LINE} characters.")
    if re.search(r"(?im)^[ \t]*graph (nodes|edges):", text):
        return statements.from_tetrad(text)
    if statements.FAMILY.search(text):
        return statements.from_families(text)
    if statements.MODEL_STRING.search(text):
        return statements.from_model_string(text)
    if "[partially directed graph]" in text or "[undirected graph]" in text:
        raise ScarError("This summary has no edges. Save them: `write.csv(arcs(network), ...)`.")
    if starts(r"\w*[(\[{]") and statements.PAIR.search(text):
        return statements.from_printed_pairs(text)
    typed = text.translate(_TYPED_ARROWS)
    uncommented = re.sub("#.*", "", typed)
    has_arrows = ARROW.search(uncommented) or "~" in uncommented or starts(r"p?dag\s*\{")
    if has_arrows and not tabular.has_edge_header(uncommented):
        return statements.from_arrows(typed)
    return tabular.from_rows(text, label)


def _renamed(
    listing: Listing, names: Sequence[Any], find: FindName | None, in_order: bool, label: str
) -> list[Edge]:
    """The edges between the variables. A node without edges, such as `id`, need not be one."""
    match = cache(name_matcher(names, find))
    unknown = [node for node in listing.nodes if not _is_known(node, match)]
    if unknown and (places := _places(listing.nodes)):
        if not in_order or len(places) != len(names):
            order = f" It has {len(places)} nodes for {len(names)} columns." if in_order else ""
            raise ScarError(
                f"Its nodes are numbered, and not named after the variables.{order} Name them: in"
                " causal-learn with `node_names`, and in a matrix with a header."
            )
        match = cache(lambda node: names[places[node]])
    elif unknown and not listing.edges and len(unknown) == len(listing.nodes):
        match(unknown[0])
    edges = []
    for edge in listing.edges:
        try:
            edges.append(edge._replace(first=match(edge.first), second=match(edge.second)))
        except ScarError as error:
            raise ScarError(
                f"Line {edge.line} of {label}: {error}" if edge.line else error
            ) from None
    return [edge for edge in edges if edge.first != edge.second]


def _is_known(node: Hashable, match: Callable[[Any], Any]) -> bool:
    try:
        match(node)
    except ScarError:
        return False
    return True


def _places(nodes: Sequence[Hashable]) -> dict[Hashable, int] | None:
    """Each node's place from 0, if they are counted like `0, 1, 2`, `X1, X2` or `V1, V2`."""
    found = {node: re.fullmatch(r"[XxV]?(\d{1,9})", str(node)) for node in nodes}
    numbers = {node: int(match[1]) for node, match in found.items() if match}
    start = min(numbers.values(), default=0)
    if start > 1 or sorted(numbers.values()) != [*range(start, start + len(found))]:
        return None
    return {node: number - start for node, number in numbers.items()}


def _directions(edge: Edge) -> Iterator[tuple[Any, Any]]:
    """An arrowhead at a node says that it does not cause the other."""
    if edge.arrow[0] != "<":
        yield edge.first, edge.second
    if edge.arrow[-1] != ">":
        yield edge.second, edge.first


@contextmanager
def _blaming(label: str) -> Iterator[None]:
    """Make every complaint about the graph a `ScarError` that names it."""
    try:
        yield
    except _MALFORMED as error:
        if isinstance(error, ScarError) and label in str(error).partition(": ")[0]:
            raise
        reason = error if isinstance(error, ScarError) else f"{type(error).__name__}: {error}"
        raise ScarError(f"Cannot read {label}: {sentence(str(reason)[:500])}") from None
