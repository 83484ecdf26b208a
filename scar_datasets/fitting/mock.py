"""A quick stand-in for the recipe's cohort, on which each new equation is calibrated."""

import numpy as np

from scar_datasets.causal.equations import Formula
from scar_datasets.causal.model import BASELINE, in_variable
from scar_datasets.fitting.baselines import SUBJECTS
from scar_datasets.fitting.formulas import ranks
from scar_datasets.fitting.observations import SIZE, Observations


class MockCohort(dict[str, np.ndarray]):
    """The values of the variables that have an equation so far, with estimated baselines.

    Both halves of the subjects have the same noise; see `Baselines`.
    """

    def __init__(self, seen: Observations, spread: float) -> None:
        super().__init__({SIZE: np.ones(SUBJECTS)})
        self._seen, self._spread = seen, spread
        self._rng = np.random.default_rng(0)

    def natural(self, region: str) -> np.ndarray:
        """A region's baselines at an `anatomy.size` of 1."""
        return self._seen.baselines.volumes(region, self._spread)

    def solve(self, name: str, text: str) -> np.ndarray:
        """The values of an equation for the variable `name`."""
        levels, given = self._seen.levels, dict(self)
        if self._seen.names.kind(name) == "region":
            given[BASELINE] = self.natural(name) * self[SIZE]
        try:
            formula = Formula(text, levels.get(name, ()), levels)
        except ValueError as error:
            raise in_variable(name, f"no equation can be written, since {error}") from None
        noise = self._rng.permuted(np.tile(ranks(SUBJECTS // 2), (formula.draws, 1)), axis=1)
        inputs = {parent: given[parent] for parent in formula.names}
        return formula.column(inputs, lambda _: np.tile(noise, 2).T, SUBJECTS)
