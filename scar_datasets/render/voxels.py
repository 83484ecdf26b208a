"""Render a deformed template on a grid. The template is sampled once, through all deformations."""

import numpy as np

from scar_datasets.atlas.atlas import Atlas
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.control import Edit
from scar_datasets.render.grid import Grid
from scar_datasets.render.sampling import interpolate, nearest_labels
from scar_datasets.render.sweep import find_spans, sweep
from scar_datasets.render.template import brain_distance, packed_image


def render(
    atlas: Atlas, anatomy: Anatomy, edit: Edit, margin: float, grid: Grid
) -> dict[str, np.ndarray]:
    """Return `image` and `labels`, each `[1, X, Y, Z]`. The edit reaches `margin` mm past the brain."""
    image, labels = np.zeros((1, *grid.shape), np.float32), np.zeros((1, *grid.shape), np.uint8)
    packed = packed_image(atlas, max(grid.resolution, 1))
    blur = 1.5 * grid.resolution if grid.resolution > 1 else 0
    for slab in sweep(anatomy, find_spans(anatomy, brain_distance(atlas), margin + blur), grid):
        edit.move(slab.points)
        slab.scatter(interpolate(packed, slab.points), image[0])
        slab.scatter(nearest_labels(atlas.labels, slab.points), labels[0])
    return {"image": image, "labels": labels}


def is_clipped(atlas: Atlas, anatomy: Anatomy, edit: Edit, margin: float) -> bool:
    """Whether the brain touches a face of the 1 mm grid."""
    grid = Grid.covering(atlas.field_of_view, 1)
    spans = find_spans(anatomy, brain_distance(atlas), margin)
    used = spans[..., 0] < spans[..., 1]
    cells = [*np.nonzero(used), (spans[used] - [0, 1]).ravel()]
    for axis, at in enumerate(anatomy.coordinates(grid)):
        if at[0] < cells[axis].min() and at[-1] >= cells[axis].max() + 1:
            continue
        faces = tuple(slice(None, None, len(at) - 1 if a == axis else 1) for a in range(3))
        for slab in sweep(anatomy, spans, grid[faces]):
            edit.move(slab.points)
            if nearest_labels(atlas.labels, slab.points).any():
                return True
    return False
