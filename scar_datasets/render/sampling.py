"""Read a brain's labels and intensities at float32 `[3, n]` points in brain space."""

import numpy as np

from scar_datasets.anatomy.label_map import LabelMap
from scar_datasets.render.jit import (
    CHUNK,
    clamp,
    f32,
    i32,
    inline,
    kernel,
    last_cell,
    load_pair,
    u32,
    u64,
)

RAMP_MM = 0.15
"""The width of a soft boundary. A narrow one keeps soft counts near the delivered label counts."""


@kernel
def nearest_labels(labels: LabelMap, points: np.ndarray) -> np.ndarray:
    """The label of the nearest 0.5 mm voxel."""
    nx, ny, nz = labels.cells.shape
    tx, ty, tz = f32(2 * nx - 2), f32(2 * ny - 2), f32(2 * nz - 2)
    cells, patterns = labels.cells.ravel(), labels.patterns.ravel()
    out = np.empty(points.shape[1], np.uint8)
    cell, place = np.empty(CHUNK, u32), np.empty(CHUNK, u32)
    for start in range(0, len(out), CHUNK):
        x, y, z = points[0, start:], points[1, start:], points[2, start:]
        part = out[start : start + CHUNK]
        for n in range(len(part)):
            i = i32(clamp(x[n] * f32(2) + f32(0.5), tx))
            j = i32(clamp(y[n] * f32(2) + f32(0.5), ty))
            k = i32(clamp(z[n] * f32(2) + f32(0.5), tz))
            cell[n], place[n] = _address(i, j, k, ny, nz)
        for n in range(len(part)):
            part[n] = patterns[u64(cells[cell[n]]) * u64(8) + u64(place[n])]
    return out


@inline
def _address(i: int, j: int, k: int, ny: int, nz: int) -> tuple[int, int]:
    """A 0.5 mm voxel's cell and its place in that. The casts keep vector lanes at 32 bits."""
    a, b, c = u32(i), u32(j), u32(k)
    cell = (u32(a >> u32(1)) * u32(ny) + u32(b >> u32(1))) * u32(nz) + u32(c >> u32(1))
    return u32(cell), u32((a & u32(1)) * u32(4) + (b & u32(1)) * u32(2) + (c & u32(1)))


@kernel
def count_labels(labels: np.ndarray) -> np.ndarray:
    """A histogram of 256 bins, of a flat uint8 array.

    Eight labels are read as one word, which is mostly background. Neighbours go to separate
    tallies, since they mostly agree, and adding to one counter twice in a row is slow.
    """
    tallies = np.zeros((8, 264), np.int32)
    whole = len(labels) // 8 * 8
    empty = 0
    for word in labels[:whole].view(np.uint64):
        if word:
            for lane in range(8):
                tallies[lane, word >> u64(8 * lane) & u64(255)] += 1
        else:
            empty += 8
    tallies[0, 0] += empty
    for n in range(whole, len(labels)):
        tallies[0, labels[n]] += 1
    return tallies.sum(axis=0)[:256]


@kernel
def soft_counts(labels: LabelMap, points: np.ndarray) -> np.ndarray:
    """Like counting the nearest labels, but continuous: a point on a boundary is shared."""
    nx, ny, nz = labels.cells.shape
    tx, ty, tz = last_cell(2 * nx - 1), last_cell(2 * ny - 1), last_cell(2 * nz - 1)
    cells, patterns, counts = labels.cells.ravel(), labels.patterns.ravel(), np.zeros((8, 264))
    for n in range(u64(points.shape[1])):
        x = clamp(points[0, n] * f32(2), tx)
        y = clamp(points[1, n] * f32(2), ty)
        z = clamp(points[2, n] * f32(2), tz)
        i, j, k = int(x), int(y), int(z)
        s, t, u = _ramp(x - f32(i)), _ramp(y - f32(j)), _ramp(z - f32(k))
        for corner in range(8):
            a, b, c = corner >> 2, corner >> 1 & 1, corner & 1
            weight = (s if a else 1 - s) * (t if b else 1 - t) * (u if c else 1 - u)
            cell, place = _address(i + a, j + b, k + c, ny, nz)
            counts[corner, patterns[u64(cells[u64(cell)]) * u64(8) + u64(place)]] += weight
    return counts.sum(axis=0)[:256]


@inline
def _ramp(fraction: float) -> float:
    return np.float64(clamp((fraction - f32(0.5)) * f32(0.5 / RAMP_MM) + f32(0.5), f32(1)))


@kernel
def interpolate(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Trilinear interpolation of a uint8 image at 1 mm, with 255 as 1.

    Only the middle loop cannot be vectorised. It packs the corners of a cell's near and far x
    faces into the bytes of two numbers.
    """
    nx, ny, nz = image.shape
    tx, ty, tz = last_cell(nx), last_cell(ny), last_cell(nz)
    flat, out, where = image.ravel(), np.empty(points.shape[1], f32), np.empty(CHUNK, u32)
    next_y, next_x, next_both = flat[nz:], flat[ny * nz :], flat[ny * nz + nz :]
    near, far = np.empty(CHUNK, u32), np.empty(CHUNK, u32)
    s, t, u = np.empty(CHUNK, f32), np.empty(CHUNK, f32), np.empty(CHUNK, f32)
    for start in range(0, len(out), CHUNK):
        xs, ys, zs = points[0, start:], points[1, start:], points[2, start:]
        part = out[start : start + CHUNK]
        for n in range(u64(len(part))):
            x, y, z = clamp(xs[n], tx), clamp(ys[n], ty), clamp(zs[n], tz)
            i, j, k = i32(x), i32(y), i32(z)
            s[n], t[n], u[n] = x - f32(i), y - f32(j), z - f32(k)
            where[n] = (i * ny + j) * nz + k
        for n in range(u64(len(part))):
            at = u64(where[n])
            near[n] = u32(load_pair(flat, at)) | u32(load_pair(next_y, at)) << u32(16)
            far[n] = u32(load_pair(next_x, at)) | u32(load_pair(next_both, at)) << u32(16)
        for n in range(u64(len(part))):
            low, high = _bilinear(near[n], t[n], u[n]), _bilinear(far[n], t[n], u[n])
            part[n] = (low + (high - low) * s[n]) * f32(1 / 255)
    return out


@inline
def _bilinear(corners: int, t: float, u: float) -> float:
    a, b = f32(i32(corners & 255)), f32(i32(corners >> 8 & 255))
    c, d = f32(i32(corners >> 16 & 255)), f32(i32(corners >> 24))
    near, far = a + (b - a) * u, c + (d - c) * u
    return near + (far - near) * t
