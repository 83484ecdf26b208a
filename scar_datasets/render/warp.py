"""The map from a subject's voxels to the template, before volume control."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.fields import Field
from scar_datasets.render.grid import Grid
from scar_datasets.render.sampling import nearest_labels
from scar_datasets.render.sweep import Slab, find_spans, sweep
from scar_datasets.render.template import brain_distance


@dataclass(frozen=True)
class Warp:
    """Anatomy, and then the mass effect of a tumor if there is one."""

    atlas: Atlas
    anatomy: Anatomy
    margin: float = 0
    """How far beyond the brain, in mm, volume control may reach."""
    mass: Field | None = None
    grid_size: tuple[int, ...] | None = None
    """The field of view in mm, if it is not the atlas's."""

    @property
    def field_of_view(self) -> np.ndarray:
        return self.atlas.field_of_view if self.grid_size is None else np.array(self.grid_size)

    def slabs(self, grid: Grid) -> Iterator[Slab]:
        """The voxels of `grid` that may show brain, with their positions in the template."""
        spans = self._spans(1.5 * grid.resolution if grid.resolution > 1 else 0)
        for slab in sweep(self.anatomy, spans, grid):
            if self.mass:
                slab.points[:] += self.mass.at(slab.points)
            yield slab

    def is_clipped(self, move: Callable[[np.ndarray], None] | None = None) -> bool:
        """Whether the brain touches a face of the 1 mm grid, once `move` has deformed it too."""
        grid = Grid.covering(self.field_of_view, 1)
        spans = self._spans(0)
        used = spans[..., 0] < spans[..., 1]
        cells = [*np.nonzero(used), (spans[used] - [0, 1]).ravel()]
        for axis, at in enumerate(self.anatomy.coordinates(grid)):
            if at[0] < cells[axis].min() and at[-1] >= cells[axis].max() + 1:
                continue
            faces = tuple(slice(None, None, len(at) - 1 if a == axis else 1) for a in range(3))
            for slab in self.slabs(grid[faces]):
                if move:
                    move(slab.points)
                if nearest_labels(self.atlas.labels, slab.points).any():
                    return True
        return False

    def _spans(self, blur: float) -> np.ndarray:
        known, margin = self.anatomy.spans, self.margin + blur
        if margin not in known:
            known[margin] = find_spans(self.anatomy, brain_distance(self.atlas), margin)
        return known[margin]
