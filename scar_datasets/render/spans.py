"""Find the cells of an anatomy that can land in the brain or in a box. The rest are skipped.

*Spans* are `[x - 1, y - 1, 2]`: for each column of cells, the range along z that must be visited.
"""

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.brain import Brain, derived
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.jit import clamp, f32, i32, inline, kernel, u64

DISTANCE_SPACING = 2
"""The voxel size of `distance_to_brain`, in mm."""


@derived(keep=16)
def spans_near_brain(brain: Brain, anatomy: Anatomy, margin: float) -> np.ndarray:
    """The cells that may land within `margin` mm of anything that the brain shows."""
    return _near_brain(anatomy.balls, distance_to_brain(brain), f32(margin))


def spans_in_box(
    anatomy: Anatomy, spans: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The cells of `spans` that may land between two corners of brain space."""
    return _in_box(anatomy.balls, spans, f32(low), f32(high))


@derived()
def distance_to_brain(brain: Brain) -> np.ndarray:
    """At most the distance in mm from any point of each coarse voxel to anything that is drawn."""
    step = DISTANCE_SPACING
    drawn = (brain.image > 0) | (brain.labels.cells > 0)
    drawn = np.pad(drawn, [(1, -(side + 1) % step) for side in drawn.shape])
    for axis in range(3):
        drawn = np.logical_or(*(drawn.take(range(i, drawn.shape[axis], 2), axis) for i in (0, 1)))
    slack = 3 * np.sqrt(3)  # half a coarse voxel at each end, and the reach of interpolation
    return (ndimage.distance_transform_edt(~drawn, step) - slack).astype(np.float32)


@kernel
def _near_brain(balls: np.ndarray, distance: np.ndarray, margin: float) -> np.ndarray:
    """Walk in from both ends of each column, until a cell's ball comes near enough."""
    _, nx, ny, nz = balls.shape
    spans, distances = np.zeros((nx, ny - 1, 2), np.int64), distance.ravel()
    lookups = np.empty(ny * nz, i32)
    for i in range(nx):
        lookups[:] = 0
        for axis in range(3):
            centres, side = balls[axis, i].ravel(), i32(distance.shape[axis])
            for n in range(u64(ny * nz)):
                voxel = clamp(centres[n] * f32(1 / DISTANCE_SPACING) + f32(0.5), f32(side - 1))
                lookups[n] = lookups[n] * side + i32(voxel)
        radii = balls[3, i].ravel()
        for j in range(ny - 1):
            low, high = 0, nz - 1
            while low < high and _is_far(distances, lookups, radii, margin, j * nz + low):
                low += 1
            while low < high and _is_far(distances, lookups, radii, margin, j * nz + high - 1):
                high -= 1
            spans[i, j, 0], spans[i, j, 1] = low, high
    return spans


@inline
def _is_far(
    distances: np.ndarray, lookups: np.ndarray, radii: np.ndarray, margin: float, cell: int
) -> bool:
    gap = distances[u64(lookups[u64(cell)])] - margin
    return gap > 0 and gap * gap > radii[u64(cell)]


@kernel
def _in_box(balls: np.ndarray, spans: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    _, nx, ny, nz = balls.shape
    found, gaps = spans.copy(), np.empty(ny * nz, f32)
    for i in range(nx):
        gaps[:] = 0
        for axis in range(3):
            centres, below, above = balls[axis, i].ravel(), low[axis], high[axis]
            for n in range(u64(ny * nz)):
                gaps[n] += clamp(max(below - centres[n], centres[n] - above), f32(999)) ** 2
        for j in range(ny - 1):
            first, last = spans[i, j, 0], spans[i, j, 1]
            while first < last and gaps[j * nz + first] > balls[3, i, j, first]:
                first += 1
            while first < last and gaps[j * nz + last - 1] > balls[3, i, j, last - 1]:
                last -= 1
            found[i, j, 0], found[i, j, 1] = first, last
    return found
