"""The distributions of the recipe language, each as its inverse CDF.

A draw turns a fixed uniform number `u` into a value. So a subject keeps its rank in a distribution
when an intervention changes that distribution's parameters.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate

from scipy.special import bdtr, log_ndtr, ndtri, ndtri_exp, pdtr

MAX_COUNT = 10**9


def normal(u: float, mean: float = 0, sd: float = 1) -> float:
    if sd < 0:
        raise ValueError(f"sd must not be negative, but is {sd:g}")
    return mean + sd * float(ndtri(u))


def truncnormal(u: float, mean: float, sd: float, low: float, high: float) -> float:
    """A normal cut to `low..high`, in logs so that a range far in a tail stays exact."""
    if sd <= 0 or low >= high:
        raise ValueError(f"needs sd > 0 and low < high, not {sd:g}, {low:g}, {high:g}")
    if low + high > 2 * mean:
        return -_lower_truncnormal(1 - u, -mean, sd, -high, -low)
    return _lower_truncnormal(u, mean, sd, low, high)


def lognormal(u: float, mean: float = 0, sd: float = 1) -> float:
    """`mean` and `sd` are those of the logarithm."""
    return math.exp(normal(u, mean, sd))


def uniform(u: float, low: float = 0, high: float = 1) -> float:
    if low > high:
        raise ValueError(f"low must not be above high, but they are {low:g} and {high:g}")
    return low + (high - low) * u


def laplace(u: float, mean: float = 0, scale: float = 1) -> float:
    if scale < 0:
        raise ValueError(f"scale must not be negative, but is {scale:g}")
    return mean + scale * (math.log(2 * u) if u < 0.5 else -math.log(2 - 2 * u))


def exponential(u: float, scale: float = 1) -> float:
    """`scale` is the mean."""
    if scale < 0:
        raise ValueError(f"scale must not be negative, but is {scale:g}")
    return -scale * math.log1p(-u)


def bernoulli(u: float, p: float = 0.5) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p must lie between 0 and 1, but is {p:g}")
    return float(u > 1 - p)


def categorical(u: float, first: float, second: float, *more: float) -> float:
    """0, 1, 2, ... with the given chances."""
    chances = [first, second, *more]
    total = sum(chances)
    if min(chances) < 0 or abs(total - 1) > 0.011:
        raise ValueError(f"chances must not be negative and must sum to 1, but are {chances}")
    return float(sum(u * total >= edge for edge in accumulate(chances[:-1])))


def binomial(u: float, n: float, p: float = 0.5) -> float:
    """The successes in `n` trials."""
    if not 0 <= n <= MAX_COUNT or n % 1 or not 0 <= p <= 1:
        raise ValueError(f"needs a whole n up to {MAX_COUNT} and p in 0 to 1, not {n:g}, {p:g}")
    return float(bisect_left(range(int(n)), u, key=lambda k: bdtr(k, int(n), p)))


def poisson(u: float, rate: float) -> float:
    if not 0 <= rate <= MAX_COUNT:
        raise ValueError(f"the rate must lie between 0 and {MAX_COUNT}, but is {rate:g}")
    beyond_any_draw = int(rate + 10 * math.sqrt(rate)) + 40
    return float(bisect_left(range(beyond_any_draw), u, key=lambda k: pdtr(k, rate)))


def _lower_truncnormal(u: float, mean: float, sd: float, low: float, high: float) -> float:
    below, above = log_ndtr((low - mean) / sd), log_ndtr((high - mean) / sd)
    z = ndtri_exp(above + math.log(u + (1 - u) * math.exp(below - above)))
    return min(max(mean + sd * float(z), low), high)


DRAWS: dict[str, Callable[..., float]] = {
    draw.__name__: draw
    for draw in (
        normal,
        truncnormal,
        lognormal,
        uniform,
        laplace,
        exponential,
        bernoulli,
        categorical,
        binomial,
        poisson,
    )
}
