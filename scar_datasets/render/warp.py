"""The map from a subject's voxels to brain space: all of its deformations, composed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from scar_datasets.anatomy.brain import Brain
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.grid import Grid
from scar_datasets.render.inversion import invert
from scar_datasets.render.jit import f32
from scar_datasets.render.sampling import count_labels, nearest_labels
from scar_datasets.render.slabs import Slab, iterate_slabs
from scar_datasets.render.spans import spans_in_box, spans_near_brain

Box = tuple[np.ndarray, np.ndarray]
"""The lowest and the highest corner of a box in brain space."""


class Move(Protocol):
    """An invertible deformation of brain space. It takes a point back to where its tissue lay."""

    @property
    def longest(self) -> float:
        """No point moves farther than this, in mm."""

    @property
    def margin(self) -> float:
        """From how far outside the brain it may pull a point into it, in mm."""

    def apply(self, points: np.ndarray) -> None:
        """Move float32 `[3, n]` points in place. Those out of its reach keep their bits."""

    def undo(self, points: np.ndarray) -> None:
        """The inverse of `apply`."""


@dataclass(frozen=True)
class Warp:
    """A voxel's way to brain space: `stretch`, then `anatomy`, then `moves`, then `resizing`.

    The brain is sampled once, at the end. A second resampling would blur what an effect had moved,
    and a model could read the effect from that.
    """

    brain: Brain
    anatomy: Anatomy
    stretch: tuple[float, ...] = (1, 1, 1)
    """How much longer the head is along each axis than its anatomy says."""
    moves: tuple[Move, ...] = ()
    resizing: Move | None = None
    """The move that brings regions from their baselines to their volumes."""

    def stretched(self, factors: float | np.ndarray) -> "Warp":
        """The same head, longer by a factor along each axis."""
        return replace(self, stretch=tuple(np.multiply(self.stretch, factors).tolist()))

    def then(self, move: Move) -> "Warp":
        """The same warp with one more move."""
        return replace(self, moves=(*self.moves, move))

    @property
    def margin(self) -> float:
        """How far the brain's outline may have moved outwards, in mm."""
        return sum(move.margin for move in self._all_moves)

    def slabs(self, grid: Grid, within: Box | None = None) -> Iterator[Slab]:
        """The voxels of `grid` that may show brain, with their points before `resizing`.

        With `within`, most of those whose points lie outside that box are left out.
        """
        blur = 1.5 * grid.resolution if grid.resolution > 1 else 0
        spans = spans_near_brain(self.brain, self.anatomy, self.margin + blur)
        if within:
            slack = 0.01 + sum(move.longest for move in self.moves)
            spans = spans_in_box(self.anatomy, spans, within[0] - slack, within[1] + slack)
        for slab in iterate_slabs(self.anatomy.nodes, spans, self._axes_in_nodes(grid)):
            for move in self.moves:
                move.apply(slab.points)
            yield slab

    def count(self, grid: Grid, within: Box | None = None) -> np.ndarray:
        """`[256]`: the voxels of each label. With `within`, only labels inside it are complete."""
        return sum(map(count_labels, self._labels(grid, within)), np.zeros(256, np.int64))

    def is_clipped(self, grid: Grid) -> bool:
        """Whether the brain touches a face of a whole 1 mm grid."""
        spans = spans_near_brain(self.brain, self.anatomy, self.margin)
        used = spans[..., 0] < spans[..., 1]
        cells = [*np.nonzero(used), (spans[used] - [0, 1]).ravel()]
        for axis, at in enumerate(self._axes_in_nodes(grid)):
            if at[0] < cells[axis].min() and at[-1] >= cells[axis].max() + 1:
                continue
            faces = tuple(slice(None, None, len(at) - 1 if a == axis else 1) for a in range(3))
            if any(labels.any() for labels in self._labels(grid[faces])):
                return True
        return False

    def to_brain(self, positions: np.ndarray) -> np.ndarray:
        """Map `[3, n]` positions in the image, in mm, to float32 points in brain space."""
        points = self.anatomy.field.at(self._in_nodes(positions))
        for move in self._all_moves:
            move.apply(points)
        return points

    def to_image(self, points: np.ndarray, near: np.ndarray) -> np.ndarray:
        """The inverse of `to_brain`. The search starts at the `[3, n]` positions `near`."""
        points = points.copy()
        for move in self._all_moves[::-1]:
            move.undo(points)
        found = invert(self.anatomy.field.values, points, self._in_nodes(near))
        return (found - self.anatomy.centre[:, None]) * self._cell[:, None]

    @property
    def _all_moves(self) -> tuple[Move, ...]:
        return (*self.moves, self.resizing) if self.resizing else self.moves

    @property
    def _cell(self) -> np.ndarray:
        return self.anatomy.cell * self.stretch

    def _in_nodes(self, positions: np.ndarray) -> np.ndarray:
        return f32(positions / self._cell[:, None] + self.anatomy.centre[:, None])

    def _axes_in_nodes(self, grid: Grid) -> list[np.ndarray]:
        axes = zip(grid.axes, self._cell, self.anatomy.centre, strict=True)
        return [f32(axis / cell + centre) for axis, cell, centre in axes]

    def _labels(self, grid: Grid, within: Box | None = None) -> Iterator[np.ndarray]:
        for slab in self.slabs(grid, within):
            if self.resizing:
                self.resizing.apply(slab.points)
            yield nearest_labels(self.brain.labels, slab.points)


def displacement(factual: Warp, counterfactual: Warp, grid: Grid, brain: np.ndarray) -> np.ndarray:
    """float32 `[3, X, Y, Z]` in mm: the tissue at `x` in the counterfactual was at `x + d(x)`.

    It is exactly zero where nothing moved, and outside `brain`, the counterfactual's mask.
    """
    voxels = np.nonzero(brain)
    positions = np.stack([axis[index] for axis, index in zip(grid.axes, voxels, strict=True)])
    points = counterfactual.to_brain(positions)
    moved = (points != factual.to_brain(positions)).any(axis=0)
    positions, points = positions[:, moved], np.ascontiguousarray(points[:, moved])
    near = positions * np.divide(factual.stretch, counterfactual.stretch)[:, None]
    field = np.zeros((3, *grid.shape), np.float32)
    field[:, *(index[moved] for index in voxels)] = factual.to_image(points, near) - positions
    return field
