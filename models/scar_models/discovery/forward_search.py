"""The forward phase of GES (Chickering 2002, Theorem 15).

The `ges` package scores every insertion again at each step, and lists every path to check it, which
takes minutes on 30 variables. Here a node's insertions are scored only when its surroundings
change, and only the best are checked, by a search for one path.

A graph is a `[cause, effect]` matrix in which an undirected edge is set both ways.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from scar_models.discovery.ges_library import insert

Nodes = frozenset[int]
LocalScore = Callable[[int, Nodes], float]
MIN_GAIN = 1e-6


class _Insertion(NamedTuple):
    """Add `cause -> effect`, and point the undirected edges from `turned` at `effect`."""

    loss: float
    """Minus the gain in score, so that the best sorts first."""
    cause: int
    effect: int
    turned: list[int]
    blockers: Nodes
    """Every way back from `effect` to `cause` must pass one of these."""


def forward(
    score: LocalScore, allowed: np.ndarray, complete: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """From the empty graph, make the best valid insertion until none gains."""
    graph = np.zeros(allowed.shape)
    insertions = cache(partial(_insertions, score, allowed))
    while True:
        # An undirected neighbour is among both a node's successors and its predecessors.
        successors, predecessors = (
            [frozenset(np.flatnonzero(r).tolist()) for r in g] for g in (graph, graph.T)
        )
        found = []
        for node, (after, before) in enumerate(zip(successors, predecessors, strict=True)):
            neighbours = tuple((n, successors[n] | predecessors[n]) for n in sorted(after & before))
            found.append(insertions(node, before - after, after | before, neighbours))
        valid = (i for i in sorted(chain(*found)) if not _leads_back(successors, i))
        if (best := next(valid, None)) is None:
            return graph
        graph = complete(insert(graph, best.cause, best.effect, best.turned))


def _insertions(
    score: LocalScore,
    allowed: np.ndarray,
    effect: int,
    parents: Nodes,
    adjacent: Nodes,
    neighbours: Sequence[tuple[int, Nodes]],
) -> list[_Insertion]:
    """The insertions into `effect` that raise the score.

    `neighbours` are the nodes joined to it by undirected edges, each with its own adjacent nodes.
    """
    beside, found = dict(neighbours), []
    for cause in set(np.flatnonzero(allowed[:, effect]).tolist()) - adjacent:
        shared = frozenset(n for n in beside if cause in beside[n])
        if not all(shared - {n} <= beside[n] for n in shared):
            continue
        for clique in _cliques(shared, [n for n in beside if n not in shared], beside):
            gain = score(effect, parents | clique | {cause}) - score(effect, parents | clique)
            if gain > MIN_GAIN:
                found.append(_Insertion(-gain, cause, effect, sorted(clique - shared), clique))
    return found


def _cliques(base: Nodes, others: list[int], beside: Mapping[int, Nodes]) -> Iterator[Nodes]:
    """The clique `base`, and every clique that some of `others` make with it."""
    yield base
    for place, node in enumerate(others, 1):
        if base <= beside[node]:
            yield from _cliques(base | {node}, others[place:], beside)


def _leads_back(successors: Sequence[Nodes], insertion: _Insertion) -> bool:
    """Whether a path from the effect to the cause avoids the blockers, and would close a cycle."""
    seen, front = {insertion.effect, *insertion.blockers}, [insertion.effect]
    while front:
        new = successors[front.pop()] - seen
        seen |= new
        front += new
    return insertion.cause in seen
