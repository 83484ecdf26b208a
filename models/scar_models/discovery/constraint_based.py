"""PC (Spirtes et al. 2000), from causal-learn."""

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
        background_knowledge=_prior(allowed),
        show_progress=False,
        node_names=names,
        max_k=MAX_CONDITIONS,
    )

    # `marks[i, j]` is the end at `i`: -1 for a tail, 1 for an arrow. PC leaves an arrow at both
    # ends where its tests disagree, which is as undecided as two tails.
    marks = found.G.graph
    return ((marks == -1) | ((marks == 1) & (marks.T == 1))) * 1.0


def _prior(allowed: np.ndarray) -> BackgroundKnowledge:
    """Answer from `allowed`, by replacing a method that causal-learn calls for every edge.

    Its own method scans all rules each time, which is slow, and it refuses a subclass.
    """
    prior = BackgroundKnowledge()
    prior.is_forbidden = lambda cause, effect: (
        not allowed[int(cause.get_name()), int(effect.get_name())]
    )
    return prior
