"""The velocity field that moves one region's boundary (Eqs. 4 to 8 of the SCAR paper).

With `d` the signed distance to the boundary and `b` the band's half-width,

    v = grad(d) * (1 - (d / b)^2)^2   where |d| < b, and 0 elsewhere.

The weight reaches zero smoothly, where the paper's Gaussian is cut off. `d` is smoothed and its
gradient is not normalised, so `v` also fades where opposite walls of a thin region meet.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.brain import Brain, derived
from scar_datasets.anatomy.label_map import LabelMap
from scar_datasets.effects.volume.slope import steepest_slope
from scar_datasets.render.fields import Field
from scar_datasets.render.jit import (
    CHUNK,
    clamp,
    f32,
    kernel,
    last_cell,
    trilinear_chunk,
    u32,
    u64,
)
from scar_datasets.render.selection import select

SMOOTHING_MM = 0.8


@dataclass(frozen=True, eq=False)
class Band:
    """A region's velocity field, on the part of the brain's 1 mm grid that it covers."""

    label: int
    width: float
    corner: np.ndarray
    """`[3]`: the position of the field's first voxel in brain space."""
    field: np.ndarray
    """float32 `[X, Y, Z, 4]`: `v`, at most 1 long, and padding. It is zero near its faces."""
    live: np.ndarray
    """bool `[X, Y, Z]`: whether `v` acts in the cell whose lowest corner is each voxel."""
    step: float
    """A step of this length along `v` cannot fold."""

    def flow(self, strength: float) -> "Flow":
        """The flow that grows the region by about `strength` mm, by pulling points inwards.

        It is whole steps and then a part of one. Each is invertible, and the result is continuous
        in `strength`.
        """
        whole, part = divmod(abs(strength), self.step)
        steps = f32([self.step] * int(whole) + [part] * bool(strength)) * f32(-np.sign(strength))
        return Flow(self.field, f32(self.corner), self.live, steps)


class Flow(NamedTuple):
    """Steps of the given lengths along a band's field."""

    field: np.ndarray
    corner: np.ndarray
    live: np.ndarray
    steps: np.ndarray

    @property
    def longest(self) -> float:
        return float(np.abs(self.steps).sum())

    def apply(self, points: np.ndarray) -> None:
        """Move `[3, n]` points in place. Those outside the band keep their bits."""
        if len(self.steps):
            _follow(points, *self)

    def undo(self, points: np.ndarray) -> None:
        """Each step is a contraction, so iterating it converges to its inverse."""
        field, near = Field(self.field, self.corner, 1), ndimage.maximum_filter(self.live, 3)
        for step in self.steps[::-1]:
            picked = select(points, self.corner, near)
            guess = target = points.take(picked, axis=1)
            for _ in range(40):
                guess = target - step * field.at(guess)
            points[:, picked] = guess


def default_width(brain: Brain, region: str) -> float:
    """Half-width in mm: wide for ventricles, which can more than double, and for thick regions."""
    if "lateral_ventricle" in brain.regions.table[region].groups:
        return 6.0
    _, share = _share(brain.labels, brain.regions[region], 2)
    area = sum(np.abs(np.diff(share, axis=axis)).sum() for axis in range(3)) / 1.5
    return float(np.clip(np.round(1 + share.sum() / area), 2, 6))


@derived(keep=64)
def make_band(brain: Brain, region: str, width: float | None = None) -> Band:
    """Build a region's band, of its default width unless one is given."""
    width, label = width or default_width(brain, region), brain.regions[region]
    corner, share = _share(brain.labels, label, int(np.ceil(width)) + 3)
    distance = np.where(share == 0, ndimage.distance_transform_edt(share == 0), 0.5 - share)
    distance = np.where(share == 1, -ndimage.distance_transform_edt(share == 1), distance)
    distance = ndimage.gaussian_filter(f32(distance), SMOOTHING_MM)
    weight = np.maximum(1 - (distance / f32(width)) ** 2, 0) ** 2
    field = np.zeros((*share.shape, 4), np.float32)
    for axis in range(3):
        field[..., axis] = np.gradient(distance, axis=axis) * weight
    field /= np.maximum(np.sqrt(np.einsum("...c,...c", field, field)), 1)[..., None]
    live = ndimage.maximum_filter(weight > 0, 2, origin=-1)
    return Band(label, width, corner, field, live, 0.8 / steepest_slope(field))


def _share(labels: LabelMap, label: int, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The corner of a box around a region, and the share of each 1 mm voxel that it fills."""
    corner, shape = labels.bounds(label)
    corner, shape = corner - margin, shape + 2 * margin
    share = (labels.fine(corner - 1, shape + 2) == label).view(np.uint8)
    for _ in range(3):
        share = np.moveaxis(share[1:-3:2] + 2 * share[2:-2:2] + share[3:-1:2], 0, -1)
    return corner, np.ascontiguousarray(share, np.float32) / 64


@kernel
def _follow(
    points: np.ndarray, field: np.ndarray, corner: np.ndarray, live: np.ndarray, steps: np.ndarray
) -> None:
    """Gather a chunk of the points in the band, take it through all steps, and put it back."""
    picked = select(points, corner, live)
    at, places, cells = np.empty((3, CHUNK), f32), np.empty((3, CHUNK), f32), np.empty(CHUNK, u32)
    for start in range(0, len(picked), CHUNK):
        chunk = picked[start : start + CHUNK]
        count = u64(len(chunk))
        for n in range(count):
            at[0, n], at[1, n], at[2, n] = (
                points[0, chunk[n]],
                points[1, chunk[n]],
                points[2, chunk[n]],
            )
        for step in steps:
            for axis in range(3):
                low, top = corner[axis], last_cell(field.shape[axis])
                for n in range(count):
                    places[axis, n] = clamp(at[axis, n] - low, top)
            trilinear_chunk(field, places, count, cells)
            for axis in range(3):
                for n in range(count):
                    at[axis, n] += step * places[axis, n]
        for n in range(count):
            points[0, chunk[n]], points[1, chunk[n]], points[2, chunk[n]] = (
                at[0, n],
                at[1, n],
                at[2, n],
            )
