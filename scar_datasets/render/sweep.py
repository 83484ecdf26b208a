"""Walk over the voxels of a grid that may show brain, and say where each lies in the template.

Everything else in the renderer works on the flat lists of points that `sweep` yields. They come a
slab at a time, so that they stay in the processor's cache from one step to the next.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import clamp, f32, i32, inline, kernel, last_cell, u64

SLAB_POINTS = 2**15
DISTANCE_SPACING = 2
"""Voxel size of the map of distances to the brain, in mm."""


class Slab(NamedTuple):
    """Some voxels of a grid, in C order. Both arrays are reused for the next slab."""

    points: np.ndarray
    """float32 `[3, n]`: each voxel's position in the template."""
    runs: np.ndarray
    """`[rows, 2]`: the flat index and the length of each unbroken run of these voxels."""
    start: int
    """How many points the slabs before this one had."""

    def scatter(self, values: np.ndarray, volume: np.ndarray) -> None:
        """Write one value for each point into a C-contiguous `[X, Y, Z]` array."""
        _scatter(values, self.runs, volume.reshape(-1))


def find_spans(anatomy: Anatomy, distance: np.ndarray, margin: float) -> np.ndarray:
    """For each column of cells, the range along z of those within `margin` mm of the brain.

    `distance` is a lower bound on the distance to the brain. Returns `[x - 1, y - 1, 2]`.
    """
    return _find_spans(anatomy.nodes, distance, f32(margin))


def sweep(anatomy: Anatomy, spans: np.ndarray, grid: Grid) -> Iterator[Slab]:
    """Yield every voxel of `grid` that lies in the cells of `spans`. The rest are background."""
    xs, ys, zs = anatomy.coordinates(grid)
    first_voxel = np.searchsorted(zs, np.arange(anatomy.nodes.shape[3]))
    voxel_spans = first_voxel[spans]
    columns = _upsample_z(anatomy.nodes, spans, first_voxel, zs)
    points = np.empty(3 * (SLAB_POINTS + len(ys) * len(zs)), np.float32)
    runs = np.empty((len(xs) * len(ys), 2), np.int64)
    x = start = 0
    while x < len(xs):
        x, count, rows = _fill_slab(columns, voxel_spans, xs, ys, x, points, runs)
        if count:
            yield Slab(points[: 3 * count].reshape(3, count), runs[:rows], start)
            start += count


@kernel
def _find_spans(nodes: np.ndarray, distance: np.ndarray, margin: float) -> np.ndarray:
    """A cell's image lies in the hull of its corners' images, so in a ball around their mean."""
    _, nx, ny, nz = nodes.shape
    cells = u64((ny - 1) * nz - 1)
    centres, radii = np.empty((3, cells), f32), np.empty(cells, f32)
    lookups = np.empty(cells, i32)
    spans = np.zeros((nx - 1, ny - 1, 2), np.int64)
    corners = np.array([a + b + c for a in (0, ny * nz) for b in (0, nz) for c in (0, 1)])
    flat, distances = nodes.reshape(3, -1), distance.ravel()
    for i in range(nx - 1):
        centres[:], radii[:], lookups[:] = 0, 0, 0
        for axis in range(3):
            centre, side = centres[axis], i32(distance.shape[axis])
            for corner in corners:
                values = flat[axis, i * ny * nz + corner :]
                for n in range(cells):
                    centre[n] += values[n] * f32(1 / 8)
            for n in range(cells):
                voxel = clamp(centre[n] * f32(1 / DISTANCE_SPACING) + f32(0.5), f32(side - 1))
                lookups[n] = lookups[n] * side + i32(voxel)
        cx, cy, cz = centres[0], centres[1], centres[2]
        for corner in corners:
            first = i * ny * nz + corner
            x, y, z = flat[0, first:], flat[1, first:], flat[2, first:]
            for n in range(cells):
                square = (x[n] - cx[n]) ** 2 + (y[n] - cy[n]) ** 2 + (z[n] - cz[n]) ** 2
                radii[n] = radii[n] if radii[n] > square else square
        for j in range(ny - 1):
            low, high = 0, nz - 1
            while low < high and _far(distances, lookups, radii, margin, j * nz + low):
                low += 1
            while low < high and _far(distances, lookups, radii, margin, j * nz + high - 1):
                high -= 1
            spans[i, j, 0], spans[i, j, 1] = low, high
    return spans


@inline
def _far(
    distances: np.ndarray, lookups: np.ndarray, radii: np.ndarray, margin: float, cell: int
) -> bool:
    gap = distances[u64(lookups[u64(cell)])] - margin
    return gap > 0 and gap * gap > radii[u64(cell)]


@kernel
def _upsample_z(
    nodes: np.ndarray, spans: np.ndarray, first_voxel: np.ndarray, zs: np.ndarray
) -> np.ndarray:
    """Interpolate along z first, where voxels and nodes do not line up: `[x, y, 3, Z]`."""
    _, nx, ny, nz = nodes.shape
    columns = np.empty((nx, ny, 3, len(zs)), f32)
    cell = np.array([u64(clamp(z, last_cell(nz))) for z in zs])
    fraction = zs - cell.astype(f32)
    for i in range(nx):
        for j in range(ny):
            low, high = nz - 1, 0
            for a in range(max(i - 1, 0), min(i + 1, nx - 1)):
                for b in range(max(j - 1, 0), min(j + 1, ny - 1)):
                    if spans[a, b, 0] < spans[a, b, 1]:
                        low, high = min(low, spans[a, b, 0]), max(high, spans[a, b, 1])
            for axis in range(3):
                source, column = nodes[axis, i, j], columns[i, j, axis]
                for z in range(u64(first_voxel[low]), u64(first_voxel[high])):
                    below = source[cell[z]]
                    column[z] = below + (source[cell[z] + u64(1)] - below) * fraction[z]
    return columns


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
def _scatter(values: np.ndarray, runs: np.ndarray, flat: np.ndarray) -> None:
    done = u64(0)
    for row in range(len(runs)):
        start, length = u64(runs[row, 0]), u64(runs[row, 1])
        for z in range(length):
            flat[start + z] = values[done + z]
        done += length
