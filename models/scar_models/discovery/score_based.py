"""GES (Chickering 2002), with BIC; all but its forward phase is the `ges` package's."""

from functools import partial

import numpy as np

from scar_models.discovery import ges_library
from scar_models.discovery.forward_search import forward


def ges(data: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The `[cause, effect]` graph of `[n, d]` data. An undirected edge is set both ways.

    The score is a sum over nodes. So a node that may cause nothing chooses its parents apart from
    all others of its kind, which turns one slow search into many quick ones.
    """
    causes = np.flatnonzero(allowed.any(axis=1))
    graph = np.zeros(allowed.shape)
    if len(causes) > 1:
        graph[np.ix_(causes, causes)] = _search(data[:, causes], allowed[np.ix_(causes, causes)])
    for sink in np.flatnonzero(~allowed.any(axis=1) & allowed.any(axis=0)):
        nodes = [*causes, sink]
        into_sink = allowed[np.ix_(nodes, nodes)] & (np.arange(len(nodes)) == len(causes))
        graph[causes, sink] = _search(data[:, nodes], into_sink)[:-1, -1]
    return graph


def _search(data: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    score, complete = ges_library.bic_score(data), partial(_complete, allowed=allowed)
    start = forward(score.local_score, allowed, complete)
    return ges_library.backward(score, start, complete)


def _complete(graph: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The graphs that are equivalent to `graph` and obey the prior.

    An edge that the data leaves undirected keeps its one allowed direction, and so does an edge
    whose reversal would then close a cycle or make a collider that the data does not have.
    """
    equivalent = ges_library.equivalence_class(graph)
    complete = equivalent * allowed
    if (complete == equivalent).all():
        return complete
    colliders = ges_library.colliders(complete)
    for i, j in np.argwhere(complete * complete.T):
        trial = complete.copy()
        trial[j, i] = 0
        if complete[i, j] and complete[j, i] and not _has_extension(trial, colliders):
            complete[i, j] = 0
    return complete


def _has_extension(graph: np.ndarray, colliders: set[tuple[int, int, int]]) -> bool:
    try:
        return ges_library.colliders(ges_library.any_dag(graph)) == colliders
    except ValueError:
        return False
