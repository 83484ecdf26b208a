"""The parts of the `ges` package that we use. All but `fit` are outside its documented interface.

No other file imports `ges`, and `tests/models/test_library_internals.py` checks each part. A graph
is a `[cause, effect]` matrix in which an undirected edge is set both ways.
"""

from collections.abc import Callable, Sequence
from typing import Any

import ges
import numpy as np
from ges.scores.gauss_obs_l0_pen import GaussObsL0Pen


def bic_score(data: np.ndarray) -> Any:
    """An object whose `local_score(node, parents)` is that node's share of the BIC."""
    return GaussObsL0Pen(data)


def insert(graph: np.ndarray, cause: int, effect: int, turned: Sequence[int]) -> np.ndarray:
    """Add `cause -> effect`, and point the undirected edges from `turned` at `effect`."""
    return ges.main.insert(cause, effect, turned, graph)


def backward(
    score: Any, graph: np.ndarray, complete: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Delete edges while that gains, calling `complete` after each step."""
    return ges.fit(score, complete, graph, phases=["backward"])[0]


def equivalence_class(graph: np.ndarray) -> np.ndarray:
    """The CPDAG: only the edges on which all Markov equivalent graphs agree stay directed."""
    return ges.utils.pdag_to_cpdag(graph)


def any_dag(graph: np.ndarray) -> np.ndarray:
    """Direct every edge without a cycle or a new collider. Raises `ValueError` if none can."""
    return ges.utils.pdag_to_dag(graph)


def colliders(graph: np.ndarray) -> set[tuple[int, int, int]]:
    """Each `(a, c, b)` with `a -> c <- b` and no edge between `a` and `b`."""
    return ges.utils.vstructures(graph)
