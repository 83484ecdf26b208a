"""Bound the slope of an interpolated velocity field, which says how long a step cannot fold."""

import numpy as np

from scar_datasets.render.jit import f32, inline, kernel, u64


@kernel
def steepest_slope(field: np.ndarray) -> float:
    """The greatest Frobenius norm of any cell's steepest edges, per cell's side.

    `field` is `[X, Y, Z, 4]`, and zero in its two outer layers, so rows may run into each other.
    """
    nx, ny, nz, _ = field.shape
    x, y, z = u64(ny * nz), u64(nz), u64(1)
    edges, greatest = np.zeros((3, 2 * x + y + z), f32), np.zeros(x, f32)
    flat = field.ravel()
    for plane in range(nx - 1):
        for axis, stride in enumerate((x, y, z)):
            # The squares of the edges that leave the nodes of the last plane, and of this one.
            squares, low = edges[axis], flat[4 * plane * ny * nz :]
            high = low[u64(4) * stride :]
            for n in range(x):
                m = u64(4) * n
                a, b = f32(high[m]) - f32(low[m]), f32(high[m + z]) - f32(low[m + z])
                c = f32(high[m + u64(2)]) - f32(low[m + u64(2)])
                squares[n], squares[x + n] = squares[x + n], a * a + b * b + c * c
        along_x, along_y, along_z = edges[0], edges[1], edges[2]
        for n in range(x):
            square = _greatest(along_x, n, y, z) + _greatest(along_y, n, x, z)
            square += _greatest(along_z, n, x, y)
            greatest[n] = greatest[n] if greatest[n] > square else square
    return np.sqrt(greatest.max())


@inline
def _greatest(values: np.ndarray, n: int, one: int, other: int) -> float:
    a, b, c, d = values[n], values[n + one], values[n + other], values[n + one + other]
    a, c = a if a > b else b, c if c > d else d
    return a if a > c else c
