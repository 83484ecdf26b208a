"""What all regions share: the spread of anatomy, and the size of the head."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import networkx as nx
import numpy as np

from scar_datasets.errors import ScarError
from scar_datasets.fitting.covariates import covariate_equation
from scar_datasets.fitting.formulas import bounded_normal, evaluate, number, total
from scar_datasets.fitting.observations import SIZE, Observations
from scar_datasets.fitting.regression import regress
from scar_datasets.simulate.recipe import MAX_SPREAD

ALIKE = 0.05
"""SDs that differ by less than this share count as equal, so the equation stays plain."""
NOISE_REACH = 2.5
MIN_REGIONS = 8
"""With fewer regions, a table does not show that whole heads are larger, or vary more."""
MIN_RESIZE = 0.03


@dataclass(frozen=True)
class Head:
    """The part of the volumes that needs no equation of their own."""

    spread: float
    size: str
    """The equation of `anatomy.size`, or nothing if the recipe needs none."""
    known_size: str
    """As much of that as follows from the table's columns: a formula without draws."""


def fit_head(seen: Observations) -> Head:
    """Find the spread at which anatomy supplies the variation that the graph leaves unexplained."""
    if SIZE in seen.graph and not seen.size_is_measured:
        return Head(_spread(seen, SIZE), covariate_equation(seen, SIZE), SIZE)
    if SIZE not in seen.graph:
        spread = _spread(seen, "1")
        ratio = _level(seen, spread)
        size = number(ratio, 0.005) if abs(np.log(ratio)) > _least_resize(seen, spread) else ""
        return Head(spread, size, size or "1")

    logs = np.log(seen.values[SIZE])
    fit = regress(seen, SIZE, logs)
    terms = fit.text(0.002)
    shape = f"exp({terms})" if terms else "1"
    spread = _spread(seen, shape)
    relative = evaluate(shape, seen.values, seen.levels)
    level = number(_level(seen, spread) / np.nanmean(relative), 0.003)
    variance = fit.unbiased(np.var(logs[fit.rows] - fit.fitted()))
    supplied = (spread * seen.baselines.head_sd()) ** 2
    noise = ""
    if variance > supplied * (1 + ALIKE) ** 2 + 1e-6:
        noise = bounded_normal(np.sqrt(variance - supplied), NOISE_REACH)
    size = f"{level} * exp({total([terms, noise])})" if terms or noise else level
    low, high = seen.names.settings[SIZE][1:]
    margin = 1.1 * np.exp(NOISE_REACH * np.sqrt(max(variance - supplied, 0)))
    least, most = float(level) * np.nanmin(relative), float(level) * np.nanmax(relative)
    if least / margin < low or most * margin > high:
        size = f"clip({size}, {low:g}, {high:g})"
    return Head(spread, size, f"{level} * {shape}")


def _spread(seen: Observations, size: str) -> float:
    """The median, over the table's volumes, of their unexplained SD over anatomy's own."""
    sizes, ratios = evaluate(size, seen.values, seen.levels), []
    regions = [name for name in seen.volumes if name in seen.graph]
    after_anatomy = set(regions).union(*(nx.descendants(seen.graph, name) for name in regions))

    @cache
    def causes(name: str) -> list[str]:
        """Its parents, with those that anatomy affects replaced by their own causes."""
        found = (causes(p) if p in after_anatomy else [p] for p in seen.parents(name))
        return [*dict.fromkeys(cause for own in found for cause in own if cause != SIZE)]

    for name in seen.volumes:
        logs = np.log(seen.values[name] / sizes)
        with suppress(ScarError):  # A region in the graph gets this error from its own equation.
            fit = regress(seen, name, logs, parents=causes(name))
            sd = np.sqrt(fit.unbiased(np.var(logs[fit.rows] - fit.fitted())))
            ratios.append(sd / np.log(seen.baselines.estimate(name, 1)).std())
    if len(ratios) < MIN_REGIONS:  # Any of so few may have noise of its own.
        return round(float(min([1, *ratios])), 2)
    return round(min(float(np.median(ratios)), MAX_SPREAD), 2)


def _level(seen: Observations, spread: float) -> float:
    """How much larger the table's heads are than the atlas's, by the median over its regions."""
    regions = [name for name in seen.baselines.regions if name in seen.columns]
    if len(regions) < MIN_REGIONS:
        return 1
    ratios = [
        np.nanmean(seen.values[r]) / seen.baselines.estimate(r, spread).mean() for r in regions
    ]
    return float(np.clip(np.nanmedian(ratios), *seen.names.settings[SIZE][1:]))


def _least_resize(seen: Observations, spread: float) -> float:
    """A smaller difference in log size is slight, or may be chance."""
    return max(MIN_RESIZE, 2 * spread * seen.baselines.head_sd() / np.sqrt(seen.people))
