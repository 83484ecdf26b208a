"""Methods that find an order and then regress: DirectLiNGAM, and the sort-and-regress baseline.

This is the one file that uses lingam, whose `predict_adaptive_lasso` is a helper of its own.
"""

import sys
from collections.abc import Sequence

import networkx as nx
import numpy as np

if sys.version_info < (3, 13):
    from lingam import DirectLiNGAM
    from lingam.utils import predict_adaptive_lasso
else:  # lingam pins a scipy that has no wheel here; causal-learn carries the same code.
    from causallearn.search.FCMBased.lingam import DirectLiNGAM
    from causallearn.search.FCMBased.lingam.utils import predict_adaptive_lasso


def lingam(data: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """DirectLiNGAM (Shimizu et al. 2011).

    Its prior is `[effect, cause]` and speaks of paths, not edges. So it gets the paths that no
    allowed edges can form, and the weights are then fitted on the allowed edges alone.
    """
    closure = nx.transitive_closure(nx.DiGraph(allowed), reflexive=True)
    paths = nx.to_numpy_array(closure, weight=None) > 0
    prior = np.where(paths.T, -1, 0) if (paths != paths.T).any() else None
    return _regress(data, allowed, DirectLiNGAM(prior_knowledge=prior).fit(data).causal_order_)


def sort_and_regress(data: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Take the order of rising variance as causal (Reisach et al. 2021). Ties fall at random."""
    shuffled = np.random.default_rng(0).permutation(len(allowed))
    variances = np.log(data.var(axis=0)).round(6)
    return _regress(data, allowed, sorted(shuffled.tolist(), key=variances.__getitem__))


def _regress(data: np.ndarray, allowed: np.ndarray, order: Sequence[int]) -> np.ndarray:
    weights = np.zeros(allowed.shape)
    for place, effect in enumerate(order):
        if causes := [cause for cause in order[:place] if allowed[cause, effect]]:
            weights[causes, effect] = predict_adaptive_lasso(data, causes, effect)
    return weights
