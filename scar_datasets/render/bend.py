"""A local flow of the head itself, which comes before its anatomy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scar_datasets.render.fields import Field
from scar_datasets.render.jit import CHUNK, clamp, f32, kernel, last_cell, trilinear_chunk, u32, u64
from scar_datasets.render.selection import select

STEP = 0.45
"""The farthest that a point moves in one step of integration, in nodes."""


@dataclass(frozen=True, eq=False)
class Bend:
    """Follows a velocity field for some time. All lengths are in nodes of the anatomy.

    The nodes are evenly spaced in the subject, so a velocity without divergence keeps every volume.
    In brain space it would not, since anatomy stretches that unevenly.
    """

    velocity: Field
    live: np.ndarray
    """bool: the unit cells, from the field's corner, in which it is not zero; no outermost one."""
    speed: float
    """Its greatest length."""
    time: float

    def apply(self, places: np.ndarray) -> None:
        """Move float32 `[3, n]` places in place. Those out of its reach keep their bits."""
        self._follow(places, self.time)

    def undo(self, places: np.ndarray) -> None:
        """Follow the flow backwards, and correct the small error that this leaves."""
        self._follow(places, -self.time)
        self._follow(again := places.copy(), self.time)
        self._follow(again, -self.time)
        places += places - again

    def reach_along_z(self, axes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """`[X, Y]` each: the start and the stop of the voxels that it may move in each row.

        Args:
            axes: The places of an upright grid's voxels along x, y and z.
        """
        xs, ys, zs = map(np.subtract, axes, self.velocity.corner)
        used, depth = self.live.any(axis=2), self.live.shape[2]
        low, high = self.live.argmax(axis=2), depth - self.live[..., ::-1].argmax(axis=2)
        starts = np.where(used, np.searchsorted(zs, low), len(zs))
        stops = np.where(used, np.searchsorted(zs, high), 0)
        # The outermost cells are never live, so they stand for all that lies beyond.
        i, j = (
            at.clip(0, side - 1).astype(int) for at, side in zip((xs, ys), used.shape, strict=True)
        )
        return starts[i][:, j], stops[i][:, j]

    def widen(self, spans: np.ndarray) -> np.ndarray:
        """Add to an anatomy's spans the cells from which it may carry a place into them."""
        cells, top = int(np.ceil(abs(self.time) * self.speed)), np.iinfo(np.int32).max
        used = spans[..., 0] < spans[..., 1]
        low = ndimage.minimum_filter(np.where(used, spans[..., 0], top), 2 * cells + 1) - cells
        high = ndimage.maximum_filter(np.where(used, spans[..., 1], -top), 2 * cells + 1) + cells
        first = np.maximum(np.floor(self.velocity.corner).astype(int), 0)
        last = np.maximum(np.ceil(self.velocity.corner + self.live.shape).astype(int), 0)
        low, high = np.maximum(low, first[2]), np.minimum(high, last[2])
        grows = np.zeros_like(used)
        grows[first[0] : last[0], first[1] : last[1]] = True
        grows &= low < high
        low = np.where(used, np.minimum(low, spans[..., 0]), low)
        high = np.where(used, np.maximum(high, spans[..., 1]), high)
        return np.where(grows[..., None], np.stack([low, high], axis=-1), spans)

    def _follow(self, places: np.ndarray, time: float) -> None:
        values, corner, spacing = self.velocity
        if len(picked := select(places, corner, self.live)):
            steps = max(int(np.ceil(abs(time) * self.speed / STEP)), 1)
            _integrate(places, picked, values, corner, f32(1 / spacing), f32(time / steps), steps)


@kernel
def _integrate(
    places: np.ndarray,
    picked: np.ndarray,
    values: np.ndarray,
    corner: np.ndarray,
    rate: float,
    step: float,
    steps: int,
) -> None:
    """Classical Runge-Kutta steps. With those of second order, volumes drift."""
    start, end = np.empty((3, CHUNK), f32), np.empty((3, CHUNK), f32)
    slope, cells = np.zeros((3, CHUNK), f32), np.empty(CHUNK, u32)
    for first in range(0, len(picked), CHUNK):
        chunk = picked[first : first + CHUNK]
        count = u64(len(chunk))
        for axis in range(3):
            for n in range(count):
                end[axis, n] = places[axis, chunk[n]]
        for _ in range(steps):
            for axis in range(3):
                for n in range(count):
                    start[axis, n] = end[axis, n]
            for ahead, weight in ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):
                lead, share = f32(ahead * step), f32(weight * step)
                for axis in range(3):
                    low, top = corner[axis], last_cell(values.shape[axis])
                    origin, at = start[axis], slope[axis]
                    for n in range(count):
                        at[n] = clamp((origin[n] + lead * at[n] - low) * rate, top)
                trilinear_chunk(values, slope, len(chunk), cells)
                for axis in range(3):
                    total, velocity = end[axis], slope[axis]
                    for n in range(count):
                        total[n] += share * velocity[n]
        for axis in range(3):
            for n in range(count):
                places[axis, chunk[n]] = end[axis, n]
