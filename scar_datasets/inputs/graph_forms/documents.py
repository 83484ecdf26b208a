"""Graphs in nested documents, which libraries parse: DOT, GML, XML and JSON."""

import contextlib
import io
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, product
from typing import Any
from xml.etree import ElementTree

import networkx as nx

from scar_datasets.errors import ScarError
from scar_datasets.inputs.graph_forms.edges import (
    DIRECTED,
    UNDIRECTED,
    Edge,
    Listing,
    arrow_between,
    from_networkx,
    weigh_by_attributes,
)
from scar_datasets.inputs.graph_forms.statements import from_arrows

MAX_DOT_BYTES, MAX_DOT_DEPTH = 2**18, 4
"""pydot is slow, and twice as slow with each level of braces."""
_DOT_ENDS = {"none": "-", "odot": "o"}
_TETRAD_ENDS = {"TAIL": "-", "ARROW": ">", "CIRCLE": "o"}


def from_dot(text: str) -> Listing:
    """Graphviz. causal-learn, Tetrad and bnlearn give an edge's ends as the way to draw it."""
    import pydot

    depths = accumulate(1 if brace == "{" else -1 for brace in re.findall("[{}]", text))
    if len(text) > MAX_DOT_BYTES or max(depths, default=0) > MAX_DOT_DEPTH:
        raise ScarError(
            f"A DOT file may have {MAX_DOT_BYTES} bytes and {MAX_DOT_DEPTH} levels of braces."
        )
    with contextlib.redirect_stdout(io.StringIO()) as complaint:
        graphs = pydot.graph_from_dot_data(text)
    if not graphs or len(graphs) > 1:
        reason = complaint.getvalue().strip().rpartition("\n")[2]
        raise ScarError(f"It is not one graph in DOT. Quote names that have dashes. {reason}")
    labels: dict[str, str] = {}
    defaults = {"dir": "forward" if graphs[0].get_type() == "digraph" else "none"}
    found = list(_dot_edges(graphs[0], defaults, labels))

    # causal-learn numbers its nodes, and has their names as labels.
    def name(node: str) -> str:
        return labels.get(node, node) if node.isdigit() else node

    edges = [Edge(name(first), name(second), _dot_arrow(data)) for first, second, data in found]
    listing = weigh_by_attributes(edges, [data for *_, data in found])
    return listing._replace(nodes=[name(node) for node in labels])


def _dot_edges(
    graph: Any, defaults: Mapping[str, str], labels: dict[str, str]
) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Each edge with its attributes; fills `labels`. `edge [...]` holds for those after it."""
    import pydot

    parts = [*graph.get_nodes(), *graph.get_edges(), *graph.get_subgraphs()]
    for part in sorted(parts, key=lambda part: part.get_sequence()):
        own = {key: str(value).strip('"') for key, value in part.get_attributes().items()}
        if isinstance(part, pydot.Edge):
            ends = map(_dot_nodes, (part.get_source(), part.get_destination()))
            yield from ((first, second, {**defaults, **own}) for first, second in product(*ends))
        elif isinstance(part, pydot.Graph):
            yield from _dot_edges(part, defaults, labels)
        elif part.get_name() == "edge":
            defaults = {**defaults, **own}
        elif part.get_name() not in ("node", "graph"):
            (node,) = _dot_nodes(part.get_name())
            labels[node] = own.get("label", labels.get(node, node))


def _dot_nodes(end: Any) -> list[str]:
    """The names at one end of an edge, without quotes and ports. pydot maps those of `{a b}`."""
    names = [end] if isinstance(end, str) else end["nodes"]
    return [name.split('"')[1] if name[0] == '"' else name.partition(":")[0] for name in names]


def _dot_arrow(attributes: Mapping[str, str]) -> str:
    drawn = attributes["dir"]
    tail = attributes.get("arrowtail", "normal") if drawn in ("back", "both") else "none"
    head = attributes.get("arrowhead", "normal") if drawn in ("forward", "both") else "none"
    return arrow_between(_DOT_ENDS.get(tail, ">"), _DOT_ENDS.get(head, ">"))


def from_gml(text: str) -> Listing:
    graph = nx.parse_gml(text, label=None)
    return from_networkx(_by_labels(graph))


def from_xml(text: str) -> Listing:
    """GraphML, GEXF, XMLBIF, GeNIe's XDSL, or Tetrad's XML."""
    if "<!ENTITY" in text:
        raise ScarError("An XML graph may not define entities.")
    text = re.sub(r"^\s*<\?xml[^>]*>", "", text)
    root = ElementTree.fromstring(text)
    kind = root.tag.rpartition("}")[2].lower()
    if kind == "graphml":
        return from_networkx(_by_labels(nx.parse_graphml(text)))
    if kind == "gexf":
        return from_networkx(_by_labels(nx.read_gexf(io.StringIO(text))))
    if kind == "graph" and root.find("variables") is not None:
        return from_arrows("\n".join(edge.text or "" for edge in root.iter("edge")))
    if kind == "bif":
        families = {
            table.findtext("FOR", "").strip(): [(g.text or "").strip() for g in table.iter("GIVEN")]
            for table in (*root.iter("DEFINITION"), *root.iter("PROBABILITY"))
        }
    elif kind == "smile":
        nodes = root.iterfind("nodes/*")
        families = {node.attrib["id"]: node.findtext("parents", "").split() for node in nodes}
    else:
        raise ScarError(f"Its XML is <{kind}>, and not GraphML, GEXF, XMLBIF, XDSL or Tetrad's.")
    edges = [Edge(parent, child) for child, parents in families.items() for parent in parents]
    return Listing(edges, list(families))


def from_mapping(content: Mapping[Any, Any]) -> Listing:
    """JSON or a dict: networkx's forms, Tetrad's, or each cause with its effects."""
    if isinstance(content.get("graph"), Mapping) and "edgesSet" in content["graph"]:
        content = content["graph"]
    if "edgesSet" in content:
        return _from_tetrad_json(content)
    if "elements" in content:
        return from_networkx(nx.cytoscape_graph({"data": [], "directed": True, **content}))
    if "adjacency" in content:
        return from_networkx(nx.adjacency_graph(content, directed=True))
    if key := next((key for key in ("edges", "links") if key in content), None):
        if not all(isinstance(edge, Mapping) for edge in content[key]):
            return from_pairs(content[key], content.get("directed", True))
        graph = nx.node_link_graph({"nodes": [], **content}, directed=True, edges=key)
        return from_networkx(_by_labels(graph))
    if any(isinstance(effects, str) for effects in content.values()):
        raise ScarError("It should map each cause to a list of its effects.")
    return from_pairs(
        (cause, effect, effects[effect]) if isinstance(effects, Mapping) else (cause, effect)
        for cause, effects in content.items()
        for effect in effects
    )


def from_pairs(pairs: Any, directed: bool = True) -> Listing:
    """Edges as `(cause, effect)`, perhaps with a weight or a mapping of attributes after them."""
    edges, attributes = [], []
    for first, second, *rest in pairs:
        edges.append(Edge(first, second, DIRECTED if directed else UNDIRECTED))
        (extra,) = rest or [{}]
        attributes.append(extra if isinstance(extra, Mapping) else {"weight": float(extra)})
    return weigh_by_attributes(edges, attributes)


def _from_tetrad_json(content: Mapping[str, Any]) -> Listing:
    edges = []
    for edge in content["edgesSet"]:
        ends = [edge["endpoint1"], edge["endpoint2"]]
        if not all(isinstance(end, str) for end in ends):
            raise ScarError("This version of Tetrad numbers the ends of edges; save it as text.")
        if "NULL" not in ends:
            arrow = arrow_between(*(_TETRAD_ENDS[end] for end in ends))
            edges.append(Edge(edge["node1"]["name"], edge["node2"]["name"], arrow))
    return Listing(edges, [node["name"] for node in content["nodes"]])


def _by_labels(graph: nx.Graph) -> nx.Graph:
    """Nodes that are only numbered, like `3` or `n3`, take their labels as names."""
    names = {
        node: data.get("name", data.get("label", node))
        for node, data in graph.nodes(data=True)
        if re.fullmatch(r"n?\d+", str(node))
    }
    return nx.relabel_nodes(graph, names)
