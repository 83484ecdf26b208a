"""Pick the points that lie in a mask, quickly when most lie far from it."""

import numpy as np

from scar_datasets.render.jit import clamp, f32, i32, inline, kernel, u32, u64

RUN = 128
"""Points come in rows along z, so this many together mostly lie beside a box in x or in y."""


@kernel
def select(points: np.ndarray, corner: np.ndarray, live: np.ndarray) -> np.ndarray:
    """The indices of the `[3, n]` points that lie in the live cells of a box of unit cells.

    `live` is bool `[X, Y, Z]`. Points outside the box are looked up in its first cell, which
    saves a branch, so `live[0, 0, 0]` must be false.
    """
    nx, ny, nz = live.shape
    top, flat = (f32(nx - 1), f32(ny - 1), f32(nz - 1)), live.ravel()
    cx, cy, cz = corner[0], corner[1], corner[2]
    picked, cell, count = np.empty(points.shape[1] + 1, u32), np.empty(RUN, u32), u64(0)
    xs, ys, zs = points[0], points[1], points[2]
    for start in range(u64(0), u64(points.shape[1]), u64(RUN)):
        size, any_cell = min(u64(RUN), u64(points.shape[1]) - start), u32(0)
        if _all_miss(xs, start, size, cx, top[0]) or _all_miss(ys, start, size, cy, top[1]):
            continue
        for n in range(size):
            x, y, z = xs[start + n] - cx, ys[start + n] - cy, zs[start + n] - cz
            i, j, k = i32(clamp(x, top[0])), i32(clamp(y, top[1])), i32(clamp(z, top[2]))
            inside = (x >= 0) & (x < top[0]) & (y >= 0) & (y < top[1]) & (z >= 0) & (z < top[2])
            index = u32((i * i32(ny) + j) * i32(nz) + k if inside else 0)
            cell[n], any_cell = index, u32(any_cell | index)
        if any_cell:
            for n in range(size):
                picked[count] = start + n
                count += u64(flat[cell[n]])
    return picked[: int(count)]


@inline
def _all_miss(values: np.ndarray, start: int, count: int, low: float, length: float) -> bool:
    hits = u32(0)
    for n in range(count):
        offset = values[start + n] - low
        hits = u32(hits + u32((offset >= 0) & (offset < length)))
    return not hits
