"""The flow from a source to a sink that keeps the volume of everything in between.

It is a fluid's flow through a porous medium, with conductance `k`, source `s` and uptake `c`:

    v = -k grad(p),   where   -div(k grad p) + c p = s.

So `div v = s - c p`, which is zero wherever there is neither source nor uptake. The pressure `p`
is solved for by finite volumes, on cubic cells.
"""

import numpy as np

from scar_datasets.render.jit import f32, kernel, u64

SPACING = 2
"""The side of a cell in mm. Finer cells blow single voxels of fluid up into bubbles."""
RESIDUAL = 0.01
"""Enough, since volumes are counted and corrected for each subject."""
MAX_ITERATIONS = 500


def potential_flow(conductance: np.ndarray, source: np.ndarray, uptake: np.ndarray) -> np.ndarray:
    """float32 `[X, Y, Z, 3]`: `v` at the lowest corner of each cell.

    The arguments are float32 `[X, Y, Z]`, and `conductance` is zero in the two outer layers.
    """
    faces = np.stack([np.minimum(conductance, np.roll(conductance, -1, a)) for a in range(3)])
    diagonal = SPACING**2 * uptake + sum(k + np.roll(k, 1, a) for a, k in enumerate(faces))
    diagonal[conductance == 0] = 1
    pressure = _conjugate_gradients(faces, diagonal, SPACING**2 * source)
    velocity = np.empty((*pressure.shape, 3), np.float32)
    for axis, face in enumerate(faces):
        through_lower_face = np.roll(face * (pressure - np.roll(pressure, -1, axis)), 1, axis)
        velocity[..., axis] = _mean_across(through_lower_face / SPACING, axis, 1)
    return velocity


def divergence(velocity: np.ndarray) -> np.ndarray:
    """`[X, Y, Z]`: the mean divergence in each cell, of a velocity that is trilinear in it."""
    along = (np.roll(velocity[..., a], -1, a) - velocity[..., a] for a in range(3))
    return np.sum([_mean_across(f32(v / SPACING), a, -1) for a, v in enumerate(along)], axis=0)


def _mean_across(values: np.ndarray, axis: int, shift: int) -> np.ndarray:
    """Average four neighbours across `axis`: faces onto a corner, or edges into a cell."""
    for other in (axis + 1) % 3, (axis + 2) % 3:
        values = (values + np.roll(values, shift, other)) / 2
    return values


def _conjugate_gradients(faces: np.ndarray, diagonal: np.ndarray, right: np.ndarray) -> np.ndarray:
    """With Jacobi's preconditioner. SciPy's sums with BLAS, whose bits differ between machines."""
    solution, residual, image = np.zeros_like(right), right.copy(), np.zeros_like(right)
    direction = residual / diagonal
    norm = first_norm = (residual * direction).sum()
    for _ in range(MAX_ITERATIONS):
        if norm <= RESIDUAL**2 * first_norm:
            break
        _multiply(faces, diagonal, direction, image)
        length = norm / (direction * image).sum()
        solution += length * direction
        residual -= length * image
        scaled = residual / diagonal
        previous, norm = norm, (residual * scaled).sum()
        direction *= norm / previous
        direction += scaled
    return solution


@kernel
def _multiply(faces: np.ndarray, diagonal: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """The seven-point stencil. Rows run on into each other, since their ends conduct nothing."""
    x, y, z = u64(values.shape[1] * values.shape[2]), u64(values.shape[2]), u64(1)
    kx, ky, kz = faces[0].ravel(), faces[1].ravel(), faces[2].ravel()
    p, d, result = values.ravel(), diagonal.ravel(), out.ravel()
    for n in range(x, u64(len(p)) - x):
        above = kx[n] * p[n + x] + ky[n] * p[n + y] + kz[n] * p[n + z]
        below = kx[n - x] * p[n - x] + ky[n - y] * p[n - y] + kz[n - z] * p[n - z]
        result[n] = d[n] * p[n] - above - below
