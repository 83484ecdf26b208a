"""Find the cells of an anatomy that can land in the brain or in a box. The rest are skipped.

*Spans* are `[x - 1, y - 1, 2]`: for each column of cells, the range along z that must be visited.
"""

import numpy as np

from scar_datasets.anatomy.brain import Brain, derived
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.distance import distance_transform
from scar_datasets.render.jit import clamp, f32, i32, inline, kernel, u64

DISTANCE_SPACING = 2
"""The voxel size of `distance_to_brain`, in mm."""


@derived(keep=16, per_subject=True)
def spans_near_brain(brain: Brain, anatomy: Anatomy, margin: float) -> np.ndarray:
    """The cells that may land within `margin` mm of anything that the brain shows."""
    spans = _near_brain(anatomy.balls, distance_to_brain(brain), f32(margin))
    _trim(spans, anatomy.nodes, _drawn_so_far(brain), f32(margin))
    return spans


def spans_in_box(
    anatomy: Anatomy, spans: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The cells of `spans` that may land between two corners of brain space."""
    return _in_box(anatomy.balls, spans, f32(low), f32(high))


@derived()
def distance_to_brain(brain: Brain) -> np.ndarray:
    """At most the distance in mm from any point of each coarse voxel to anything that is drawn."""
    slack = 3 * np.sqrt(3)  # half a coarse voxel at each end, and the reach of interpolation
    distance = distance_transform(~_drawn(brain), DISTANCE_SPACING)
    return (distance - slack).astype(np.float32)


@derived()
def _drawn_so_far(brain: Brain) -> np.ndarray:
    """A summed-area table of `_drawn`, after a plane of zeros on each axis."""
    table = np.pad(_drawn(brain), (1, 0)).astype(np.int32)
    return table.cumsum(0, np.int32).cumsum(1, np.int32).cumsum(2, np.int32)


def _drawn(brain: Brain) -> np.ndarray:
    """Whether the brain shows anything in each pair of voxels `2 i - 1` and `2 i`, on all axes."""
    drawn = (brain.image > 0) | (brain.labels.cells > 0)
    drawn = np.pad(drawn, [(1, -(side + 1) % DISTANCE_SPACING) for side in drawn.shape])
    for axis in range(3):
        drawn = np.logical_or(*(drawn.take(range(i, drawn.shape[axis], 2), axis) for i in (0, 1)))
    return drawn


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
def _trim(spans: np.ndarray, nodes: np.ndarray, table: np.ndarray, margin: float) -> None:
    """Shorten spans by a slower, exact test: whether the box around a cell holds anything drawn."""
    for i in range(spans.shape[0]):
        for j in range(spans.shape[1]):
            low, high = spans[i, j, 0], spans[i, j, 1]
            while low < high and _is_empty(nodes, table, margin, i, j, low):
                low += 1
            while low < high and _is_empty(nodes, table, margin, i, j, high - 1):
                high -= 1
            spans[i, j, 0], spans[i, j, 1] = low, high


@inline
def _is_empty(nodes: np.ndarray, table: np.ndarray, margin: float, i: int, j: int, k: int) -> bool:
    a, b = _rows_read(nodes, 0, i, j, k, margin, table.shape[0])
    c, d = _rows_read(nodes, 1, i, j, k, margin, table.shape[1])
    e, f = _rows_read(nodes, 2, i, j, k, margin, table.shape[2])
    upper = table[b, d, f] - table[b, d, e] - table[b, c, f] + table[b, c, e]
    return upper == table[a, d, f] - table[a, d, e] - table[a, c, f] + table[a, c, e]


@inline
def _rows_read(
    nodes: np.ndarray, axis: int, i: int, j: int, k: int, margin: float, rows: int
) -> tuple[int, int]:
    """The start and the stop, in the table, of the voxels that a cell's points read on one axis."""
    low, high = f32(np.inf), f32(-np.inf)
    for corner in range(8):
        at = nodes[axis, u64(i + (corner >> 2)), u64(j + (corner >> 1 & 1)), u64(k + (corner & 1))]
        low, high = low if low < at else at, high if high > at else at
    # A point reads the voxels on both sides of it, and voxel `v` is in row `(v + 1) // 2`.
    # Points beyond the image read its last voxels.
    top, low = f32(rows - 1), min(low, f32(2 * rows - 6))
    start, stop = (low - margin + f32(0.99)) * f32(0.5), (high + margin + f32(4.01)) * f32(0.5)
    return u64(int(clamp(start, top))), u64(int(clamp(stop, top)))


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
