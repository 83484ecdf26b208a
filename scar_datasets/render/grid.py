"""The voxel grid of an image."""

from dataclasses import dataclass

import numpy as np

Window = tuple[slice, ...]


@dataclass(frozen=True)
class Grid:
    """An axis-aligned RAS lattice. World coordinates are mm from the middle of the full grid."""

    axes: tuple[np.ndarray, ...]
    """The centres of the voxels along x, y and z."""
    resolution: float

    @classmethod
    def covering(cls, field_of_view: np.ndarray, resolution: float) -> "Grid":
        """The smallest grid of that voxel size that holds the field of view."""
        sides = np.ceil(np.round(field_of_view / resolution, 6)).astype(int)
        return cls(tuple((np.arange(n) - (n - 1) / 2) * resolution for n in sides), resolution)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def affine(self) -> np.ndarray:
        """`[4, 4]`, voxel to mm."""
        affine = np.diag([*(a[1] - a[0] if len(a) > 1 else self.resolution for a in self.axes), 1])
        affine[:3, 3] = [axis[0] for axis in self.axes]
        return affine

    def __getitem__(self, window: Window) -> "Grid":
        return Grid(tuple(a[part] for a, part in zip(self.axes, window, strict=True)), self.resolution)
