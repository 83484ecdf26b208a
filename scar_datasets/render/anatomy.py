"""A subject's anatomy: a smooth, invertible map from its voxels to the template."""

import dataclasses
from dataclasses import dataclass, replace

import numpy as np

from scar_datasets.anatomy.atlas import NODE_SPACING, Atlas
from scar_datasets.render.fields import Field
from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import clamp, determinant, f32, kernel, last_cell, trilinear, u64

SQUARINGS = 5


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The world point `x` shows the template at `nodes`, interpolated at `x / cell + centre`."""

    nodes: np.ndarray
    """float32 `[3, x, y, z]`: where in the template each node of the coarse grid lands."""
    cell: np.ndarray
    """`[3]`: the distance between nodes in the subject, in mm."""
    centre: np.ndarray
    """`[3]`: the middle of the image, in nodes."""
    spans: dict[float, np.ndarray] = dataclasses.field(default_factory=dict)
    """What `find_spans` gave, by margin. Stretching the head does not change it."""

    @classmethod
    def from_scores(cls, atlas: Atlas, scores: np.ndarray) -> "Anatomy":
        """The anatomy with the given `[K]` scores, in standard deviations of real adults."""
        weights = np.concatenate([[1], scores])
        velocity = _mix(atlas.velocities.reshape(len(weights), -1), f32(weights * atlas.gains))
        scale = np.exp((weights[:, None] * atlas.log_scales).sum(axis=0))
        return cls.from_velocity(atlas, velocity.reshape(atlas.velocities.shape[1:]), scale)

    @classmethod
    def from_velocity(cls, atlas: Atlas, velocity: np.ndarray, scale: np.ndarray) -> "Anatomy":
        """Integrate a float32 `[3, x, y, z]` velocity in mm, for a head of relative `scale`."""
        nodes = _exponential(velocity, f32(atlas.origin))
        return cls(nodes, NODE_SPACING * scale, (atlas.centre - atlas.origin) / NODE_SPACING)

    def stretched(self, factors: float | np.ndarray) -> "Anatomy":
        """The same head, longer by a factor along each axis."""
        return replace(self, cell=self.cell * factors)

    @property
    def field(self) -> Field:
        """The map as a field over node coordinates."""
        return Field.of(self.nodes, np.zeros(3), 1)

    def to_template(self, points: np.ndarray) -> np.ndarray:
        """Map `[3, n]` world points."""
        return self.field.at(f32(points / self.cell[:, None] + self.centre[:, None]))

    def coordinates(self, grid: Grid) -> list[np.ndarray]:
        """The positions of a grid's voxels along each axis, in nodes."""
        return [f32(axis / self.cell[a] + self.centre[a]) for a, axis in enumerate(grid.axes)]

    def least_jacobian(self) -> float:
        """The least Jacobian determinant at any corner of any cell. Below 0, the map folds."""
        return float(_least_jacobian(self.nodes)) / NODE_SPACING**3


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
def _exponential(velocity: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Scaling and squaring (Arsigny et al. 2006): `u <- u + u(p + u)`, from `u = v / 2^n`."""
    _, nx, ny, nz = velocity.shape
    shift, twice = np.zeros((nx, ny, nz, 4), f32), np.zeros((nx, ny, nz, 4), f32)
    flat = shift.reshape(-1, 4)
    for axis in range(3):
        values = velocity[axis].ravel()
        for n in range(len(values)):
            flat[n, axis] = values[n] * f32(1 / (NODE_SPACING * 2**SQUARINGS))
    tx, ty, tz = last_cell(nx), last_cell(ny), last_cell(nz)
    for _ in range(SQUARINGS):
        for i in range(u64(nx)):
            for j in range(u64(ny)):
                for k in range(u64(nz)):
                    x, y, z = shift[i, j, k, 0], shift[i, j, k, 1], shift[i, j, k, 2]
                    if x != 0 or y != 0 or z != 0:
                        p, q = clamp(f32(i) + x, tx), clamp(f32(j) + y, ty)
                        dx, dy, dz = trilinear(shift, p, q, clamp(f32(k) + z, tz))
                        twice[i, j, k, 0], twice[i, j, k, 1] = x + dx, y + dy
                        twice[i, j, k, 2] = z + dz
        shift, twice = twice, shift
    nodes = np.empty_like(velocity)
    for i in range(u64(nx)):
        for j in range(u64(ny)):
            for k in range(u64(nz)):
                nodes[0, i, j, k] = origin[0] + f32(NODE_SPACING) * (f32(i) + shift[i, j, k, 0])
                nodes[1, i, j, k] = origin[1] + f32(NODE_SPACING) * (f32(j) + shift[i, j, k, 1])
                nodes[2, i, j, k] = origin[2] + f32(NODE_SPACING) * (f32(k) + shift[i, j, k, 2])
    return nodes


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
