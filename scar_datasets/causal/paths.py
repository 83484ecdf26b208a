"""What a graph looks like when only some of its nodes are seen."""

from collections.abc import Sequence

import networkx as nx


def edges_among(graph: nx.DiGraph, names: Sequence[str]) -> list[tuple[str, str]]:
    """The edges between `names`, by effect. A path through other nodes alone is an edge too.

    >>> edges_among(nx.DiGraph(["ah", "hb", "hc", "bd"]), "abcd")
    [('a', 'b'), ('a', 'c'), ('b', 'd')]
    """
    unseen, edges = [node for node in graph if node not in names], []
    for effect in filter(graph.has_node, names):
        reached = {effect, *nx.ancestors(graph.subgraph([effect, *unseen]), effect)}
        causes = {cause for node in reached for cause in graph.pred[node]}
        edges += [(cause, effect) for cause in names if cause in causes]
    return edges
