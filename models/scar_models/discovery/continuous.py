"""Methods that optimise a weighted graph: NOTEARS and DAGMA."""

import contextlib
import io
from functools import partial

import numpy as np
from dagma.linear import DagmaLinear
from scipy import linalg, optimize

NOTEARS_L1, DAGMA_L1 = 0.1, 0.03
"""Each method's own default."""


def dagma(data: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """DAGMA (Bello et al. 2022). It ignores excluded edges unless they are tuples in a tuple."""
    excluded = tuple(map(tuple, np.argwhere(~allowed).tolist()))
    with contextlib.redirect_stderr(io.StringIO()):
        weights = DagmaLinear("l2").fit(
            data.copy(), DAGMA_L1, w_threshold=0, s=[1, 0.9, 0.8, 0.7, 0.6], exclude_edges=excluded
        )

    # When its line search backs off, it leaves a trace of one step on the excluded edges.
    return np.where(~allowed & (np.abs(weights) < 1e-3), 0, weights)


def notears(data: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """NOTEARS (Zheng et al. 2018): least squares with L1, subject to `tr exp(W * W) = d`.

    The augmented Lagrangian is minimised by L-BFGS-B over the positive and negative parts of the
    allowed weights.
    """
    covariance, identity = np.cov(data, rowvar=False, ddof=0), np.eye(len(allowed))

    def matrix(parts: np.ndarray) -> np.ndarray:
        weights = np.zeros(allowed.shape)
        weights[allowed] = np.subtract(*parts.reshape(2, -1))
        return weights

    def cyclicity(weights: np.ndarray) -> tuple[float, np.ndarray]:
        walks = linalg.expm(weights * weights)
        return np.trace(walks) - len(walks), 2 * walks.T * weights

    def lagrangian(
        parts: np.ndarray, penalty: float, multiplier: float
    ) -> tuple[float, np.ndarray]:
        weights = matrix(parts)
        (h, slope), rest = cyclicity(weights), identity - weights
        misfit = np.trace(rest.T @ covariance @ rest) / 2
        value = misfit + (penalty / 2 * h + multiplier) * h + NOTEARS_L1 * parts.sum()
        gradient = ((penalty * h + multiplier) * slope - covariance @ rest)[allowed]
        return value, np.concatenate([gradient, -gradient]) + NOTEARS_L1

    positive = optimize.Bounds(0, np.inf)
    minimise = partial(optimize.minimize, lagrangian, method="L-BFGS-B", jac=True, bounds=positive)
    parts, penalty, multiplier, last = np.zeros(2 * allowed.sum()), 1.0, 0.0, np.inf
    while last > 1e-8 and penalty < 1e16:
        with np.errstate(over="ignore", invalid="ignore"):
            trial = minimise(parts, (penalty, multiplier)).x
        if (h := cyclicity(matrix(trial))[0]) <= last / 4:
            parts, multiplier, last = trial, multiplier + penalty * h, h
        else:
            penalty *= 10
    return matrix(parts)
