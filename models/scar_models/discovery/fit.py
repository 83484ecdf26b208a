"""One interface to every method."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scar_datasets import ScarError
from scar_datasets.anatomy import REGIONS
from scar_datasets.inputs import index_of, one_of, read_graph, whole
from scar_datasets.simulate import run_all
from scar_models.discovery.constraint_based import pc
from scar_models.discovery.continuous import dagma, notears
from scar_models.discovery.regression_based import lingam, sort_and_regress
from scar_models.discovery.score_based import ges

THRESHOLD = 0.5
BOOTSTRAPS = 100
OwnMethod = Callable[[pd.DataFrame], Any]
"""Takes the table, and returns a graph in any form that `read_graph` takes."""


class Method(NamedTuple):
    fit: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """From `[n, d]` data and the `[d, d]` allowed edges to `[d, d]` weights."""
    bootstrapped: bool = False
    """It finds edges without weights and ignores units, so an edge's weight is its frequency."""


METHODS = {
    "pc": Method(pc, bootstrapped=True),
    "ges": Method(ges, bootstrapped=True),
    "lingam": Method(lingam),
    "notears": Method(notears),
    "dagma": Method(dagma),
    "sort_and_regress": Method(sort_and_regress),
    "empty": Method(lambda data, allowed: np.zeros(allowed.shape)),
}


def discover(
    table: pd.DataFrame,
    method: str | OwnMethod,
    *,
    forbidden: Iterable[tuple[str, str]] = (),
    standardise: bool = True,
    bootstraps: int = BOOTSTRAPS,
    seed: int = 0,
    workers: int | None = 1,
) -> pd.DataFrame:
    """Estimate the `[cause, effect]` weights among a table's columns, other than `id`.

    An edge is usually taken to exist where its weight's magnitude is above `THRESHOLD`. A constant
    column has no edges.

    Args:
        method: A name in `METHODS`, or your own function. Edges of yours that are forbidden are
            dropped.
        forbidden: `(cause, effect)` pairs that are known not to be edges.
        bootstraps: Resamples for PC and GES; 0 fits them once.
    """
    table = table.drop(columns="id", errors="ignore")
    data, names = _checked(table), list(table.columns)
    allowed = allowed_edges(names, forbidden)
    if standardise:
        data = (data - data.mean(axis=0)) / np.where(np.ptp(data, axis=0) > 0, data.std(axis=0), 1)
    if callable(method):
        return as_matrix(method(pd.DataFrame(data, columns=names)), names) * allowed
    method = one_of("method", method, METHODS)
    fit = partial(_fit, method, data, allowed)
    if METHODS[method].bootstrapped and whole("bootstraps", bootstraps, 0, 10**5):
        weights = sum(run_all(fit, [(seed, n) for n in range(bootstraps)], workers)) / bootstraps
    else:
        weights = fit(None)
    return pd.DataFrame(weights, names, names)


def allowed_edges(names: list[str], forbidden: Iterable[tuple[str, str]]) -> np.ndarray:
    """The `[cause, effect]` mask of the edges that a prior leaves."""
    allowed = ~np.eye(len(names), dtype=bool)
    for pair in forbidden:
        allowed[tuple(index_of("column", name, names) for name in pair)] = False
    return allowed


def as_matrix(graph: Any, names: list[str]) -> pd.DataFrame:
    """The `[cause, effect]` weights of a graph in any form that `read_graph` takes."""
    return read_graph(graph, names, REGIONS.find, in_order=True).weights()


def _fit(
    method: str, data: np.ndarray, allowed: np.ndarray, resample: tuple[int, int] | None
) -> np.ndarray:
    if resample:
        data = data[np.random.default_rng(resample).integers(len(data), size=len(data))]
    varied = np.flatnonzero(np.ptp(data, axis=0) > 0)
    weights, among = np.zeros(allowed.shape), np.ix_(varied, varied)
    if allowed[among].any():
        try:
            weights[among] = METHODS[method].fit(data[:, varied], allowed[among])
        except ValueError as error:
            raise ScarError(
                f"{method} failed; does one column follow from others? {error}"
            ) from error
    if weights[~allowed].any():
        raise RuntimeError(f"{method} returned an edge that the prior forbids.")
    return weights


def _checked(table: pd.DataFrame) -> np.ndarray:
    for name, column in table.items():
        numeric = pd.api.types.is_numeric_dtype(column)
        if not (numeric and np.isfinite(column.to_numpy(float)).all()):
            raise ScarError(f"The column {name!r} has cells that are missing or are not numbers.")
    if len(table) < 10 or table.shape[1] < 2 or not table.columns.is_unique:
        raise ScarError("Discovery needs at least 10 rows, and 2 columns with different names.")
    return table.to_numpy(float)
