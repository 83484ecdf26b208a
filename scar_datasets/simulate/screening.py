"""Find a recipe's failing subjects when it is loaded, not an hour into training.

The equations are solved for up to `PROBES` subjects, with a linear estimate of their baselines.
The few that ask the most of volume control are then planned in full. For a larger cohort, the
probes' noise is stretched until its extremes are those that a cohort of that size will meet.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from scar_datasets.causal.equations import Values
from scar_datasets.causal.model import Streams
from scar_datasets.causal.settings import POSITION
from scar_datasets.errors import RecipeError, UnreachableError
from scar_datasets.simulate.population import HEADROOM, Population, head_stretch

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

    def noise(subject: int) -> Streams:
        own = population.noise(subject)
        if stretch == 1:
            return own
        return lambda name, n: ndtr(np.clip(stretch * ndtri(own(name, n)), -8, 8)).tolist()

    scores = np.array([population.scores(subject) for subject in range(count)])
    rows, factors = {}, np.ones((count, len(recipe.controlled)))
    for subject, estimate in enumerate(atlas.estimate_volumes(scores).tolist()):
        baseline = partial(_baseline, dict(zip(atlas.regions, estimate, strict=True)))
        solve = partial(recipe.model.solve, baseline, noise(subject))
        try:
            rows[subject] = values = solve()
        except RecipeError:
            population.plan(subject, noise(subject))
            continue
        if recipe.has_callables and subject < 20:
            _check_repeatable(values, solve(), recipe.model.order)
        factors[subject] = [values[name] / baseline(name, values) for name in recipe.controlled]

    risky = _hardest_volumes(population, factors.T) + _largest_heads(population, scores, rows)
    if POSITION[0] in recipe.model and rows:
        risky += [end(rows, key=lambda s: rows[s][name]) for name in POSITION for end in (min, max)]
    for subject in dict.fromkeys(risky):
        population.plan(subject, noise(subject))


def _baseline(estimate: Values, region: str, values: Values) -> float:
    return estimate[region] * values.get("anatomy.size", 1)


def _hardest_volumes(population: Population, factors: np.ndarray) -> list[int]:
    if not len(factors):
        return []
    by_region = dict(zip(population.recipe.controlled, factors, strict=True))
    strain = population.control.strain(by_region)
    extremes = [(abs(row[i]), int(i)) for row in strain for i in (row.argmin(), row.argmax())]
    hardest = [i for amount, i in sorted(extremes, reverse=True) if amount > SAFE_STRAIN]
    return list(dict.fromkeys(hardest))[:HARDEST]


def _largest_heads(
    population: Population, scores: np.ndarray, rows: Mapping[int, Values]
) -> list[int]:
    """The few subjects that are longest along each axis, of those that may leave the image."""
    recipe = population.recipe
    stretches = {s: head_stretch(values) for s, values in rows.items()}
    lengths = {
        s: stretch * np.exp(scores[s] @ recipe.atlas.log_scales[1:])
        for s, stretch in stretches.items()
        if recipe.field_of_view or stretch.max() > HEADROOM
    }
    return [s for axis in range(3) for s in sorted(lengths, key=lambda s: -lengths[s][axis])[:4]]


def _check_repeatable(first: dict[str, float], second: dict[str, float], order: list[str]) -> None:
    for name in order:
        if first[name] != second[name]:
            raise RecipeError(
                f"Variable {name!r} gave two values for one subject, so its counterfactuals would "
                "be wrong. A callable must take its noise from a parameter `rng`."
            )
