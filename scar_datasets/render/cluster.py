"""Regions whose bands overlap, and so must be brought to their volumes together (Eqs. 9 to 11)."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.render.band import Band, select
from scar_datasets.render.boxes import box
from scar_datasets.render.jit import f32, kernel, u64
from scar_datasets.render.sampling import nearest_labels, soft_counts
from scar_datasets.render.sweep import Slab

TOLERANCE = 5e-5
"""The solver stops when every volume is this close to its target, relatively."""
MAX_STRENGTH = 3
"""In band widths. By then a boundary has all but reached the edge of its band."""
MAX_EVALUATIONS = 60
MAX_CLEARANCE = 6
"""In 0.5 mm cells. Points farther than this from a boundary are not told apart."""


class Voxels(NamedTuple):
    """The voxels of a subject that lie in a cluster's bands."""

    points: np.ndarray
    """float32 `[3, n]`, in the template."""
    clearance: np.ndarray
    """uint8 `[n]`: a point must move this many half-millimetres before a volume feels it."""
    places: np.ndarray
    """uint32 `[n]`, ascending: each one's place among all points of the sweep."""


class Moved(NamedTuple):
    """A cluster's voxels after its flow."""

    places: np.ndarray
    points: np.ndarray
    labels: np.ndarray


class Solution(NamedTuple):
    """What the solver found. It has failed where `errors` is above `TOLERANCE`."""

    strengths: np.ndarray
    errors: np.ndarray


class Cluster:
    """Bands that act one after another on a point's way to the template, the widest first."""

    def __init__(self, atlas: Atlas, bands: Sequence[Band]) -> None:
        self.bands = sorted(bands, key=lambda band: (-band.width, band.label))
        self.labels = np.array([band.label for band in self.bands])
        self.widths = np.array([band.width for band in self.bands])
        self._map = atlas.labels
        self._corner = np.min([band.corner for band in bands], axis=0)
        end = np.max([band.corner + band.live.shape for band in bands], axis=0)
        self._live = np.zeros(end - self._corner, bool)
        for band in bands:
            self._live[box(band.corner - self._corner, band.live.shape)] |= band.live
        self._clearance = self._measure_clearance()

    def collect(self, slab: Slab) -> Voxels:
        """Pick the points that some band acts on."""
        points, clearance, picked = _collect(
            slab.points, f32(self._corner), self._live, self._clearance
        )
        return Voxels(points, clearance, picked + slab.start)

    def move(self, points: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """Send points through every band, in place."""
        for band, strength in zip(self.bands, strengths, strict=True):
            band.move(points, strength)
        return points

    def moved(self, voxels: Voxels, strengths: np.ndarray) -> Moved:
        points = self.move(voxels.points.copy(), strengths)
        return Moved(voxels.places, points, nearest_labels(self._map, points))

    def slopes(self, voxels: Voxels) -> np.ndarray:
        """`[256, bands]`: the voxels that each label gains for each mm of each band's strength.

        The voxels are tried at four offsets, since a flat wall can line up with any one lattice.
        """
        gains = np.zeros((256, len(self.bands)))
        for column, band in enumerate(self.bands):
            inside = voxels.points.take(select(voxels.points, f32(band.corner), band.live), axis=1)
            for offset, strength in product((-0.375, -0.125, 0.125, 0.375), (-0.25, 0.25)):
                points = inside + f32(offset)
                band.move(points, strength)
                gains[:, column] += np.sign(strength) * soft_counts(self._map, points) / 2
        return gains

    def solve(
        self, voxels: Voxels, baseline: np.ndarray, target: np.ndarray, jacobian: np.ndarray
    ) -> Solution:
        """Find the strengths that take the regions from `baseline` to `target` voxels.

        This is Broyden's method on log volumes, which for one region is the paper's secant method.
        `jacobian` is its first guess of their slopes.
        """
        volumes = _SoftVolumes(self, voxels, baseline)
        limit, jacobian = MAX_STRENGTH * self.widths, jacobian.copy()
        strengths, errors = np.zeros(len(limit)), np.log(baseline / target)
        for _ in range(MAX_EVALUATIONS):
            if np.abs(errors).max() <= TOLERANCE:
                break
            step = -np.linalg.lstsq(jacobian, errors)[0]
            step /= max(1, np.abs(2 * step / self.widths).max())
            step = np.clip(strengths + step, -limit, limit) - strengths
            if not step.any():
                break
            strengths = strengths + step
            previous, errors = errors, np.log(volumes(strengths) / target)
            jacobian += np.outer(errors - previous - jacobian @ step, step) / (step @ step)
        return Solution(strengths, np.abs(errors))

    def _measure_clearance(self) -> np.ndarray:
        """For each 0.5 mm cell of the cluster's box, how many cells away a boundary is."""
        keep = np.zeros(256, np.uint8)
        keep[self.labels] = self.labels
        own = self._map._replace(patterns=keep[self._map.patterns])
        labels = own.fine(self._corner, self._live.shape)
        near = np.zeros([side - 1 for side in labels.shape], bool)
        for corner in np.ndindex(2, 2, 2):
            near |= labels[box(np.array(corner), near.shape)] != labels[:-1, :-1, :-1]
        clearance = np.zeros(near.shape, np.uint8)
        for _ in range(MAX_CLEARANCE):
            clearance += ~near
            for axis in range(3):
                line = near.swapaxes(0, axis)
                line[1:] |= line[:-1].copy("K")
                line[:-1] |= line[1:].copy("K")
        return clearance


class _SoftVolumes:
    """A cluster's volumes, in voxels, as a continuous function of its strengths.

    A volume is its baseline count plus the change in its anti-aliased count. Only points that the
    strengths could carry to a boundary are moved.
    """

    def __init__(self, cluster: Cluster, voxels: Voxels, baseline: np.ndarray) -> None:
        self._cluster, self._voxels, self._baseline = cluster, voxels, baseline
        self._reach = -1

    def __call__(self, strengths: np.ndarray) -> np.ndarray:
        reach = min(int(np.ceil(2 * np.abs(strengths).sum())), MAX_CLEARANCE)
        if reach > self._reach:
            self._reach = reach
            self._points = self._voxels.points.compress(self._voxels.clearance <= reach, axis=1)
            self._offset = self._baseline - self._counts(self._points)
        moved = self._cluster.move(self._points.copy(), strengths)
        return np.maximum(self._offset + self._counts(moved), 1e-3)

    def _counts(self, points: np.ndarray) -> np.ndarray:
        return soft_counts(self._cluster._map, points)[self._cluster.labels]


def overlap(one: Band, other: Band) -> bool:
    """Whether two bands act on a common cell."""
    low = np.maximum(one.corner, other.corner)
    shape = np.minimum(*(band.corner + band.live.shape for band in (one, other))) - low
    if (shape <= 0).any():
        return False
    live = (band.live[box(low - band.corner, shape)] for band in (one, other))
    return bool(np.logical_and(*live).any())


@kernel
def _collect(
    points: np.ndarray, corner: np.ndarray, live: np.ndarray, clearance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    picked = select(points, corner, live)
    chosen, clearances = np.empty((3, len(picked)), f32), np.empty(len(picked), np.uint8)
    for m, n in enumerate(picked):
        x, y, z = points[0, n], points[1, n], points[2, n]
        chosen[0, m], chosen[1, m], chosen[2, m] = x, y, z
        x, y, z = x - corner[0], y - corner[1], z - corner[2]
        clearances[m] = clearance[u64(int(x + x)), u64(int(y + y)), u64(int(z + z))]
    return chosen, clearances, picked
