"""Volume control: bring some regions of a subject to given volumes, and count what the rest get."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.errors import UnreachableError
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.band import make_band
from scar_datasets.render.cluster import TOLERANCE, Cluster, Voxels, overlap
from scar_datasets.render.edit import Edit, Survey
from scar_datasets.render.grid import Grid
from scar_datasets.render.sampling import count_labels, nearest_labels
from scar_datasets.render.sweep import DISTANCE_SPACING
from scar_datasets.render.template import brain_distance
from scar_datasets.render.warp import Warp

Widths = tuple[tuple[str, float | None], ...]
"""Each controlled region, with its band's half-width in mm or None for the default."""


class Control:
    """Everything about a set of controlled regions that is the same for all subjects."""

    def __init__(self, atlas: Atlas, widths: Widths = ()) -> None:
        self.atlas = atlas
        self.bands = {region: make_band(atlas, region, width) for region, width in widths}
        self._names = {label: name for name, label in atlas.regions.items()}
        groups = {band: frozenset([band]) for band in self.bands.values()}
        for one, other in combinations(self.bands.values(), 2):
            if groups[one] != groups[other] and overlap(one, other):
                joined = groups[one] | groups[other]
                groups.update(dict.fromkeys(joined, joined))
        self.clusters = [Cluster(atlas, list(group)) for group in dict.fromkeys(groups.values())]

    @cached_property
    def margin(self) -> float:
        """How far, in mm, the bands may reach beyond the brain."""
        distance, margin = brain_distance(self.atlas), 0.0
        for band in self.bands.values():
            live = np.argwhere(band.live[::2, ::2, ::2]) + band.corner // DISTANCE_SPACING
            live = np.clip(live, 0, np.array(distance.shape) - 1)
            if (distance[tuple(live.T)] > distance.min()).any():
                margin = max(margin, band.width + 2)
        return margin

    def survey(self, warp: Warp) -> Survey:
        """Count a subject's labels, and gather its voxels in the bands."""
        grid, labels, parts = Grid.covering(self.atlas.field_of_view, 1), {}, []
        for slab in warp.slabs(grid):
            labels[slab.start] = nearest_labels(self.atlas.labels, slab.points)
            parts.append([cluster.collect(slab) for cluster in self.clusters])
        counts = sum(map(count_labels, labels.values()), np.zeros(256, np.int64))
        voxels = [
            Voxels(*(np.concatenate(field, axis=-1) for field in zip(*slabs, strict=True)))
            for slabs in zip(*parts, strict=True)
        ]
        return Survey(warp, grid, labels, counts, voxels)

    def solve(self, survey: Survey, targets: Mapping[str, float]) -> tuple[Edit, np.ndarray]:
        """Reach `targets`, in voxels. Returns the edit, and the `[256]` label counts after it."""
        flows, moved, residual, counts = [], [], 0.0, survey.counts
        for cluster, voxels, slopes in zip(self.clusters, survey.voxels, self._slopes, strict=True):
            names = [self._names[label] for label in cluster.labels]
            baseline, target = survey.counts[cluster.labels], np.array([targets[n] for n in names])
            if not baseline.all():
                raise UnreachableError(f"{names[baseline.argmin()]} has no voxel to grow from.")
            jacobian = self._jacobian(cluster, slopes)
            strengths, errors = cluster.solve(voxels, baseline, target, jacobian)
            if not errors.max() <= TOLERANCE:
                raise _unreachable(names, cluster, target / baseline, strengths, errors)
            flows.append((cluster, strengths))
            residual = max(residual, float(errors.max()))
            moved.append(cluster.moved(voxels, strengths))
            before = nearest_labels(self.atlas.labels, voxels.points)
            counts = counts + count_labels(moved[-1].labels) - count_labels(before)
        return Edit(flows, residual, survey, moved), counts

    def strain(self, factors: Mapping[str, np.ndarray]) -> np.ndarray:
        """`[regions, subjects]`: roughly how many band widths each boundary must move outwards."""
        rows = []
        for cluster, slopes in zip(self.clusters, self._slopes, strict=True):
            changes = np.log([factors[self._names[label]] for label in cluster.labels])
            strengths = np.linalg.lstsq(self._jacobian(cluster, slopes), changes)[0]
            rows.append(strengths / cluster.widths[:, None])
        return np.concatenate(rows)

    @cached_property
    def spillover(self) -> dict[tuple[str, str], tuple[float, float]]:
        """What a free region gains when one controlled region grows and the others do not.

        It is measured on the mean anatomy, and given in ml per ml and in percent per percent.
        """
        effects, counts = {}, self._typical.counts
        for cluster, slopes in zip(self.clusters, self._slopes, strict=True):
            gains = slopes @ np.linalg.pinv(slopes[cluster.labels])
            for source, gain in zip(cluster.labels, gains.T, strict=True):
                for target, label in self.atlas.regions.items():
                    if target not in self.bands and gain[label]:
                        relative = gain[label] * counts[source] / max(counts[label], 1)
                        effects[self._names[source], target] = float(gain[label]), float(relative)
        return effects

    def _jacobian(self, cluster: Cluster, slopes: np.ndarray) -> np.ndarray:
        return slopes[cluster.labels] / np.maximum(self._typical.counts[cluster.labels, None], 1)

    @cached_property
    def _typical(self) -> Survey:
        mean = Anatomy.from_scores(self.atlas, np.zeros(self.atlas.modes))
        return self.survey(Warp(self.atlas, mean, self.margin))

    @cached_property
    def _slopes(self) -> list[np.ndarray]:
        return list(map(Cluster.slopes, self.clusters, self._typical.voxels))


@lru_cache(maxsize=8)
def make_control(atlas: Atlas, widths: Widths) -> Control:
    """Build a `Control`, or return the one that was built for the same regions."""
    return Control(atlas, widths)


def _unreachable(
    names: list[str],
    cluster: Cluster,
    factors: np.ndarray,
    strengths: np.ndarray,
    errors: np.ndarray,
) -> UnreachableError:
    worst = int(np.argmax(errors * np.abs(strengths / cluster.widths)))
    others = ", ".join(
        f"{name} at {f:.3g}" for name, f in zip(names, factors, strict=True) if name != names[worst]
    )
    return UnreachableError(
        f"{names[worst]} cannot reach a factor of {factors[worst]:.4g} of its baseline within its "
        f"band of {cluster.widths[worst]:g} mm{f', beside {others}' if others else ''}. "
        "Ask for a smaller change, or widen the band under `bands`."
    )
