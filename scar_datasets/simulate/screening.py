"""Find a recipe's failing subjects when it is loaded, not an hour into training.

The equations are solved for up to `PROBES` subjects, with a linear estimate of their baselines.
Each effect says which of them are hard for it. The hardest in each way, and in each pair of ways,
are then made in full. A larger cohort is probed twice more with the rare noise that it will meet:
once with all noise stretched, and once with a few draws at a time at their extremes.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import combinations
from math import prod

import numpy as np
from scipy.special import ndtr, ndtri

from scar_datasets.causal.model import ColumnStreams
from scar_datasets.causal.noise import uniform_rows, uniforms
from scar_datasets.effects.effect import Probes
from scar_datasets.errors import RecipeError, UnreachableError
from scar_datasets.simulate.simulation import RenderedSample, Simulation

PROBES = 1000
MAX_SIZE = 10**8
"""More subjects than a training run reads. A larger cohort is screened as one of this size."""
HARDEST = 8
"""So many subjects are tried for each effect, and as many again for the combinations."""
SUSPECTS = 30
"""So many are tried of those whose equations fail with the estimated baselines."""
EXTREMES_AT_ONCE = (1, 2, 2, 2, 3, 3, 3, 4, 6, 12)


def screen(simulation: Simulation, size: int) -> None:
    """Raise `RecipeError` or `UnreachableError` if one of `size` subjects is likely to fail."""
    size, subjects = min(size, MAX_SIZE), range(min(size, PROBES))
    draws: dict[str, int] = {}

    @cache
    def own(name: str, count: int) -> np.ndarray:
        draws[name] = max(draws.get(name, 0), count)
        return simulation.population.noise_rows(subjects, name, count)

    _try_hardest(simulation, own, len(subjects))
    if size <= PROBES or not draws:
        return
    try:
        _try_hardest(simulation, _stretched(own, size), PROBES)
        _try_hardest(simulation, _at_extremes(own, draws, size), PROBES)
    except (RecipeError, UnreachableError) as error:
        raise type(error)(
            f"Among {size} subjects, some are likely to fail as this trial with rare noise did; "
            f"bound the noise, as with truncnormal or clip. {error.__cause__ or error}"
        ) from None


def _stretched(noise: ColumnStreams, size: int) -> ColumnStreams:
    """Noise whose extremes among the probes are those that `size` subjects will meet."""
    factor = ndtri(0.5 / size) / ndtri(0.5 / PROBES)
    return cache(lambda name, count: ndtr(np.clip(factor * ndtri(noise(name, count)), -8, 8)))


def _at_extremes(noise: ColumnStreams, draws: Mapping[str, int], size: int) -> ColumnStreams:
    """Noise in which each probe has `k` draws so far out that one subject in `size` is past all."""
    total = sum(draws.values())
    order, signs = uniforms(("extremes",), 2 * PROBES * total).reshape(2, PROBES, total)
    k = np.minimum(np.resize(EXTREMES_AT_ONCE, PROBES), total)[:, None]
    chosen = order <= np.take_along_axis(np.sort(order, axis=1), k - 1, axis=1)
    tail = np.minimum((1 / size) ** (1 / k), 0.5)
    extremes = np.where(signs < 0.5, tail, 1 - tail)
    starts = dict(zip(draws, np.cumsum([0, *draws.values()]), strict=False))
    known = dict(draws)

    @cache
    def replaced(name: str, count: int) -> np.ndarray:
        values, width = noise(name, count).copy(), min(count, known.get(name, 0))
        part = slice(starts.get(name, 0), starts.get(name, 0) + width)
        values[:, :width] = np.where(chosen[:, part], extremes[:, part], values[:, :width])
        return values

    return replaced


def _try_hardest(simulation: Simulation, noise: ColumnStreams, count: int) -> None:
    population, recipe = simulation.population, simulation.population.recipe
    brain, variation = recipe.typical_brain
    prefix = population.seed, population.split
    ranks = uniform_rows(prefix, range(count), ("anatomy", 0), variation.modes)
    scores = recipe.spread * ndtri(ranks)
    estimates = variation.estimate_volumes(scores)
    if recipe.bank:
        own = [recipe.bank.scans[scan].volumes for scan in population.scans(range(count))]
        estimates *= np.maximum(own, 1e-3) / np.exp(variation.log_volumes[0])
    natural = dict(zip(brain.regions, estimates.T, strict=True))
    natural = recipe.volume.estimate(brain, natural) if recipe.volume else natural

    def baseline(region: str, causes: Mapping[str, np.ndarray]) -> np.ndarray:
        values: dict = {**recipe.defaults, **causes}
        return natural[region] * prod(effect.volume_scale(values) for effect in recipe.effects)

    observed = population.observed(range(count))
    solve = partial(recipe.model.solve_columns, baseline, noise, count, None, observed)
    values = solve()
    if recipe.has_callables:
        _check_repeatable(values, solve(), recipe.model.order)
    fails = np.isnan([*values.values()]).any(axis=0)
    solved, tried = np.flatnonzero(~fails), np.flatnonzero(fails)[:SUSPECTS].tolist()
    if len(solved):
        filled = {value: np.full(len(solved), value) for value in set(recipe.defaults.values())}
        baselines = {region: baseline(region, values)[solved] for region in natural}
        kept = {name: filled[value] for name, value in recipe.defaults.items()}
        kept |= {name: column[solved] for name, column in values.items()}
        probes = Probes(brain, variation, scores[solved], kept, baselines)
        difficulties = [effect.difficulties(probes) for effect in recipe.effects]
        tried += solved[[0, *_hardest(difficulties)]].tolist()
    for subject in dict.fromkeys(tried):
        _ = RenderedSample(simulation, subject, partial(_row, noise, subject)).scene


def _row(noise: ColumnStreams, subject: int, name: str, count: int) -> list[float]:
    return noise(name, count)[subject].tolist()


def _hardest(difficulties: list[list[np.ndarray]]) -> Iterator[int]:
    """For each effect, its hardest probes; then those that are hard in two ways, or in all."""
    ways = []
    for own in difficulties:
        risky = sorted((way for way in own if way.max() > 0), key=np.max, reverse=True)[:HARDEST]
        ways += risky
        best_first = [np.argsort(-way)[: HARDEST // len(risky)] for way in risky]
        for way, probes in zip(risky, best_first, strict=True):
            yield from probes[way[probes] > 0]
    if len(ways) > 1:
        ranks = np.argsort(ways).argsort() * (np.array(ways) > 0)
        winners = Counter(int(np.minimum(a, b).argmax()) for a, b in combinations(ranks, 2))
        yield from (probe for probe, _ in winners.most_common(HARDEST))
        yield int(np.square(ranks).sum(axis=0).argmax())


def _check_repeatable(
    first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray], order: list[str]
) -> None:
    for name in order:
        if not np.array_equal(first[name], second[name], equal_nan=True):
            raise RecipeError(
                f"Variable {name!r} gave two values for one subject, so its counterfactuals would "
                "be wrong. A callable must take its noise from a parameter `rng`."
            )
