"""The dense field that carries one rendering of a subject onto another."""

import numpy as np

from scar_datasets.render.fields import Field
from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import clamp, determinant, f32, inline, kernel, last_cell, trilinear
from scar_datasets.render.scene import Scene


def displacement(factual: Scene, counterfactual: Scene, grid: Grid) -> np.ndarray:
    """float32 `[3, X, Y, Z]` in mm: the tissue at `x` in the counterfactual was at `x + d(x)`.

    It is exactly zero where nothing moved, and outside the counterfactual's brain.
    """
    field = np.zeros((3, *grid.shape), np.float32)
    brain = counterfactual.render(grid, blur=False)["labels"][0] > 0
    voxels = np.nonzero(brain)
    world = np.stack([axis[index] for axis, index in zip(grid.axes, voxels, strict=True)])
    wanted = _to_template(counterfactual, world)
    moved = (wanted != _to_template(factual, world)).any(axis=0)
    world, wanted = world[:, moved], np.ascontiguousarray(wanted[:, moved])

    anatomy, cell = factual.warp.anatomy, counterfactual.warp.anatomy.cell[:, None]
    factual.edit.move_back(wanted)
    if factual.warp.mass:
        wanted = _before_shift(factual.warp.mass, wanted)
    centre = anatomy.centre[:, None]
    found = _invert(anatomy.field.values, wanted, f32(world / cell + centre))
    field[:, *(index[moved] for index in voxels)] = (found - centre) * anatomy.cell[:, None] - world
    return field


def _before_shift(shift: Field, points: np.ndarray) -> np.ndarray:
    """The `[3, n]` points `p` for which `p + shift(p)` is `points`."""
    corner, spacing = shift.corner[:, None], f32(shift.spacing)
    nodes = np.indices(shift.values.shape[:3], np.float32) * spacing + corner[..., None, None]
    mapping = Field.of(nodes + np.moveaxis(shift.values[..., :3], 3, 0), np.zeros(3), 1)
    return _invert(mapping.values, points, (points - corner) / spacing) * spacing + corner


def _to_template(scene: Scene, world: np.ndarray) -> np.ndarray:
    points = scene.warp.anatomy.to_template(world)
    if scene.warp.mass:
        points += scene.warp.mass.at(points)
    scene.edit.move(points)
    return points


@kernel
def _invert(values: np.ndarray, targets: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Solve `values(p) = target` for each of `[3, n]` points, by Newton steps of limited length."""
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
