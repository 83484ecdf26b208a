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
from ges.main import insert

Nodes = frozenset[int]
LocalScore = Callable[[int, Nodes], float]
MIN_GAIN = 1e-6


class _Insertion(NamedTuple):
    """Add `cause -> effect`, and point the undirected edges from `turned` at `effect`."""

    loss: float
    cause: int
    effect: int
    turned: list[int]
    gates: Nodes
    """Every way back from `effect` to `cause` must pass one of these."""


def forward(
    score: LocalScore, allowed: np.ndarray, complete: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """From the empty graph, make the best valid insertion until none gains."""
    graph = np.zeros(allowed.shape)
    insertions = cache(partial(_insertions, score, allowed))
    while True:
        ahead, behind = (
            [frozenset(np.flatnonzero(r).tolist()) for r in g] for g in (graph, graph.T)
        )
        found = []
        for node, (after, before) in enumerate(zip(ahead, behind, strict=True)):
            neighbours = tuple((n, ahead[n] | behind[n]) for n in sorted(after & before))
            found.append(insertions(node, before - after, after | before, neighbours))
        valid = (i for i in sorted(chain(*found)) if not _leads_back(ahead, i))
        if (best := next(valid, None)) is None:
            return graph
        graph = complete(insert(best.cause, best.effect, best.turned, graph))


def _insertions(
    score: LocalScore,
    allowed: np.ndarray,
    effect: int,
    parents: Nodes,
    adjacent: Nodes,
    neighbours: Sequence[tuple[int, Nodes]],
) -> list[_Insertion]:
    """Those that gain. `neighbours` are the undirected ones, each with the nodes adjacent to it."""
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


def _leads_back(ahead: Sequence[Nodes], insertion: _Insertion) -> bool:
    seen, front = {insertion.effect, *insertion.gates}, [insertion.effect]
    while front:
        new = ahead[front.pop()] - seen
        seen |= new
        front += new
    return insertion.cause in seen
