"""Walk over the voxels of a head that is turned or bent, so that rows cross the anatomy's cells.

A voxel's *place* is its position in nodes of the anatomy. It is the sum of three `Terms`, one for
each of its indices, so it has the same bits in any window.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from scar_datasets.render.jit import f32, inline, kernel, u64
from scar_datasets.render.slabs import SLAB_POINTS

Terms = tuple[np.ndarray, ...]
"""float32 `[3, X]`, `[3, Y]` and `[3, Z]`."""


def iterate_runs(spans: np.ndarray, to_voxels: np.ndarray, shape: tuple[int, ...]) -> Iterator:
    """The `Slab.runs` that hold every voxel in the cells of `spans`, a slab at a time.

    Args:
        to_voxels: `[3, 4]`, from places to indices of a grid of the given shape.
    """
    runs = _runs(spans, to_voxels, *shape)
    slab_of_run = (runs[:, 1].cumsum() - runs[:, 1]) // SLAB_POINTS
    starts = np.flatnonzero(np.diff(slab_of_run, prepend=-1))
    return (runs[start:stop] for start, stop in pairwise([*starts, len(runs)]))


@kernel
def clip_runs(
    runs: np.ndarray, starts: np.ndarray, stops: np.ndarray, depth: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cut runs to `[X, Y]` ranges along z. Returns them in the grid, and in the slab's points."""
    in_grid, in_slab, count, done = np.empty_like(runs), np.empty_like(runs), 0, 0
    for row in range(len(runs)):
        line, low = divmod(runs[row, 0], depth)
        x, y = divmod(line, starts.shape[1])
        start, stop = max(low, starts[x, y]), min(low + runs[row, 1], stops[x, y])
        if start < stop:
            in_grid[count, 0], in_slab[count, 0] = line * depth + start, done + start - low
            in_grid[count, 1] = in_slab[count, 1] = stop - start
            count += 1
        done += runs[row, 1]
    return in_grid[:count], in_slab[:count]


@kernel
def places_of(runs: np.ndarray, terms: Terms) -> np.ndarray:
    """float32 `[3, n]`: the places of the voxels in some runs."""
    xs, ys, zs = terms
    places, done = np.empty((3, runs[:, 1].sum()), f32), 0
    for row in range(len(runs)):
        line, low = divmod(runs[row, 0], zs.shape[1])
        x, y = divmod(line, ys.shape[1])
        for axis in range(3):
            start, along, out = xs[axis, x] + ys[axis, y], zs[axis, low:], places[axis, done:]
            for z in range(u64(runs[row, 1])):
                out[z] = start + along[z]
        done += runs[row, 1]
    return places


@kernel
def _runs(spans: np.ndarray, to_voxels: np.ndarray, nx: int, ny: int, nz: int) -> np.ndarray:
    """A row enters and leaves the cells through outer ones, so only their boxes are drawn."""
    low, high = np.full((nx, ny), nz), np.zeros((nx, ny), np.int64)
    for i in range(spans.shape[0]):
        for j in range(spans.shape[1]):
            inner_low, inner_high = spans[i, j, 0] + 1, spans[i, j, 1] - 1
            for a, b in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                is_there = 0 <= a < spans.shape[0] and 0 <= b < spans.shape[1]
                inner_low = max(inner_low, spans[a, b, 0]) if is_there else inner_low
                inner_high = min(inner_high, spans[a, b, 1]) if is_there else 0
            for k in range(spans[i, j, 0], spans[i, j, 1]):
                if inner_low <= k < inner_high:
                    continue
                x0, x1 = _voxels_of_cell(to_voxels[0], i, j, k)
                y0, y1 = _voxels_of_cell(to_voxels[1], i, j, k)
                z0, z1 = _voxels_of_cell(to_voxels[2], i, j, k)
                for x in range(max(x0, 0), min(x1, nx)):
                    for y in range(max(y0, 0), min(y1, ny)):
                        low[x, y], high[x, y] = min(low[x, y], z0), max(high[x, y], z1)
    runs, count = np.empty((nx * ny, 2), np.int64), 0
    for x in range(nx):
        for y in range(ny):
            start, stop = max(low[x, y], 0), min(high[x, y], nz)
            if start < stop:
                runs[count, 0], runs[count, 1] = (x * ny + y) * nz + start, stop - start
                count += 1
    return runs[:count]


@inline
def _voxels_of_cell(row: np.ndarray, i: int, j: int, k: int) -> tuple[int, int]:
    """The start and the stop, along one axis of the grid, of the box around a cell."""
    centre = row[0] * (i + 0.5) + row[1] * (j + 0.5) + row[2] * (k + 0.5) + row[3]
    half = 0.501 * (abs(row[0]) + abs(row[1]) + abs(row[2]))
    return int(np.ceil(centre - half)), int(np.floor(centre + half)) + 1
