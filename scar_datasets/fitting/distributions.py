"""A bounded draw for a continuous variable that has no causes."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import truncnorm

from scar_datasets.causal.equations import Formula
from scar_datasets.fitting.formulas import MIN_GROUP, number, ranks

QUANTILES = 200
COST = 0.05
"""What each character of a formula must gain, in standard errors of the mean."""


def best_draw(values: np.ndarray, limits: tuple[float, float], also: str = "") -> str:
    """The formula whose quantiles are nearest to the values', allowing for its length.

    Args:
        limits: The formula must stay within these.
        also: One more formula to consider.
    """
    real, sd = np.quantile(values, ranks(QUANTILES)), values.std()

    def error(text: str) -> float:
        made = _quantiles(text)
        distance = np.abs(made - real).mean() + abs(made.std() - real.std())
        return distance / sd + COST * len(text) / np.sqrt(min(len(values), 1000))

    candidates = [*_single(values, limits), *_two_part(values, limits), *filter(None, [also])]
    return min(candidates, key=error)


def outer_bounds(values: np.ndarray, limits: tuple[float, float]) -> tuple[float, float]:
    """Round numbers just outside the values, so that they give away nobody's own."""
    power = 10 ** np.floor(np.log10(np.ptp(values) / 6))
    step = max(unit * power for unit in (1, 2, 5) if unit * power <= np.ptp(values) / 6)
    low, high = np.floor(values.min() / step) * step, np.ceil(values.max() / step) * step
    return max(float(f"{low:.12g}"), limits[0]), min(float(f"{high:.12g}"), limits[1])


def _single(values: np.ndarray, limits: tuple[float, float]) -> Iterator[str]:
    low, high = outer_bounds(values, limits)
    half, tolerance = np.sqrt(3) * values.std(), 0.03 * values.std()
    ends = np.clip([values.mean() - half, values.mean() + half], low, high)
    ends = np.clip([float(number(end, tolerance)) for end in ends], low, high)
    yield f"uniform({number(ends[0])}, {number(ends[1])})"
    yield f"uniform({number(low)}, {number(high)})"
    yield _truncated(values, low, high)
    if values.min() > 0:
        logs = np.log(values)
        log_limits = [np.log(limit) if limit > 0 else -np.inf for limit in limits]
        inside = np.ceil(100 * log_limits[0]) / 100, np.floor(100 * log_limits[1]) / 100
        yield f"exp({_truncated(logs, *outer_bounds(logs, inside))})"


def _truncated(values: np.ndarray, low: float, high: float) -> str:
    """The normal that has the values' mean and SD once it is cut to `low..high`."""
    mean, sd = values.mean(), values.std(ddof=1)
    ends, u = (np.array([low, high]) - mean) / sd, ranks(4 * QUANTILES)

    def misfit(guess: np.ndarray) -> list[float]:
        made = guess[0] + guess[1] * truncnorm.ppf(u, *(ends - guess[0]) / guess[1])
        return [made.mean(), made.std() - 1]

    centre, scale = least_squares(misfit, [0, 1], bounds=([-10, 0.5], [10, 5]), xtol=1e-3).x
    tolerance = 0.02 * sd * scale
    shape = number(mean + sd * centre, tolerance), number(sd * scale, tolerance)
    return f"truncnormal({shape[0]}, {shape[1]}, {number(low)}, {number(high)})"


def _two_part(values: np.ndarray, limits: tuple[float, float]) -> Iterator[str]:
    """For a cohort of two groups, such as the young and the old: split where they differ most."""
    ordered = np.sort(values)
    below = np.arange(1, len(values))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * (len(values) - below))
    lower, upper = np.split(ordered, [between.argmax() + 1])
    if min(len(np.unique(part)) for part in (lower, upper)) >= 2 * MIN_GROUP:
        chance = number(len(upper) / len(values), 0.005)
        for first, second in product(_single(upper, limits), _single(lower, limits)):
            yield f"{first} if bernoulli({chance}) else {second}"


def _quantiles(text: str) -> np.ndarray:
    u = np.random.default_rng(0).permuted(np.tile(ranks(10 * QUANTILES), (3, 1)), axis=1).T
    return np.quantile(Formula(text).column({}, lambda n: u[:, :n], len(u)), ranks(QUANTILES))
