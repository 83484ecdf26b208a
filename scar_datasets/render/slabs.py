"""Walk over the voxels of a grid that may show brain, and say where each lies in brain space.

Everything else in the renderer works on the flat lists of points that `iterate_slabs` yields. They
come a slab at a time, so that they stay in the processor's cache from one step to the next.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scar_datasets.render.jit import clamp, f32, inline, kernel, last_cell, u64

SLAB_POINTS = 2**15


class Slab(NamedTuple):
    """Some voxels of a grid, in C order. Both arrays are reused for the next slab."""

    points: np.ndarray
    """float32 `[3, n]`: each voxel's position in brain space."""
    runs: np.ndarray
    """`[rows, 2]`: the flat index and the length of each unbroken run of these voxels."""

    def scatter(self, values: np.ndarray, volume: np.ndarray) -> None:
        """Write `[C, n]` values, one column for each point, into a `[C, X, Y, Z]` array."""
        _scatter(values, self.runs, volume)

    def replace_points(self, runs: np.ndarray, points: np.ndarray) -> None:
        """Overwrite some runs of its points, each given by its start and its length."""
        _scatter(points, runs, self.points)


def iterate_slabs(
    nodes: np.ndarray, spans: np.ndarray, axes: Sequence[np.ndarray]
) -> Iterator[Slab]:
    """Interpolate an anatomy's `nodes` at every voxel that lies in the cells of `spans`.

    Args:
        nodes: float32 `[3, x, y, z]`.
        spans: `[x - 1, y - 1, 2]`: for each column of cells, the range along z to visit.
        axes: The positions of the grid's voxels along x, y and z, in nodes.
    """
    xs, ys, zs = axes
    columns, voxel_spans = _upsample_z(nodes, spans, xs, ys, zs)
    points = np.empty(3 * (SLAB_POINTS + len(ys) * len(zs)), np.float32)
    runs = np.empty((len(xs) * len(ys), 2), np.int64)
    x = 0
    while x < len(xs):
        x, count, rows = _fill_slab(columns, voxel_spans, xs, ys, x, points, runs)
        if count:
            yield Slab(points[: 3 * count].reshape(3, count), runs[:rows])


@kernel
def _upsample_z(
    nodes: np.ndarray, spans: np.ndarray, xs: np.ndarray, ys: np.ndarray, zs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate along z first, so that the later loops run along whole rows of voxels.

    Returns `[x, y, 3, Z]` columns, of which only those beside a visited cell are filled, and
    `spans` in voxels.
    """
    _, nx, ny, nz = nodes.shape
    first_voxel = np.searchsorted(zs, np.arange(nz).astype(f32))
    voxel_spans = np.zeros_like(spans)
    for i in _cells_hit(xs, nx):
        for j in _cells_hit(ys, ny):
            for end in range(2):
                voxel_spans[i, j, end] = first_voxel[spans[i, j, end]]
    columns = np.empty((nx, ny, 3, len(zs)), f32)
    cell = np.array([u64(clamp(z, last_cell(nz))) for z in zs])
    fraction = zs - cell.astype(f32)
    for i in range(nx):
        for j in range(ny):
            low, high = len(zs), 0
            for a in range(max(i - 1, 0), min(i + 1, nx - 1)):
                for b in range(max(j - 1, 0), min(j + 1, ny - 1)):
                    if voxel_spans[a, b, 0] < voxel_spans[a, b, 1]:
                        low, high = min(low, voxel_spans[a, b, 0]), max(high, voxel_spans[a, b, 1])
            for z in range(u64(low), u64(high)):
                k, t = cell[z], fraction[z]
                for axis in range(3):
                    below = nodes[axis, i, j, k]
                    columns[i, j, axis, z] = below + (nodes[axis, i, j, k + u64(1)] - below) * t
    return columns, voxel_spans


@inline
def _cells_hit(positions: np.ndarray, nodes: int) -> np.ndarray:
    hit = np.zeros(nodes - 1, np.bool_)
    for at in positions:
        if 0 <= at < nodes - 1:
            hit[int(at)] = True
    return np.flatnonzero(hit)


@kernel
def _fill_slab(
    columns: np.ndarray,
    spans: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    x: int,
    points: np.ndarray,
    runs: np.ndarray,
) -> tuple[int, int, int]:
    """List the planes from `x` on until the slab is full. Returns the next plane and the sizes."""
    nx, ny, _, depth = columns.shape
    count = rows = 0
    while x < len(xs) and count < SLAB_POINTS:
        for y in range(len(ys)):
            if 0 <= xs[x] < nx - 1 and 0 <= ys[y] < ny - 1:
                low, high = spans[int(xs[x]), int(ys[y]), 0], spans[int(xs[x]), int(ys[y]), 1]
                if low < high:
                    runs[rows, 0], runs[rows, 1] = (x * len(ys) + y) * depth + low, high - low
                    count, rows = count + high - low, rows + 1
        x += 1
    flat, done = columns.ravel(), 0
    for row in range(rows):
        line, low = divmod(runs[row, 0], depth)
        at_x, at_y = xs[line // len(ys)], ys[line % len(ys)]
        i, j = int(at_x), int(at_y)
        s, t = at_x - f32(i), at_y - f32(j)
        for axis in range(3):
            a = u64(((i * ny + j) * 3 + axis) * depth + low)
            b, c, d = a + u64(3 * depth), a + u64(3 * depth * ny), a + u64(3 * depth * (ny + 1))
            out = u64(axis * count + done)
            for z in range(u64(runs[row, 1])):
                near = flat[a + z] + (flat[b + z] - flat[a + z]) * t
                far = flat[c + z] + (flat[d + z] - flat[c + z]) * t
                points[out + z] = near + (far - near) * s
        done += runs[row, 1]
    return x, count, rows


@kernel
def _scatter(values: np.ndarray, runs: np.ndarray, volume: np.ndarray) -> None:
    for channel in range(len(volume)):
        source, flat, done = values[channel], volume[channel].reshape(-1), u64(0)
        for row in range(len(runs)):
            start, length = u64(runs[row, 0]), u64(runs[row, 1])
            for z in range(length):
                flat[start + z] = source[done + z]
            done += length
