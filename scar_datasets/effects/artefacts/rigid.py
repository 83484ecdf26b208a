"""Small rigid movements of a finished image."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtri

from scar_datasets.causal.noise import Key, uniforms
from scar_datasets.inputs.boxes import bounding_box
from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import f32, i32, kernel, u32, u64

LEVER_MM = 44
"""The root-mean-square distance from an axis of the points in a ball of 70 mm radius."""
BORDER = 2


class Movement(NamedTuple):
    """The moved image shows at `p` what the still one shows at `turn(p) + shift`."""

    turn: np.ndarray
    """A rotation vector in radians, about the middle of the image."""
    shift: np.ndarray
    """In mm."""

    @classmethod
    def draw(cls, key: Key, mm: float) -> "Movement":
        """One in a random direction, which moves a brain's points by `mm` (root mean square)."""
        direction = ndtri(uniforms(key, 6))
        turn, shift = np.split(mm * direction / np.sqrt(np.square(direction).sum()), 2)
        return cls(turn / LEVER_MM, shift)

    def in_voxels(self, grid: Grid) -> np.ndarray:
        """float32 `[3, 4]`: the same map between indices of the grid's whole image."""
        rotation = scipy.spatial.transform.Rotation.from_rotvec(self.turn).as_matrix()
        middle = (np.array(grid.sides) - 1) / 2
        offset = middle - (rotation * middle).sum(axis=1) + self.shift / grid.resolution
        return f32(np.column_stack([rotation, offset]))

    def resample(self, volume: np.ndarray) -> np.ndarray:
        """Move any float32 `[X, Y, Z]` array of 1 mm voxels, about its own middle.

        >>> step = Movement(turn=np.zeros(3), shift=np.array([0, 0, 0.5]))
        >>> step.resample(np.float32([[[2, -4, 6]]])).tolist()
        [[[-1.0, 1.0, 3.0]]]
        """
        grid = Grid.covering(volume.shape, 1)
        still, matrix = Movable(volume, grid), self.in_voxels(grid)
        return np.stack([still.plane(matrix, x) for x in range(len(volume))])


class Movable:
    """A copy of one `[X, Y, Z]` contrast, to be read after a movement. Beyond it lie zeros."""

    def __init__(self, channel: np.ndarray, grid: Grid) -> None:
        box = bounding_box(channel) or (slice(0, 1),) * 3
        self._source, self._indices = np.pad(channel[box], BORDER), grid.indices
        self._corner = i32([indices.start - BORDER for indices in grid[box].indices])

    def plane(self, matrix: np.ndarray, x: int, zs: slice = slice(None)) -> np.ndarray:
        """`[x, :, zs]` of the moved contrast, by trilinear interpolation. See `in_voxels`."""
        xs, ys, columns = *self._indices[:2], self._indices[2][zs]
        out = np.zeros((len(ys), len(columns)), np.float32)
        _resample(self._source, self._corner, matrix, xs[x], ys.start, columns.start, out)
        return out


@kernel
def _resample(
    source: np.ndarray,
    corner: np.ndarray,
    matrix: np.ndarray,
    x: int,
    first_y: int,
    first_z: int,
    out: np.ndarray,
) -> None:
    """Positions are indices of the whole image, so a voxel has the same bits in any window.

    Those beyond `source` are read in its outermost cells, which are zero.
    """
    _, ny, nz = source.shape
    flat, count = source.ravel(), u64(out.shape[1])
    next_z, next_y, next_x = u64(1), u64(nz), u64(ny * nz)
    zs = np.arange(first_z, first_z + out.shape[1]).astype(f32)
    fractions, cells = np.empty((3, len(zs)), f32), np.empty(len(zs), u32)
    for y in range(len(out)):
        cells[:] = 0
        for axis in range(3):
            a, b, slope, d = matrix[axis]
            start, low, side = (
                a * f32(x) + b * f32(first_y + y) + d,
                corner[axis],
                source.shape[axis],
            )
            fraction = fractions[axis]
            for n in range(count):
                at = start + slope * zs[n]
                fraction[n] = at - np.floor(at)
                cell = min(max(i32(i32(np.floor(at)) - low), i32(0)), i32(side - 2))
                cells[n] = cells[n] * u32(side) + u32(cell)
        row, s, t, u = out[y], fractions[0], fractions[1], fractions[2]
        for n in range(count):
            first = u64(cells[n])
            second, third, fourth = first + next_y, first + next_x, first + next_x + next_y
            p = flat[first] + (flat[first + next_z] - flat[first]) * u[n]
            q = flat[second] + (flat[second + next_z] - flat[second]) * u[n]
            v = flat[third] + (flat[third + next_z] - flat[third]) * u[n]
            w = flat[fourth] + (flat[fourth + next_z] - flat[fourth]) * u[n]
            near, far = p + (q - p) * t[n], v + (w - v) * t[n]
            row[n] = near + (far - near) * s[n]
