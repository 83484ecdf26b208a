"""The voxel grid of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

Window = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """Some voxels of an axis-aligned RAS lattice, whose middle is the origin of world space."""

    sides: tuple[int, ...]
    """The shape of the whole image."""
    resolution: float
    indices: tuple[range, ...]
    """The voxels meant, along each axis. They may reach beyond the image."""

    @classmethod
    def covering(cls, field_of_view: Sequence[int] | np.ndarray, resolution: float) -> "Grid":
        """The smallest whole grid of that voxel size that holds the field of view."""
        sides = tuple(int(np.ceil(round(side / resolution, 6))) for side in field_of_view)
        return cls(sides, resolution, tuple(map(range, sides)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.indices))

    @property
    def axes(self) -> list[np.ndarray]:
        """The centres of the voxels along x, y and z, in mm."""
        return [
            (np.arange(r.start, r.stop, r.step) - (side - 1) / 2) * self.resolution
            for r, side in zip(self.indices, self.sides, strict=True)
        ]

    @property
    def affine(self) -> np.ndarray:
        """`[4, 4]`, voxel to mm."""
        affine = np.diag([*(r.step * self.resolution for r in self.indices), 1.0])
        affine[:3, 3] = [axis[0] for axis in self.axes]
        return affine

    def __getitem__(self, window: Window) -> "Grid":
        indices = (r[part] for r, part in zip(self.indices, window, strict=True))
        return replace(self, indices=tuple(indices))

    @property
    def whole(self) -> "Grid":
        """The whole image, of which this grid may be a part."""
        return replace(self, indices=tuple(map(range, self.sides)))

    @property
    def is_whole(self) -> bool:
        return self == self.whole

    @property
    def is_unbroken(self) -> bool:
        """Whether it leaves out no voxel between its ends."""
        return all(r.step == 1 for r in self.indices)

    def window_of(self, part: "Grid") -> Window:
        """Where an unbroken part of this grid lies in its arrays."""
        ranges = zip(self.indices, part.indices, strict=True)
        return tuple(slice(inner.start - r.start, inner.stop - r.start) for r, inner in ranges)

    def thinned(self, step: int) -> "Grid":
        """Every `step`th voxel along each axis."""
        return self[(slice(None, None, step),) * 3]

    def widened(self, voxels: int) -> "Grid":
        """The same unbroken window, with more voxels on every side."""
        indices = (range(r.start - voxels, r.stop + voxels, r.step) for r in self.indices)
        return replace(self, indices=tuple(indices))
