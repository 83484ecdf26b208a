"""The effect of the variables that are named after regions."""

import numpy as np

from scar_datasets.anatomy.brain import Brain
from scar_datasets.anatomy.variation import Variation
from scar_datasets.effects.effect import Effect, Probes, Reach, Setup, Subject
from scar_datasets.effects.volume.solver import Solver, make_solver
from scar_datasets.render.warp import Warp

SAFE_STRAIN = 0.1
"""A boundary that moves less than this share of its band's width always gets there."""


class VolumeControl(Effect):
    """Moves the boundary of each region that has an equation, until it has that volume.

    It acts between the effects that are counted, which make the baselines, and the others.
    """

    name = "volume"
    is_counted = False

    @classmethod
    def variables_in(cls, setup: Setup) -> list[str]:
        regions = {name for name, variable in setup.variables.items() if variable.kind == "region"}
        return [name for name in setup.regions if name in regions]

    def deform(self, subject: Subject, warp: Warp) -> Warp:
        voxels_per_ml = 1000 / subject.volume_scale
        targets = {region: voxels_per_ml * subject[region] for region in self.variables}
        return self._solver(subject.brain, subject.variation).resize(warp, targets)

    def count_baseline(self, subject: Subject, warp: Warp, region: str) -> int:
        """A controlled region's voxels at 1 mm. Only the voxels near it are looked at."""
        return self._solver(subject.brain, subject.variation).count_baseline(warp, region)

    def spillover(
        self, brain: Brain, variation: Variation
    ) -> dict[tuple[str, str], tuple[float, float]]:
        """See `Solver.spillover`."""
        return self._solver(brain, variation).spillover

    def reach(self, subject: Subject) -> Reach:
        """A band is measured in brain space, and anatomy may stretch it by half."""
        bands = self._solver(subject.brain, subject.variation).bands.values()
        return Reach(1.5 * max(band.width for band in bands) + 2, self.variables)

    def difficulties(self, probes: Probes) -> list[np.ndarray]:
        """Each region's growth and its shrinking, and all of them together."""
        factors = {name: probes.values[name] / probes.baselines[name] for name in self.variables}
        strain = self._solver(probes.brain, probes.variation).strain(factors)
        return [hard - SAFE_STRAIN for hard in (*strain, *-strain, np.abs(strain).sum(axis=0))]

    def _solver(self, brain: Brain, variation: Variation) -> Solver:
        widths = tuple((region, self.setup.bands.get(region)) for region in self.variables)
        return make_solver(brain, variation, widths)
