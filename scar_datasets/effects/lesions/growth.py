"""When lesions reach each point, and how much of a voxel they cover."""

import numpy as np

from scar_datasets.effects.lesions.seeds import KINDS, Seeds
from scar_datasets.render.fields import Texture
from scar_datasets.render.jit import clamp, f32, i32, inline, kernel, u64
from scar_datasets.render.selection import select

CELL = 4
"""Seeds are listed for cubes of this many mm."""
RAGGEDNESS_MM, FARTHEST_MM = 1.1, 2.5
"""Smooth noise displaces each point, so that no lesion is a spheroid: its SD, and its limit."""
CORE_MM = 3
"""A lesion's signal is full at this depth."""
MOTTLE = 0.08
CENTRE, AXIS, ACROSS, ALONG, RADIUS, BIRTH, SLOWNESS, STRENGTH, KIND = 0, 3, *range(6, 13)
"""The columns of the table in which kernels get the seeds."""


class Growth:
    """A person's lesions as far as they have grown by a time for each kind.

    Args:
        shape: That of the brain's image.
        edge: The width of their soft edges in mm, or 0 if only arrivals are wanted.
    """

    def __init__(
        self, seeds: Seeds, noise: Texture, shape: tuple[int, ...], times: np.ndarray, edge: float
    ) -> None:
        self._noise, self._edge = noise, f32(edge)
        radii, long = seeds.radii(times), seeds.elongations
        # A soft edge adds to a small lesion's signal, so as much is taken away again.
        strengths = seeds.severities * radii**2 / (radii**2 + edge**2 / 8 + 1e-9)
        shapes = seeds.centres, seeds.axes, long, long**-2 - long, radii
        table = np.column_stack([*shapes, seeds.births, seeds.slowness, strengths, seeds.kinds])
        self._table = f32(table[radii > 0])
        self._live = np.zeros([side // CELL + 2 for side in shape], bool)
        self._lists = _list_seeds(self._table, edge / 2 + 0.01, self._live)
        self._live[0, 0, 0] = False  # as `select` requires

    def pick(self, points: np.ndarray) -> np.ndarray:
        """The indices of the `[3, n]` points in brain space that may lie in a lesion."""
        return select(points * f32(1 / CELL), np.zeros(3, f32), self._live).astype(np.intp)

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`[2, n]`: when each kind arrives, which is exact up to its time; and `[n]`: the cover."""
        arrivals = np.full((len(KINDS), points.shape[1]), np.inf, f32)
        cover, noise = np.zeros(points.shape[1], f32), self._noise.at(points)
        ragged = _displace(points, noise)
        _visit(ragged, self._table, self._edge, self._live.shape, *self._lists, arrivals, cover)
        return arrivals, cover * (1 + f32(MOTTLE) * noise[0])


@inline
def _distance(table: np.ndarray, seed: int, x: float, y: float, z: float) -> float:
    """From a seed, in a measure in which its spheroid is a ball of the same volume."""
    x, y, z = x - table[seed, CENTRE], y - table[seed, CENTRE + 1], z - table[seed, CENTRE + 2]
    along = x * table[seed, AXIS] + y * table[seed, AXIS + 1] + z * table[seed, AXIS + 2]
    square = (x * x + y * y + z * z) * table[seed, ACROSS] + along * along * table[seed, ALONG]
    return np.sqrt(abs(square))


@kernel
def _list_seeds(table: np.ndarray, rim: float, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The seeds that may reach cell `c` are `listed[starts[c] : starts[c + 1]]`.

    The first round counts them, and the second fills each list from its end. `live` is set in the
    cells from which noise may displace a point into a lesion.
    """
    nx, ny, nz = live.shape
    starts, listed = np.zeros(nx * ny * nz + 1, i32), np.empty(0, i32)
    for is_filling in (False, True):
        for seed in range(len(table)):
            long, radius = table[seed, ACROSS], table[seed, RADIUS] + rim
            half, limit = radius * long + FARTHEST_MM, radius + 0.87 * CELL * np.sqrt(long)
            for i in _cells_around(table[seed, CENTRE], half, nx):
                for j in _cells_around(table[seed, CENTRE + 1], half, ny):
                    for k in _cells_around(table[seed, CENTRE + 2], half, nz):
                        x, y, z = (i + 0.5) * CELL, (j + 0.5) * CELL, (k + 0.5) * CELL
                        gap = _distance(table, seed, x, y, z) - limit
                        live[i, j, k] |= gap <= FARTHEST_MM * np.sqrt(long)
                        if gap <= 0:
                            cell = (i * ny + j) * nz + k
                            starts[cell] += -1 if is_filling else 1
                            if is_filling:
                                listed[starts[cell]] = seed
        if not is_filling:
            for cell in range(1, len(starts)):
                starts[cell] += starts[cell - 1]
            listed = np.empty(starts[-1], i32)
    return starts, listed


@inline
def _cells_around(centre: float, half: float, count: int) -> range:
    return range(max(int((centre - half) / CELL), 0), min(int((centre + half) / CELL) + 1, count))


@kernel
def _displace(points: np.ndarray, noise: np.ndarray) -> np.ndarray:
    moved, scales = np.empty_like(points), np.empty(points.shape[1], f32)
    for n in range(u64(len(scales))):
        length = np.sqrt(noise[0, n] ** 2 + noise[1, n] ** 2 + noise[2, n] ** 2)
        scales[n] = clamp(f32(FARTHEST_MM) / length, f32(RAGGEDNESS_MM))
    for axis in range(3):
        for n in range(u64(len(scales))):
            moved[axis, n] = points[axis, n] + scales[n] * noise[axis, n]
    return moved


@kernel
def _visit(
    points: np.ndarray,
    table: np.ndarray,
    edge: float,
    cells: tuple[int, ...],
    starts: np.ndarray,
    listed: np.ndarray,
    arrivals: np.ndarray,
    cover: np.ndarray,
) -> None:
    """Go through the seeds of each point's cell, and fill the last two arrays."""
    (nx, ny, nz), one, rate = cells, f32(1), f32(1 / CELL)
    sharpness = one / edge
    for n in range(u64(len(cover))):
        x, y, z = points[0, n], points[1, n], points[2, n]
        i, j = i32(clamp(x * rate, f32(nx - 1))), i32(clamp(y * rate, f32(ny - 1)))
        cell = u64((i * ny + j) * nz + i32(clamp(z * rate, f32(nz - 1))))
        for entry in range(u64(starts[cell]), u64(starts[cell + u64(1)])):
            seed = u64(listed[entry])
            distance, kind = _distance(table, seed, x, y, z), u64(i32(table[seed, KIND]))
            time = table[seed, BIRTH] + table[seed, SLOWNESS] * distance * distance * distance
            arrivals[kind, n] = time if time < arrivals[kind, n] else arrivals[kind, n]
            if edge:
                depth = table[seed, RADIUS] - distance
                core = f32(0.8) + f32(0.2) * clamp(depth * f32(1 / CORE_MM), one)
                own = clamp(depth * sharpness + f32(0.5), one) * core * table[seed, STRENGTH]
                cover[n] = own if own > cover[n] else cover[n]
