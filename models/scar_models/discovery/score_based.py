"""GES (Chickering 2002), from the `ges` package, with BIC."""

from collections.abc import Iterable
from functools import partial

import ges as library
import numpy as np
from ges import utils
from ges.scores.gauss_obs_l0_pen import GaussObsL0Pen

_FORBIDDEN_COST = 1e12


def ges(data: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """An edge that stays undirected is set both ways.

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
    complete = partial(_complete, allowed=allowed)
    return library.fit(
        _Score(data, allowed), completion_algorithm=complete, phases=["forward", "backward"]
    )[0]


class _Score(GaussObsL0Pen):
    def __init__(self, data: np.ndarray, allowed: np.ndarray) -> None:
        super().__init__(data)
        self._allowed = allowed

    def _compute_local_score(self, x: int, pa: Iterable[int]) -> float:
        forbidden = np.count_nonzero(~self._allowed[list(pa), x])
        return -_FORBIDDEN_COST * forbidden if forbidden else super()._compute_local_score(x, pa)


def _complete(graph: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The graphs that are equivalent to `graph` and obey the prior.

    An edge that the data leaves undirected keeps its one allowed direction, and so does an edge
    whose reversal would then close a cycle or make a collider that the data does not have.
    """
    equivalent = utils.pdag_to_cpdag(graph)
    complete = equivalent * allowed
    if (complete == equivalent).all():
        return complete
    colliders = utils.vstructures(complete)
    for i, j in np.argwhere(complete * complete.T):
        trial = complete.copy()
        trial[j, i] = 0
        if complete[i, j] and complete[j, i] and not _has_extension(trial, colliders):
            complete[i, j] = 0
    return complete


def _has_extension(graph: np.ndarray, colliders: set[tuple[int, int, int]]) -> bool:
    try:
        return utils.vstructures(utils.pdag_to_dag(graph)) == colliders
    except ValueError:
        return False
