"""Find a recipe's failing subjects when it is loaded, not an hour into training.

The equations are solved for up to `PROBES` subjects, with a linear estimate of their baselines.
The few that ask the most of volume control are then planned in full. For a larger cohort, the
probes' noise is stretched until its extremes are those that a cohort of that size will meet.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from scar_datasets.errors import RecipeError, UnreachableError
from scar_datasets.population import Population

PROBES = 1000
HARDEST = 8
SAFE_STRAIN = 0.1
"""A boundary that moves less than this share of its band's width always gets there."""


def screen(population: Population, size: int) -> None:
    """Raise if one of the first `size` subjects is likely to fail."""
    stretch = float(ndtri(0.5 / size) / ndtri(0.5 / PROBES)) if size > PROBES else 1
    try:
        _screen(population, min(size, PROBES), stretch)
    except (RecipeError, UnreachableError) as error:
        if stretch == 1:
            raise
        _screen(population, PROBES, 1)
        raise type(error)(
            f"Among {size} subjects, some are likely to fail as this trial with rare noise did; "
            f"bound the noise, as with truncnormal or clip. {error.__cause__ or error}"
        ) from None


def _screen(population: Population, count: int, stretch: float) -> None:
    recipe, atlas = population.recipe, population.recipe.atlas

    def noise(subject: int) -> Callable[[str, int], Sequence[float]]:
        own = population.noise(subject)
        if stretch == 1:
            return own
        return lambda name, n: ndtr(np.clip(stretch * ndtri(own(name, n)), -8, 8)).tolist()

    weights = np.array([[1, *population.scores(subject)] for subject in range(count)])
    estimates = np.exp(np.einsum("sk,kr->sr", weights, atlas.log_volumes)).tolist()
    factors = {region: np.ones(count) for region in recipe.controlled}
    for subject, estimate in enumerate(estimates):
        baseline = dict(zip(atlas.regions, estimate, strict=True))
        try:
            values = recipe.model.solve(baseline, noise(subject))
        except RecipeError:
            population.plan(subject, noise(subject))
            continue
        if recipe.has_callables and subject < 20:
            _check_repeatable(values, recipe.model.solve(baseline, noise(subject)), recipe.model.order)
        for region, factor in factors.items():
            factor[subject] = values[region] / baseline[region]
    if factors:
        strain = population.control.strain(factors)
        extremes = [(abs(row[i]), int(i)) for row in strain for i in (row.argmin(), row.argmax())]
        hardest = dict.fromkeys(i for amount, i in sorted(extremes, reverse=True) if amount > SAFE_STRAIN)
        for subject in list(hardest)[:HARDEST]:
            population.plan(subject, noise(subject))


def _check_repeatable(first: dict[str, float], second: dict[str, float], order: list[str]) -> None:
    for name in order:
        if first[name] != second[name]:
            raise RecipeError(
                f"Variable {name!r} gave two values for one subject, so its counterfactuals would "
                "be wrong. A callable must take its noise from a parameter `rng`."
            )
