"""Draw a dataset's graph, with causes to the left of their effects."""

import json
import textwrap

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text

_COLOURS = {
    "variable": "#dbe9f6",
    "covariate": "#e6e6e6",
    "region": "#fde3c8",
    "setting": "#dff0d8",
}


def draw_graph(axes: Axes, dag: str, title: str = "") -> None:
    """Regions without an equation are one node. A dotted edge comes from the visit before."""
    graph = nx.node_link_graph(json.loads(dag), edges="edges")
    free = [
        name
        for name, node in graph.nodes.items()
        if node["kind"] == "region" and not node["equation"]
    ]
    graph = nx.relabel_nodes(graph, dict.fromkeys(free, "other regions"))
    layers = _layers(graph)
    places = _places(graph, layers)
    size = 9 if max(map(len, layers)) <= 11 and len(layers) <= 4 else 6
    width = 18 if len(layers) < 3 else 12
    boxes: dict[str, Text] = {}
    for name, place in places.items():
        node = graph.nodes[name]
        style = {
            "fc": _COLOURS.get(node["kind"], "#eeeeee"),
            "ec": "0.3",
            "ls": "--" if node["hidden"] else "-",
        }
        label = textwrap.fill(name.replace("_", " "), width, break_long_words=False)
        boxes[name] = axes.text(place.real, place.imag, label, size=size, parse_math=False)
        boxes[name].set(ha="center", va="center", zorder=4)
        boxes[name].set_bbox({"boxstyle": "round,pad=0.35", **style})
    lagged = [(edge["source"], edge["target"]) for edge in graph.graph.get("lagged", ())]
    lagged = [edge for edge in lagged if edge[0] != edge[1] and edge not in graph.edges]
    for cause, effect in [*graph.edges, *lagged]:
        tail, head = boxes[cause], boxes[effect]
        arrow = {
            "arrowstyle": "-|>",
            "color": "0.25",
            "linestyle": ":" if (cause, effect) in lagged else "-",
            "patchA": tail.get_bbox_patch(),
            "patchB": head.get_bbox_patch(),
            "connectionstyle": f"arc3,rad={_bend(places, cause, effect)}",
        }
        axes.annotate("", head.get_position(), tail.get_position(), arrowprops=arrow, zorder=5)
    axes.set_title(title, parse_math=False)
    axes.set_axis_off()


def _layers(graph: nx.DiGraph) -> list[list[str]]:
    """The generations of the nodes that have effects, and then all that have none."""
    causes = [name for name in graph if graph.succ[name]]
    generations = map(set, nx.topological_generations(graph.subgraph(causes)))
    layers = [[name for name in causes if name in generation] for generation in generations]
    return [*layers, [name for name in graph if not graph.succ[name]]]


def _places(graph: nx.DiGraph, layers: list[list[str]]) -> dict[str, complex]:
    """Each node's `x + y j` in the unit square. A layer is ordered by the height of its causes."""
    places: dict[str, complex] = {}

    def depth(name: str) -> float:
        return -float(np.mean([places[cause].imag for cause in graph.pred[name]] or [0]))

    for x, layer in enumerate(layers):
        for y, name in enumerate(sorted(layer, key=depth)):
            places[name] = complex((x + 0.5) / len(layers), 1 - (y + 0.5) / len(layer))
    return places


def _bend(places: dict[str, complex], cause: str, effect: str) -> float:
    """The least curvature that keeps an arrow clear of the other nodes."""
    start, end = places[cause], places[effect]
    others = np.array([place for name, place in places.items() if name not in (cause, effect)])
    t = np.linspace(0.05, 0.9, 30)[:, None]

    def clearance(bend: float) -> float:
        gaps = start + (end - start) * (t - 2j * bend * t * (1 - t)) - others
        return min(np.maximum(np.abs(gaps.real) / 0.11, np.abs(gaps.imag) / 0.04).min(initial=1), 1)

    return max((0, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3), key=clearance)
