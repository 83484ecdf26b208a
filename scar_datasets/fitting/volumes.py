"""The equation of a region: its baseline times a factor that volume control can reach.

In logs, the factor is a regression on the parents. What that leaves unexplained must come from the
baseline and from noise together. If the baseline varies too little, noise makes up the rest. If it
varies too much, the factor gets a negative power of the baseline, which draws it towards the mean.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.stats import variation

from scar_datasets.fitting.formulas import bounded_normal, evaluate, number, total
from scar_datasets.fitting.head import ALIKE, NOISE_REACH, Head
from scar_datasets.fitting.mock import MockCohort
from scar_datasets.fitting.observations import SIZE, Observations
from scar_datasets.fitting.regression import least_squares, regress

Limits = tuple[float, float]
_REACH = {
    "ventricle": (0.4, 4),
    "deep_grey": (0.6, 1.4),
    "cortex": (0.75, 1.15),
    "white_matter": (0.8, 1.2),
    "csf": (0.6, 1.6),
    "other": (0.7, 1.3),
}
"""By tissue, the factors of the baseline with which a fit starts. Screening may narrow them."""
MAX_CLIPPED = 0.2
"""If more subjects would be at a limit, their causes would not show, so the mean gives way."""
MAX_NOISE = 0.15
"""The noise's largest SD, as a share of the log of the highest factor over the lowest."""
MAX_POWER = 2


@dataclass(frozen=True)
class VolumeEquation:
    """A region's equation, and how far its limits keep it from the table."""

    text: str
    clipped: float
    """The share of subjects whose factor is at a limit."""
    shortfall: float
    """The mean that it gives, over the table's."""


def reach_of(seen: Observations, name: str) -> Limits:
    """The factors that every region in a structure can usually reach."""
    table = seen.names.regions.table
    lows, highs = zip(
        *(_REACH[table[r].tissue] for r in seen.baselines.regions_of(name)), strict=True
    )
    return max(lows), min(highs)


def volume_equation(
    seen: Observations, name: str, head: Head, mock: MockCohort, limits: Limits
) -> VolumeEquation:
    """Fit a region, given a mock cohort that has its parents."""
    real = seen.values[name] / evaluate(head.known_size, seen.values, seen.levels)
    fit = regress(seen, name, np.log(real))
    real, expected = real[fit.rows], np.exp(fit.fitted())
    smearing = real.mean() / expected.mean()
    # The variance of a log-normal residual that gives the table's SD in ml.
    residuals = np.mean((real - smearing * expected) ** 2) / np.mean((smearing * expected) ** 2)
    variance = np.log1p(fit.unbiased(residuals))

    # A parent that is a volume, or follows one, shares anatomy with this region's baseline. That
    # alone gives part of the table's slope, and the equation must add only the rest.
    design, known_size = fit.design(mock), evaluate(head.known_size, mock, seen.levels)
    natural, size_noise = mock.natural(name), np.log(mock[SIZE] / known_size)
    shared, supplied = _explained(design, np.log(natural))
    by_size, from_size = _explained(design, size_noise)
    power, sd = _power_and_noise(max(variance - from_size, variance / 10), supplied, limits)
    slopes = fit.coefficients - power * shared - by_size

    terms = replace(fit, coefficients=slopes).text(max(0.01 * np.log(real).std(), 1e-4))
    noise = bounded_normal(sd, NOISE_REACH) if sd else ""
    parts = [f"exp({total([terms, noise])})"] if terms or noise else []
    if power != 1:
        own = f"baseline / {SIZE}" if head.size else "baseline"
        centre = number(np.median(natural), 0.05 * np.median(natural))
        own += f" / {centre}" * (centre != "1")
        own = f"({own})" if "/" in own else own
        parts.append(f"{own} ** {number(round(power - 1, 2))}")

    shape, baseline = mock.solve(name, " * ".join(parts) or "1"), natural * mock[SIZE]
    mean = smearing * np.mean(known_size * np.exp(design @ fit.coefficients))
    level = float(number(found := _level(shape, baseline, mean, limits), 0.003 * found))
    factor, factors = " * ".join([number(level)] * (level != 1) + parts), level * shape
    # A large cohort has subjects with all causes, noise and anatomy at their extremes at once.
    margin = np.exp(
        1.2 * np.log(shape).std() * bool(power != 1 or sd) + 0.1 * np.ptp(np.log(shape))
    )
    if factors.min() / margin < limits[0] or factors.max() * margin > limits[1]:
        factor = (
            f"clip({factor or 1}, {number(limits[0])}, {number(limits[1])})" if parts else factor
        )
    return VolumeEquation(
        f"baseline * {factor}" if factor else "baseline",
        clipped=float(np.mean((factors < limits[0]) | (factors > limits[1]))) if parts else 0,
        shortfall=float(np.mean(baseline * np.clip(factors, *limits)) / mean),
    )


def _explained(design: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients of a regression, and the log-normal variance of what it leaves."""
    coefficients, _ = least_squares(design, logs)
    return coefficients, float(np.log1p(variation(np.exp(logs - design @ coefficients)) ** 2))


def _power_and_noise(wanted: float, supplied: float, limits: Limits) -> tuple[float, float]:
    """The power of the baseline and the SD of noise that turn one variance into another."""
    if abs(np.sqrt(wanted) - np.sqrt(supplied)) <= ALIKE * np.sqrt(wanted) + 5e-4:
        return 1, 0
    # For the same variance, a power above 1 moves a region less far than noise does.
    sd = min(np.sqrt(max(wanted - supplied, 0)), MAX_NOISE * np.log(limits[1] / limits[0]))
    power = np.sqrt((wanted - sd**2) / supplied) if supplied > 1e-8 else 1
    return round(min(power, MAX_POWER), 2), sd


def _level(shape: np.ndarray, baseline: np.ndarray, mean: float, limits: Limits) -> float:
    """The constant that gives the clipped volumes their mean, or as near as `MAX_CLIPPED` lets."""
    ends = np.array(limits) / np.quantile(shape, [MAX_CLIPPED, 1 - MAX_CLIPPED])
    low, high = np.sort(ends)

    def excess(level: float) -> float:
        return float(np.mean(baseline * np.clip(level * shape, *limits)) - mean)

    if excess(low) >= 0 or excess(high) <= 0:
        return float(low if excess(low) >= 0 else high)
    return float(brentq(excess, low, high))
