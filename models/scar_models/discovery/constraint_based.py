"""PC (Spirtes et al. 2000), from causal-learn."""

from typing import Any

import numpy as np
from causallearn.search.ConstraintBased.PC import pc as run_pc
from causallearn.utils.PCUtils.BackgroundKnowledge import BackgroundKnowledge

ALPHA = 0.05
MAX_CONDITIONS = 3
"""Without a limit, a variable with twenty neighbours needs millions of tests."""


def pc(data: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Fisher's z tests. An edge that stays undirected is set both ways."""
    names = [str(column) for column in range(len(allowed))]
    found = run_pc(
        data,
        ALPHA,
        background_knowledge=_Prior(allowed),
        show_progress=False,
        node_names=names,
        max_k=MAX_CONDITIONS,
    )
    marks = found.G.graph
    return ((marks == -1) | ((marks == 1) & (marks.T == 1))) * 1.0


class _Prior(BackgroundKnowledge):
    """Looks an edge up at once, where the base class scans its list of rules."""

    def __init__(self, allowed: np.ndarray) -> None:
        super().__init__()
        self._allowed = allowed

    def is_forbidden(self, node1: Any, node2: Any) -> bool:
        return not self._allowed[int(node1.get_name()), int(node2.get_name())]

    def is_required(self, node1: Any, node2: Any) -> bool:
        return False
