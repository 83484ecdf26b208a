"""Regions whose bands overlap, and so must be brought to their volumes together (Eqs. 9 to 11)."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.label_map import LabelMap
from scar_datasets.effects.volume.band import Band, Flow
from scar_datasets.inputs.boxes import box, cut_box
from scar_datasets.render.jit import f32, kernel, u64
from scar_datasets.render.sampling import count_labels, nearest_labels, soft_counts
from scar_datasets.render.selection import select
from scar_datasets.render.slabs import Slab

TOLERANCE = 5e-5
"""The solver stops when every volume is this close to its target, relatively."""
MAX_STRENGTH = 3
"""In band widths. By then a boundary has all but reached the edge of its band."""
MAX_EVALUATIONS = 60
MAX_CLEARANCE = 6
"""In 0.5 mm cells. Points farther than this from a boundary are not told apart."""


class BandVoxels(NamedTuple):
    """The voxels of a subject's 1 mm grid that lie in some bands, before any region is resized."""

    points: np.ndarray
    """float32 `[3, n]`, in brain space."""
    clearance: np.ndarray
    """uint8 `[n]`: a point must move this many half-millimetres before a volume feels it."""
    counts: np.ndarray
    """`[256]`: all voxels of the bands' own regions. Those of other labels are incomplete."""


class Solution(NamedTuple):
    """What the solver found. It has failed where `errors` is above `TOLERANCE`."""

    strengths: np.ndarray
    errors: np.ndarray


class TouchingBands:
    """Bands that act one after another on a point's way to brain space, the widest first."""

    def __init__(self, label_map: LabelMap, bands: Sequence[Band]) -> None:
        self.bands = sorted(bands, key=lambda band: (-band.width, band.label))
        self.labels = np.array([band.label for band in self.bands])
        self.widths = np.array([band.width for band in self.bands])
        self.label_map = label_map
        self._corner = np.min([band.corner for band in bands], axis=0)
        end = np.max([band.corner + band.live.shape for band in bands], axis=0)
        self._live = np.zeros(end - self._corner, bool)
        for band in bands:
            self._live[box(band.corner - self._corner, band.live.shape)] |= band.live
        self._clearance = self._measure_clearance()

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners of a box that holds the bands, and so their regions."""
        return self._corner, self._corner + self._live.shape

    def collect(self, slabs: Iterable[Slab]) -> BandVoxels:
        """Count the regions, and pick the points that some band acts on, from all in `box`."""
        counts, corner = np.zeros(256, np.int64), f32(self._corner)
        parts = [(np.zeros((3, 0), np.float32), np.zeros(0, np.uint8))]
        for slab in slabs:
            counts += count_labels(nearest_labels(self.label_map, slab.points))
            parts.append(_collect(slab.points, corner, self._live, self._clearance))
        points, clearance = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
        return BandVoxels(points, clearance, counts)

    def labels_within(self) -> np.ndarray:
        """bool `[256]`: the labels that a point in the bands can have."""
        near = ndimage.maximum_filter(self._live, 2)  # It may round up into the next cell.
        cells = cut_box(self.label_map.cells, self._corner, near.shape)[near]
        return np.isin(np.arange(256), self.label_map.patterns[np.flatnonzero(np.bincount(cells))])

    def flows(self, strengths: np.ndarray) -> list[Flow]:
        return [band.flow(strength) for band, strength in zip(self.bands, strengths, strict=True)]

    def slopes(self, voxels: BandVoxels) -> np.ndarray:
        """`[256, bands]`: the voxels that each label gains for each mm of each band's strength.

        The voxels are tried at four offsets, since a flat wall can line up with any one lattice.
        """
        gains = np.zeros((256, len(self.bands)))
        for column, band in enumerate(self.bands):
            inside = voxels.points.take(select(voxels.points, f32(band.corner), band.live), axis=1)
            for offset, strength in product((-0.375, -0.125, 0.125, 0.375), (-0.25, 0.25)):
                points = inside + f32(offset)
                band.flow(strength).apply(points)
                gains[:, column] += np.sign(strength) * soft_counts(self.label_map, points) / 2
        return gains

    def solve(self, voxels: BandVoxels, target: np.ndarray, jacobian: np.ndarray) -> Solution:
        """Find the strengths that take the regions from their baselines to `target` voxels.

        This is Broyden's method on log volumes, which for one region is the paper's secant method.
        `jacobian` is its first guess of their slopes.
        """
        baseline = voxels.counts[self.labels]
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
        """For each 0.5 mm cell of the bands' box, how many cells away a boundary is."""
        keep = np.zeros(256, np.uint8)
        keep[self.labels] = self.labels
        own = self.label_map._replace(patterns=keep[self.label_map.patterns])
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
    """Some regions' volumes, in voxels, as a continuous function of their bands' strengths.

    A volume is its baseline count plus the change in its anti-aliased count. Only points that the
    strengths could carry to a boundary are moved.
    """

    def __init__(self, group: TouchingBands, voxels: BandVoxels, baseline: np.ndarray) -> None:
        self._group, self._voxels, self._baseline = group, voxels, baseline
        self._reach = -1

    def __call__(self, strengths: np.ndarray) -> np.ndarray:
        reach = min(int(np.ceil(2 * np.abs(strengths).sum())), MAX_CLEARANCE)
        if reach > self._reach:
            self._reach = reach
            self._points = self._voxels.points.compress(self._voxels.clearance <= reach, axis=1)
            self._offset = self._baseline - self._counts(self._points)
        moved = self._points.copy()
        for flow in self._group.flows(strengths):
            flow.apply(moved)
        return np.maximum(self._offset + self._counts(moved), 1e-3)

    def _counts(self, points: np.ndarray) -> np.ndarray:
        return soft_counts(self._group.label_map, points)[self._group.labels]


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
) -> tuple[np.ndarray, np.ndarray]:
    """The points in live cells, and the clearance of each one's 0.5 mm cell."""
    picked = select(points, corner, live)
    chosen, clearances = np.empty((3, len(picked)), f32), np.empty(len(picked), np.uint8)
    for m, n in enumerate(picked):
        x, y, z = points[0, n], points[1, n], points[2, n]
        chosen[0, m], chosen[1, m], chosen[2, m] = x, y, z
        x, y, z = x - corner[0], y - corner[1], z - corner[2]
        clearances[m] = clearance[u64(int(x + x)), u64(int(y + y)), u64(int(z + z))]
    return chosen, clearances
