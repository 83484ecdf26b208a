"""The volumes that anatomy alone supplies, estimated for many subjects without making them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from scar_datasets.cohort import Cohort
from scar_datasets.fitting.formulas import ranks
from scar_datasets.simulate.recipe import Recipe
from scar_datasets.simulate.shaping import draw_scores

SUBJECTS = 4096
COUNTED = 200
"""The atlas has no estimate for a part of a region, so its share is counted in so many brains."""
WIDE = 0.3
"""A baseline whose log has a larger SD, as a ventricle's may, is too far from its linear estimate:
it grows less than exponentially, and brains with the largest fold and are drawn again."""
COUNTED_WIDE = 800
_SEED = 2**40
"""Counted subjects are none of those that a user will compare with the table."""


class Baselines:
    """The baselines of `SUBJECTS` subjects, of an atlas's regions and of some other structures.

    The second half of the subjects mirrors the anatomy of the first. So whatever is the same in
    both halves has exactly no correlation with anatomy, as it would in an endless cohort.
    """

    def __init__(self, atlas: str | Path, structures: Sequence[str]) -> None:
        equations = dict.fromkeys(structures, "baseline") or {"x": "0"}
        recipe = Recipe(variables=equations, anatomy={"atlas": atlas})
        self._variation, self._structures = recipe.atlas.variation, recipe.names.structures
        self.regions = list(recipe.names.regions)
        self._mean_brain = Cohort(recipe, size=1, spread=0).table().iloc[0]
        self._plain = Recipe(variables={"x": "0"}, anatomy={"atlas": atlas})
        self._counted: dict[float, pd.DataFrame] = {}
        self.field_of_view = self._variation.field_of_view

        parts = [name for name in structures if self._is_part(name)]
        modes, half = self._variation.modes + len(parts), SUBJECTS // 2
        white = np.linalg.qr(np.random.default_rng(0).normal(size=(half, modes)))[0] * half**0.5
        scores = np.concatenate([white, -white])
        self._scores = scores[:, : self._variation.modes]
        self._shares: dict[str, tuple[float, np.ndarray]] = {}
        """For each part, the mean of the log of its share at spread 1, and the deviations."""
        counted = Cohort(recipe, size=COUNTED, seed=_SEED).table() if parts else {}
        for name, own in zip(parts, scores.T[self._variation.modes :], strict=True):
            share = np.log(counted[name] / sum(counted[r] for r in self.regions_of(name)))
            self._shares[name] = share.mean(), share.std() * own

    def typical(self, name: str) -> float:
        """A structure's volume in the mean brain, in ml."""
        if name in self._mean_brain:
            return float(self._mean_brain[name])
        regions = self.regions_of(name)
        parts = sum(len(self._structures[region]) for region in regions)
        return float(self._mean_brain[regions].sum()) * len(self._structures[name]) / parts

    def volumes(self, name: str, spread: float) -> np.ndarray:
        """`[SUBJECTS]`: `estimate`, but with the distribution of true counts if it is `WIDE`."""
        estimate, regions = np.log(self.estimate(name, spread)), self.regions_of(name)
        if estimate.std() < WIDE or name in self._shares:
            return np.exp(estimate)
        if spread not in self._counted:
            cohort = Cohort(self._plain, size=COUNTED_WIDE, seed=_SEED, spread=spread)
            self._counted[spread] = cohort.table()
        counted = np.log(np.maximum(self._counted[spread][regions].sum(axis=1), 1e-3))

        # The same subjects' estimates show how far their mean and SD are off by chance.
        scores = [draw_scores(self._variation, 1, (_SEED, "train", n)) for n in range(COUNTED_WIDE)]
        chance = np.log(self._estimate(regions, spread, np.array(scores)))
        gain = estimate.std() / chance.std()
        counted = estimate.mean() + gain * (counted - chance.mean())
        return np.exp(np.quantile(counted, ranks(SUBJECTS))[estimate.argsort().argsort()])

    def estimate(self, name: str, spread: float) -> np.ndarray:
        """`[SUBJECTS]`: a structure's baselines in ml, from the atlas's linear model."""
        regions = self.regions_of(name)
        volume = self._estimate(regions, spread, self._scores)
        if name in self._shares:
            share = np.log(self.typical(name) / self._mean_brain[regions].sum())
            return volume * _at_spread(spread, share, *self._shares[name])
        return volume

    def head_sd(self) -> float:
        """The SD of the log of the head's volume, at spread 1."""
        return float(np.linalg.norm(self._variation.log_scales[1:].sum(axis=1)))

    def regions_of(self, name: str) -> list[str]:
        """The regions that a structure lies in."""
        return [r for r in self.regions if self._structures[r] & self._structures[name]]

    def _estimate(self, regions: list[str], spread: float, scores: np.ndarray) -> np.ndarray:
        rows = self._variation.log_volumes[:, [self.regions.index(r) for r in regions]]
        at_zero = np.log(np.maximum(self._mean_brain[regions].to_numpy(float), 1e-3))
        return _at_spread(spread, at_zero, rows[0], scores @ rows[1:]).sum(axis=1)

    def _is_part(self, name: str) -> bool:
        return any(self._structures[r] - self._structures[name] for r in self.regions_of(name))


def _at_spread(
    spread: float, at_zero: np.ndarray, at_one: np.ndarray | float, deviations: np.ndarray
) -> np.ndarray:
    """From logs to values. The mean log moves with the variance, since volume is not linear."""
    return np.exp(at_zero + spread**2 * (at_one - at_zero) + spread * deviations)
