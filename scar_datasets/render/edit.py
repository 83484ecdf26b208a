"""The deformation that gives a subject its target volumes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from scar_datasets.render.cluster import Cluster, Moved, Voxels
from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import kernel, u64
from scar_datasets.render.sampling import nearest_labels
from scar_datasets.render.sweep import Slab
from scar_datasets.render.warp import Warp


@dataclass(frozen=True)
class Survey:
    """A subject before volume control, measured on its 1 mm grid."""

    warp: Warp
    grid: Grid
    labels: Mapping[int, np.ndarray]
    """Those of each slab, by its `start`."""
    counts: np.ndarray
    """`[256]`: the voxels of each label."""
    voxels: list[Voxels]
    """For each cluster."""


@dataclass(frozen=True)
class Edit:
    """The flows of the controlled regions' bands, and what the solver learnt on the way."""

    flows: Sequence[tuple[Cluster, np.ndarray]] = ()
    """Each cluster, with the strengths of its bands."""
    residual: float = 0.0
    """The greatest relative error that the solver left."""
    survey: Survey | None = None
    moved: Sequence[Moved] = ()
    """The survey's voxels of each cluster, after its flow."""

    def move(self, points: np.ndarray) -> None:
        """Deform `[3, n]` template points in place."""
        for cluster, strengths in self.flows:
            cluster.move(points, strengths)

    def move_back(self, points: np.ndarray) -> None:
        """Undo `move`."""
        for cluster, strengths in self.flows:
            for band, strength in zip(cluster.bands[::-1], strengths[::-1], strict=True):
                band.move_back(points, strength)

    def apply(self, slab: Slab, warp: Warp, grid: Grid) -> np.ndarray:
        """Move a slab of `warp.slabs(grid)`, and return its labels.

        On the grid that was surveyed, both are known already.
        """
        if self.survey and self.survey.warp is warp and self.survey.grid == grid:
            labels = self.survey.labels[slab.start].copy()
            for moved in self.moved:
                _put(*moved, slab.start, slab.points, labels)
            return labels
        self.move(slab.points)
        return nearest_labels(warp.atlas.labels, slab.points)


@kernel
def _put(
    places: np.ndarray,
    new_points: np.ndarray,
    new_labels: np.ndarray,
    start: int,
    points: np.ndarray,
    labels: np.ndarray,
) -> None:
    first, last = np.searchsorted(places, start), np.searchsorted(places, start + len(labels))
    for n in range(u64(first), u64(last)):
        place = u64(places[n] - start)
        labels[place] = new_labels[n]
        for axis in range(3):
            points[axis, place] = new_points[axis, n]
