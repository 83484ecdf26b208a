"""A subject's anatomy: a smooth, invertible map from its head to brain space."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from propcache import cached_property

from scar_datasets.anatomy.variation import NODE_SPACING, Variation
from scar_datasets.render.fields import Field
from scar_datasets.render.jit import (
    CHUNK,
    clamp,
    determinant,
    f32,
    kernel,
    last_cell,
    trilinear_chunk,
    u32,
    u64,
)

SQUARINGS = 5


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The point `x` of the image, in mm, shows the brain at `nodes` read at `x / cell + centre`."""

    nodes: np.ndarray
    """float32 `[3, x, y, z]`: where in brain space each node of a coarse grid lands."""
    cell: np.ndarray
    """`[3]`: the distance between nodes in the subject, in mm."""
    centre: np.ndarray
    """`[3]`: the middle of the image, in nodes."""

    @classmethod
    def from_scores(cls, variation: Variation, scores: np.ndarray) -> "Anatomy":
        """The anatomy with the given `[K]` scores, in standard deviations of real adults."""
        weights, (moving, modes) = np.concatenate([[1], scores]), variation.moving_nodes
        velocity = _mix(modes, f32(weights * variation.gains)).reshape(3, -1)
        scale = np.exp((weights[:, None] * variation.log_scales).sum(axis=0))
        anatomy = cls._integrate(variation, variation.velocities.shape[2:], moving, velocity, scale)
        return anatomy if variation.frame is None else anatomy._in_frame(variation.frame)

    @classmethod
    def from_velocity(
        cls, variation: Variation, velocity: np.ndarray, scale: np.ndarray
    ) -> "Anatomy":
        """Integrate a float32 `[3, x, y, z]` velocity in mm, for a head of relative `scale`."""
        moving = np.flatnonzero(velocity.any(axis=0)).astype(np.uint32)
        values = velocity.reshape(3, -1).take(moving, axis=1)
        return cls._integrate(variation, velocity.shape[1:], moving, values, scale)

    @classmethod
    def _integrate(
        cls,
        variation: Variation,
        shape: tuple[int, ...],
        moving: np.ndarray,
        velocity: np.ndarray,
        scale: np.ndarray,
    ) -> "Anatomy":
        grid = _lattice(shape)
        nodes = _exponential(velocity, moving, grid, f32(variation.origin))
        centre = (variation.centre - variation.origin) / NODE_SPACING
        return cls(nodes, NODE_SPACING * scale, centre)

    def _in_frame(self, frame: np.ndarray) -> "Anatomy":
        """The same deformation of another brain, which is shown upright and at its own size."""
        x, y, z = self.nodes
        nodes = np.stack([a * x + b * y + c * z + d for a, b, c, d in f32(frame[:3])])
        return Anatomy(
            nodes, self.cell * np.sqrt(np.square(frame[:3, :3]).sum(axis=0)), self.centre
        )

    @cached_property
    def field(self) -> Field:
        """The map as a field over node coordinates."""
        return Field.of(self.nodes, np.zeros(3), 1)

    @cached_property
    def balls(self) -> np.ndarray:
        """float32 `[4, x - 1, y, z]`: a ball in brain space that holds all of each cell's points.

        The channels are its centre and its squared radius. The last `y` and `z` are not cells.
        """
        return _balls(self.nodes)

    def least_jacobian(self) -> float:
        """The least Jacobian determinant at any corner of any cell. Below 0, the map folds."""
        return float(_least_jacobian(self.nodes)) / NODE_SPACING**3


@lru_cache(maxsize=2)
def _lattice(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape, np.float32)


@kernel
def _mix(modes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights @ modes`, summed in a fixed order, four rows at a time."""
    total, last = np.zeros(modes.shape[1], f32), len(weights) - 1
    padded = np.concatenate((weights, np.zeros(3, f32)))
    for k in range(0, len(weights), 4):
        a, b = modes[k], modes[min(k + 1, last)]
        c, d = modes[min(k + 2, last)], modes[min(k + 3, last)]
        p, q, r, s = padded[k : k + 4]
        if p or q or r or s:
            for i in range(len(total)):
                total[i] += (p * f32(a[i]) + q * f32(b[i])) + (r * f32(c[i]) + s * f32(d[i]))
    return total


@kernel
def _exponential(
    velocity: np.ndarray, moving: np.ndarray, lattice: np.ndarray, origin: np.ndarray
) -> np.ndarray:
    """Scaling and squaring (Arsigny et al. 2006): `u <- u + u(p + u)`, from `u = v / 2^n`.

    `velocity` is `[3, n]`, at the flat indices `moving` of the `[3, x, y, z]` lattice of nodes.
    The other nodes stay where they are.
    """
    _, nx, ny, nz = lattice.shape
    shift = velocity * f32(1 / (NODE_SPACING * 2**SQUARINGS))
    home, field = np.empty_like(shift), np.zeros((nx, ny, nz, 4), f32)
    for axis in range(3):
        indices = lattice[axis].ravel()
        for n, node in enumerate(moving):
            home[axis, n] = indices[node]
    flat, places, cells = field.reshape(-1, 4), np.empty((3, CHUNK), f32), np.empty(CHUNK, u32)
    for _ in range(SQUARINGS):
        for n in range(u64(len(moving))):
            node = moving[n]
            flat[node, 0], flat[node, 1], flat[node, 2] = shift[0, n], shift[1, n], shift[2, n]
        for start in range(0, len(moving), CHUNK):
            count = min(CHUNK, len(moving) - start)
            for axis in range(3):
                at, by, top = home[axis, start:], shift[axis, start:], last_cell(field.shape[axis])
                for n in range(u64(count)):
                    places[axis, n] = clamp(at[n] + by[n], top)
            trilinear_chunk(field, places, count, cells)
            for axis in range(3):
                by = shift[axis, start:]
                for n in range(u64(count)):
                    by[n] += places[axis, n]
    nodes = np.empty_like(lattice)
    for axis in range(3):
        indices, out = lattice[axis].ravel(), nodes[axis].ravel()
        for n in range(u64(len(out))):
            out[n] = origin[axis] + f32(NODE_SPACING) * indices[n]
        for n in range(u64(len(moving))):
            out[moving[n]] = origin[axis] + f32(NODE_SPACING) * (home[axis, n] + shift[axis, n])
    return nodes


@kernel
def _balls(nodes: np.ndarray) -> np.ndarray:
    """A cell's points land in the hull of its eight corners, so in a ball around their mean."""
    _, nx, ny, nz = nodes.shape
    balls = np.zeros((4, nx - 1, ny, nz), f32)
    cells, flat, out = u64((ny - 1) * nz - 1), nodes.reshape(3, -1), balls.reshape(4, nx - 1, -1)
    corners = np.array([a + b + c for a in (0, ny * nz) for b in (0, nz) for c in (0, 1)])
    for i in range(nx - 1):
        for axis in range(3):
            centre = out[axis, i]
            for corner in corners:
                values = flat[axis, i * ny * nz + corner :]
                for n in range(cells):
                    centre[n] += values[n] * f32(1 / 8)
        cx, cy, cz, radii = out[0, i], out[1, i], out[2, i], out[3, i]
        for corner in corners:
            first = i * ny * nz + corner
            x, y, z = flat[0, first:], flat[1, first:], flat[2, first:]
            for n in range(cells):
                square = (x[n] - cx[n]) ** 2 + (y[n] - cy[n]) ** 2 + (z[n] - cz[n]) ** 2
                radii[n] = radii[n] if radii[n] > square else square
    return balls


@kernel
def _least_jacobian(nodes: np.ndarray) -> float:
    """Each node is a corner of eight cells: try each choice of one edge along each axis."""
    _, nx, ny, nz = nodes.shape
    x, y, z = nodes[0].ravel(), nodes[1].ravel(), nodes[2].ravel()
    least = np.full(u64((ny - 2) * nz), np.inf, f32)
    for i in range(1, nx - 1):
        first = (i * ny + 1) * nz
        for corner in range(8):
            sa, sb, sc = 1 - 2 * (corner & 1), 1 - (corner & 2), 1 - (corner & 4) // 2
            o, a = u64(first), u64(first + sa * ny * nz)
            b, c = u64(first + sb * nz), u64(first + sc)
            sign = f32(sa * sb * sc)
            for n in range(u64(len(least))):
                ax, ay, az = x[a + n] - x[o + n], y[a + n] - y[o + n], z[a + n] - z[o + n]
                bx, by, bz = x[b + n] - x[o + n], y[b + n] - y[o + n], z[b + n] - z[o + n]
                cx, cy, cz = x[c + n] - x[o + n], y[c + n] - y[o + n], z[c + n] - z[o + n]
                volume = sign * determinant(ax, ay, az, bx, by, bz, cx, cy, cz)
                least[n] = least[n] if least[n] < volume else volume
    return least.reshape(ny - 2, nz)[:, 1:-1].min()
