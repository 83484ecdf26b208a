"""The velocity field that moves one region's boundary (Eqs. 4 to 8 of the SCAR paper).

With `d` the signed distance to the boundary and `b` the band's half-width,

    v = grad(d) * (1 - (d / b)^2)^2   where |d| < b, and 0 elsewhere.

The weight reaches zero smoothly, where the paper's Gaussian is cut off. `d` is smoothed and its
gradient is not normalised, so `v` also fades where opposite walls of a thin region meet.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.render.fields import Field
from scar_datasets.render.jit import clamp, f32, i32, inline, kernel, trilinear, u32, u64

SMOOTHING_MM = 0.8
CHUNK = 128


@dataclass(frozen=True, eq=False)
class Band:
    """A region's velocity field, on the part of the template's 1 mm grid that it covers."""

    label: int
    width: float
    corner: np.ndarray
    """`[3]`: the template position of the field's first voxel."""
    field: np.ndarray
    """float32 `[X, Y, Z, 4]`: `v`, at most 1 long, and padding."""
    live: np.ndarray
    """bool `[X, Y, Z]`: whether `v` acts in the cell above each voxel. The first never does."""
    step: float
    """A step of this length along `v` cannot fold."""

    def move(self, points: np.ndarray, strength: float) -> None:
        """Grow the region by about `strength` mm, by pulling the `[3, n]` points inwards, in place.

        The flow is whole steps and then a part of one. Each is invertible, and the result is
        continuous in `strength`. Points outside the band keep their bits.
        """
        if strength:
            _move(points, self.field, f32(self.corner), self.live, self._steps(strength))

    def move_back(self, points: np.ndarray, strength: float) -> None:
        """Undo `move`. Each step is a contraction, so iterating it converges to its inverse."""
        for step in self._steps(strength)[::-1]:
            picked = select(points, f32(self.corner), ndimage.maximum_filter(self.live, 3))
            guess = target = points.take(picked, axis=1)
            for _ in range(40):
                guess = target - step * Field(self.field, f32(self.corner), 1).at(guess)
            points[:, picked] = guess

    def _steps(self, strength: float) -> np.ndarray:
        whole, part = divmod(abs(strength), self.step)
        return f32([self.step] * int(whole) + [part]) * f32(-np.sign(strength))


def default_width(atlas: Atlas, region: str) -> float:
    """Half-width in mm: wide for ventricles, which can more than double, and for thick regions."""
    if "lateral_ventricle" in region and "inferior" not in region:
        return 6.0
    _, share = _share(atlas, atlas.regions[region], 2)
    area = sum(np.abs(np.diff(share, axis=axis)).sum() for axis in range(3)) / 1.5
    return float(np.clip(np.round(1 + share.sum() / area), 2, 6))


@lru_cache(maxsize=64)
def make_band(atlas: Atlas, region: str, width: float | None = None) -> Band:
    """Build a region's band, of its default width unless one is given."""
    width = width or default_width(atlas, region)
    corner, share = _share(atlas, atlas.regions[region], int(np.ceil(width)) + 3)
    distance = np.where(share == 0, ndimage.distance_transform_edt(share == 0), 0.5 - share)
    distance = np.where(share == 1, -ndimage.distance_transform_edt(share == 1), distance)
    distance = ndimage.gaussian_filter(f32(distance), SMOOTHING_MM)
    weight = np.maximum(1 - (distance / f32(width)) ** 2, 0) ** 2
    field = np.zeros((*share.shape, 4), np.float32)
    for axis in range(3):
        field[..., axis] = np.gradient(distance, axis=axis) * weight
    field /= np.maximum(np.sqrt(np.einsum("...c,...c", field, field)), 1)[..., None]
    live = ndimage.maximum_filter(weight > 0, 2, origin=-1)
    return Band(atlas.regions[region], width, corner, field, live, 0.8 / _lipschitz(field, live))


def _share(atlas: Atlas, label: int, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The corner of a box around a region, and the share of each 1 mm voxel that it fills."""
    corner, shape = atlas.labels.bounds(label)
    corner, shape = corner - margin, shape + 2 * margin
    share = (atlas.labels.fine(corner - 1, shape + 2) == label).view(np.uint8)
    for _ in range(3):
        share = np.moveaxis(share[1:-3:2] + 2 * share[2:-2:2] + share[3:-1:2], 0, -1)
    return corner, np.ascontiguousarray(share, np.float32) / 64


@kernel
def _lipschitz(field: np.ndarray, live: np.ndarray) -> float:
    """Bound the interpolated field's slope by the Frobenius norm of each cell's steepest edges."""
    greatest = f32(0)
    nx, ny, nz, _ = field.shape
    for i in range(nx - 1):
        for j in range(ny - 1):
            for k in range(nz - 1):
                if live[i, j, k]:
                    x = y = z = f32(0)
                    for a in range(2):
                        for b in range(2):
                            x = max(x, _edge(field, (i, j + a, k + b), (i + 1, j + a, k + b)))
                            y = max(y, _edge(field, (i + a, j, k + b), (i + a, j + 1, k + b)))
                            z = max(z, _edge(field, (i + a, j + b, k), (i + a, j + b, k + 1)))
                    greatest = max(greatest, x + y + z)
    return np.sqrt(greatest)


@inline
def _edge(field: np.ndarray, start: tuple[int, int, int], end: tuple[int, int, int]) -> float:
    square = f32(0)
    for axis in range(3):
        square += (field[(*end, axis)] - field[(*start, axis)]) ** 2
    return square


@kernel
def select(points: np.ndarray, corner: np.ndarray, live: np.ndarray) -> np.ndarray:
    """The indices of the `[3, n]` points that lie in the live 1 mm cells of a box."""
    nx, ny, nz = live.shape
    top, flat = (f32(nx - 1), f32(ny - 1), f32(nz - 1)), live.ravel()
    cx, cy, cz = corner[0], corner[1], corner[2]
    picked, cell, count = np.empty(points.shape[1] + 1, u32), np.empty(CHUNK, u32), u64(0)
    for start in range(u64(0), u64(points.shape[1]), u64(CHUNK)):
        size, any_cell = min(u64(CHUNK), u64(points.shape[1]) - start), u32(0)
        if _misses(points[0, start:], size, cx, top[0]) or _misses(
            points[1, start:], size, cy, top[1]
        ):
            continue
        for n in range(size):
            m = start + n
            x, y, z = points[0, m] - cx, points[1, m] - cy, points[2, m] - cz
            i, j, k = i32(clamp(x, top[0])), i32(clamp(y, top[1])), i32(clamp(z, top[2]))
            index = (i * ny + j) * nz + k
            inside = u32(index if _in_box(x, y, z, top) else 0)
            cell[n], any_cell = inside, u32(any_cell | inside)
        if any_cell:
            for n in range(size):
                picked[count] = start + n
                count += u64(flat[cell[n]])
    return picked[: int(count)]


@inline
def _misses(values: np.ndarray, count: int, low: float, length: float) -> bool:
    """Points come in rows along z, so most chunks lie wholly beside a box in x or y."""
    hits = u32(0)
    for n in range(count):
        hits = u32(hits + u32((values[n] - low >= 0) & (values[n] - low < length)))
    return not hits


@inline
def _in_box(x: float, y: float, z: float, top: tuple[float, float, float]) -> bool:
    return (x >= 0) & (x < top[0]) & (y >= 0) & (y < top[1]) & (z >= 0) & (z < top[2])


@kernel
def _move(
    points: np.ndarray, field: np.ndarray, corner: np.ndarray, live: np.ndarray, steps: np.ndarray
) -> None:
    top = f32(field.shape[0] - 1), f32(field.shape[1] - 1), f32(field.shape[2] - 1)
    cx, cy, cz = corner[0], corner[1], corner[2]
    picked = select(points, corner, live)
    for step in steps:
        for n in picked:
            x, y, z = points[0, n] - cx, points[1, n] - cy, points[2, n] - cz
            if _in_box(x, y, z, top):
                vx, vy, vz = trilinear(field, x, y, z)
                points[0, n] += step * vx
                points[1, n] += step * vy
                points[2, n] += step * vz
