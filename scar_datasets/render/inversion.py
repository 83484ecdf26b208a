"""Invert a map that is given on a grid."""

import numpy as np

from scar_datasets.render.jit import clamp, determinant, f32, inline, kernel, last_cell, trilinear


@kernel
def invert(values: np.ndarray, targets: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Solve `values(p) = target` for each of `[3, n]` points, by Newton steps of limited length.

    `values` is a `[X, Y, Z, 4]` field; `start` and the result are in its nodes. The Jacobian is
    taken by differences over `h`, and solved by Cramer's rule. A step that does not lower the
    error shortens the next ones.
    """
    found, h = start.copy(), f32(0.02)
    for n in range(targets.shape[1]):
        x, y, z, limit, previous = found[0, n], found[1, n], found[2, n], 0.5, np.inf
        for _ in range(100):
            u, v, w = _at(values, x, y, z)
            p, q, r = targets[0, n] - u, targets[1, n] - v, targets[2, n] - w
            error = p * p + q * q + r * r
            if error < 1e-6:
                break
            limit, previous = limit * (0.6 if error >= previous else 1), error
            a, d, g = _at(values, x + h, y, z)
            b, e, k = _at(values, x, y + h, z)
            c, f, m = _at(values, x, y, z + h)
            a, b, c = a - u, b - u, c - u
            d, e, f = d - v, e - v, f - v
            g, k, m = g - w, k - w, m - w
            scale = h / max(determinant(a, b, c, d, e, f, g, k, m), 1e-9)
            dx = scale * determinant(p, b, c, q, e, f, r, k, m)
            dy = scale * determinant(a, p, c, d, q, f, g, r, m)
            dz = scale * determinant(a, b, p, d, e, q, g, k, r)
            shrink = limit / max(np.sqrt(dx * dx + dy * dy + dz * dz), limit)
            x, y, z = f32(x + shrink * dx), f32(y + shrink * dy), f32(z + shrink * dz)
        found[0, n], found[1, n], found[2, n] = x, y, z
    return found


@inline
def _at(values: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    nx, ny, nz, _ = values.shape
    x, y, z = clamp(x, last_cell(nx)), clamp(y, last_cell(ny)), clamp(z, last_cell(nz))
    return trilinear(values, x, y, z)
