"""Find the flows that bring some regions of a subject to given volumes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import numpy as np
from propcache import cached_property

from scar_datasets.anatomy.brain import Brain, derived
from scar_datasets.anatomy.variation import Variation
from scar_datasets.effects.volume.band import Band, Flow, make_band
from scar_datasets.effects.volume.touching import TOLERANCE, BandVoxels, TouchingBands, overlap
from scar_datasets.errors import UnreachableError
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.grid import Grid
from scar_datasets.render.sampling import count_labels, nearest_labels
from scar_datasets.render.spans import DISTANCE_SPACING, distance_to_brain
from scar_datasets.render.warp import Warp

Widths = tuple[tuple[str, float | None], ...]
"""Each controlled region, with its band's half-width in mm or None for the default."""
RECENT = 4
"""A subject's counterfactuals mostly share its baseline, so the last few subjects' are kept."""


@dataclass(frozen=True, eq=False)
class Resizing:
    """The `Move` that gives one subject its target volumes."""

    margin: float
    flows: Sequence[Flow] = ()
    residual: float = 0
    """The greatest relative error that the solver left."""
    voxels: Sequence[BandVoxels] = ()
    """All voxels of the subject's 1 mm grid that the flows can move."""

    @property
    def longest(self) -> float:
        return float(sum(np.abs(flow.steps).sum() for flow in self.flows))

    def apply(self, points: np.ndarray) -> None:
        for flow in self.flows:
            flow.apply(points)

    def undo(self, points: np.ndarray) -> None:
        for flow in self.flows[::-1]:
            flow.undo(points)

    def count_change(self, brain: Brain) -> np.ndarray:
        """`[256]`: the voxels that each label gains."""
        change = np.zeros(256, np.int64)
        for voxels in self.voxels:
            self.apply(moved := voxels.points.copy())
            change += count_labels(nearest_labels(brain.labels, moved))
            change -= count_labels(nearest_labels(brain.labels, voxels.points))
        return change


class Solver:
    """Everything about a set of controlled regions that is the same for all subjects of a brain.

    Volumes are counted on the 1 mm grid of the variation's field of view.
    """

    def __init__(self, brain: Brain, variation: Variation, widths: Widths) -> None:
        self._brain, self._variation = brain, variation
        self._grid = Grid.covering(variation.field_of_view, 1)
        self.bands = {region: make_band(brain, region, width) for region, width in widths}
        self._names = {label: name for name, label in brain.regions.items()}
        self._groups = [
            TouchingBands(brain.labels, group) for group in _connect(self.bands.values())
        ]
        self._margin = max(_margin(brain, band) for band in self.bands.values())
        self._voxels = lru_cache(RECENT * len(self._groups))(self._collect)

    def count_baseline(self, warp: Warp, region: str) -> int:
        band = self.bands[region]
        group = next(group for group in self._groups if band in group.bands)
        return int(self._voxels(group, warp).counts[band.label])

    def resize(self, warp: Warp, targets: Mapping[str, float]) -> Warp:
        """Add the move that reaches `targets`, in voxels.

        Raises:
            UnreachableError: Some region cannot get there within its band.
        """
        flows, residual = [], 0.0
        collected = [self._voxels(group, warp) for group in self._groups]
        for group, voxels, slopes in zip(self._groups, collected, self._slopes, strict=True):
            names = [self._names[label] for label in group.labels]
            baseline, target = voxels.counts[group.labels], np.array([targets[n] for n in names])
            if not baseline.all():
                raise UnreachableError(f"{names[baseline.argmin()]} has no voxel to grow from.")
            strengths, errors = group.solve(voxels, target, self._jacobian(group, slopes))
            if not errors.max() <= TOLERANCE:
                raise _unreachable(names, group.widths, target / baseline, strengths, errors)
            flows += group.flows(strengths)
            residual = max(residual, float(errors.max()))
        return replace(warp, resizing=Resizing(self._margin, flows, residual, collected))

    def strain(self, factors: Mapping[str, np.ndarray]) -> np.ndarray:
        """`[regions, subjects]`: roughly how many band widths each boundary must move outwards."""
        rows = []
        for group, slopes in zip(self._groups, self._slopes, strict=True):
            changes = np.log([factors[self._names[label]] for label in group.labels])
            strengths = np.linalg.lstsq(self._jacobian(group, slopes), changes)[0]
            rows.append(strengths / group.widths[:, None])
        return np.concatenate(rows)

    @cached_property
    def spillover(self) -> dict[tuple[str, str], tuple[float, float]]:
        """What a free region gains when one controlled region grows and the others do not.

        It is measured on the mean anatomy, and given in ml per ml and in percent per percent.
        """
        effects, counts = {}, self._mean_counts
        for group, slopes in zip(self._groups, self._slopes, strict=True):
            gains = slopes @ np.linalg.pinv(slopes[group.labels])
            for source, gain in zip(group.labels, gains.T, strict=True):
                for target, label in self._brain.regions.items():
                    if target not in self.bands and gain[label]:
                        relative = gain[label] * counts[source] / max(counts[label], 1)
                        effects[self._names[source], target] = float(gain[label]), float(relative)
        return effects

    def _collect(self, group: TouchingBands, warp: Warp) -> BandVoxels:
        """A band may reach outside the brain, so the voxels within the margin are visited too."""
        padded = replace(warp, resizing=Resizing(self._margin))
        return group.collect(padded.slabs(self._grid, within=group.box))

    def _jacobian(self, group: TouchingBands, slopes: np.ndarray) -> np.ndarray:
        """How each log volume changes with each strength, in the mean anatomy."""
        return slopes[group.labels] / np.maximum(self._mean_counts[group.labels, None], 1)

    @cached_property
    def _mean(self) -> Warp:
        scores = np.zeros(self._variation.modes)
        return Warp(self._brain, Anatomy.from_scores(self._variation, scores))

    @cached_property
    def _mean_counts(self) -> np.ndarray:
        return self._mean.count(self._grid)

    @cached_property
    def _slopes(self) -> list[np.ndarray]:
        return [group.slopes(self._collect(group, self._mean)) for group in self._groups]


@derived(keep=8)
def make_solver(brain: Brain, variation: Variation, widths: Widths) -> Solver:
    return Solver(brain, variation, widths)


def _connect(bands: Collection[Band]) -> list[list[Band]]:
    """Split bands into the sets that overlap, directly or through others."""
    groups = {band: frozenset([band]) for band in bands}
    for one, other in combinations(bands, 2):
        if groups[one] != groups[other] and overlap(one, other):
            joined = groups[one] | groups[other]
            groups.update(dict.fromkeys(joined, joined))
    return [list(group) for group in dict.fromkeys(groups.values())]


def _margin(brain: Brain, band: Band) -> float:
    """How far, in mm, a band may reach beyond the brain."""
    distance = distance_to_brain(brain)
    live = np.argwhere(band.live[::2, ::2, ::2]) + band.corner // DISTANCE_SPACING
    live = np.clip(live, 0, np.array(distance.shape) - 1)
    return band.width + 2 if (distance[tuple(live.T)] > distance.min()).any() else 0.0


def _unreachable(
    names: list[str],
    widths: np.ndarray,
    factors: np.ndarray,
    strengths: np.ndarray,
    errors: np.ndarray,
) -> UnreachableError:
    worst = int(np.argmax(errors * np.abs(strengths / widths)))
    others = ", ".join(
        f"{name} at {f:.3g}" for name, f in zip(names, factors, strict=True) if name != names[worst]
    )
    return UnreachableError(
        f"{names[worst]} cannot reach a factor of {factors[worst]:.4g} of its baseline within its "
        f"band of {widths[worst]:g} mm{f', beside {others}' if others else ''}. "
        "Ask for a smaller change, or widen the band under `bands`."
    )
