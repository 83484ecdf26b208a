"""A local flow of the head itself, which comes before its anatomy."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scar_datasets.render.fields import Field
from scar_datasets.render.jit import f32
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
    """bool: the unit cells, from the field's corner, in which it is not zero. See `select`."""
    speed: float
    """Its greatest length."""
    time: float

    def apply(self, places: np.ndarray) -> None:
        """Move float32 `[3, n]` places in place. Those out of its reach keep their bits."""
        picked = select(places, self.velocity.corner, self.live).astype(np.intp)
        if len(picked):
            moved = self._follow(places.take(picked, axis=1), self.time)
            for axis in range(3):
                places[axis][picked] = moved[axis]

    def undo(self, places: np.ndarray) -> None:
        """Follow the flow backwards, and once more for the error that this leaves."""
        picked = select(places, self.velocity.corner, self.live)
        first = self._follow(places.take(picked, axis=1), -self.time)
        places[:, picked] = 2 * first - self._follow(self._follow(first, self.time), -self.time)

    def crosses(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether it may move any place on each of the lines along z through `(x, y)`."""
        low, high = self.velocity.corner, self.velocity.corner + self.live.shape
        return (low[0] <= x) & (x <= high[0]) & (low[1] <= y) & (y <= high[1])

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

    def _follow(self, places: np.ndarray, time: float) -> np.ndarray:
        """Runge-Kutta steps. With those of second order, small regions change by percents."""
        steps = max(int(np.ceil(abs(time) * self.speed / STEP)), 1)
        at, half = self.velocity.at, f32(time / steps / 2)
        for _ in range(steps):
            first = at(places)
            second = at(places + half * first)
            third = at(places + half * second)
            fourth = at(places + 2 * half * third)
            places = places + half / 3 * (first + 2 * (second + third) + fourth)
        return places
