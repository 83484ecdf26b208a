"""Render a subject on a grid. The template is sampled once, through all deformations together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.contrast import Contrasts
from scar_datasets.render.edit import Edit
from scar_datasets.render.grid import Grid
from scar_datasets.render.lesion import Lesion, Tumor
from scar_datasets.render.sampling import interpolate
from scar_datasets.render.scan import Scan
from scar_datasets.render.template import blurred_template
from scar_datasets.render.warp import Warp

RENDER_VERSION = 1
"""Raised whenever a recipe's voxels or numbers change."""


@dataclass(frozen=True)
class Scene:
    """Everything that decides a subject's voxels."""

    warp: Warp
    edit: Edit = field(default_factory=Edit)
    contrasts: Contrasts | None = None
    """Without it, the image is the template's own T1."""
    channels: Sequence[int] = (0,)
    """Which of T1, T1CE, T2 and FLAIR to deliver."""
    tumor: Tumor | None = None
    scan: Scan | None = None

    @classmethod
    def of_scores(cls, atlas: Atlas, scores: np.ndarray) -> "Scene":
        """A brain with no effect but its anatomy."""
        return cls(Warp(atlas, Anatomy.from_scores(atlas, scores)))

    def render(self, grid: Grid, *, blur: bool = True) -> dict[str, np.ndarray]:
        """Return `image`, `labels` and, if there is a tumor, `tumor`, each `[C, X, Y, Z]`.

        A grid that leaves out voxels must be rendered without the scanner's `blur`.
        """
        if self.scan is None:
            return self._render_tissue(grid)
        scan = self.scan if blur else replace(self.scan, blur=0)
        reach = scan.reach(grid.resolution)
        wide = grid.widened(reach)
        voxels = self._render_tissue(wide)
        for channel, image in zip(self.channels, voxels["image"], strict=True):
            scan.acquire(image, channel, wide)
        inner = [slice(reach, reach + side) for side in grid.shape]
        return {key: np.ascontiguousarray(array[:, *inner]) for key, array in voxels.items()}

    def _render_tissue(self, grid: Grid) -> dict[str, np.ndarray]:
        atlas, blur = self.warp.atlas, max(grid.resolution, 1)
        image = np.zeros((len(self.channels), *grid.shape), np.float32)
        keys = ("labels", "tumor") if self.tumor else ("labels",)
        maps = {key: np.zeros((1, *grid.shape), np.uint8) for key in keys}
        template, lesion = blurred_template(atlas, blur), self._lesion
        for slab in self.warp.slabs(grid):
            before = slab.points.copy() if lesion else slab.points
            labels = self.edit.apply(slab, self.warp, grid)
            slab.scatter(labels, maps["labels"][0])
            values = interpolate(template, slab.points)[None]
            if self.contrasts:
                values = self.contrasts.healthy(slab.points, values[0], labels)
                if lesion:
                    tumor = lesion.paint(before, labels, values, self.contrasts, blur)
                    slab.scatter(tumor, maps["tumor"][0])
            for channel, volume in zip(self.channels, image, strict=True):
                slab.scatter(values[channel], volume)
        return {"image": image, **maps}

    @cached_property
    def _lesion(self) -> Lesion | None:
        if self.tumor is None or self.tumor.volume < 0.001:
            return None
        return Lesion(self.tumor, self.warp, self.edit)


@lru_cache(maxsize=4)
def region_planes(atlas: Atlas) -> dict[str, list[float]]:
    """For each region, the x, y and z in mm of the planes that cut most of it in the mean brain."""
    grid = Grid.covering(atlas.field_of_view, 1).thinned(2)
    labels = Scene.of_scores(atlas, np.zeros(atlas.modes)).render(grid)["labels"][0]
    planes = []
    for axis, places in enumerate(grid.axes):
        areas = [np.bincount(cut.ravel(), minlength=256) for cut in np.moveaxis(labels, axis, 0)]
        planes.append(places[np.argmax(areas, axis=0)])
    return {name: [float(best[label]) for best in planes] for name, label in atlas.regions.items()}
