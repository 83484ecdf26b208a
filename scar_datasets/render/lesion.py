"""A tumor's compartments, and their signal.

Each compartment is the set of voxels whose score is below a threshold. The thresholds are order
statistics of the subject's own 1 mm voxels, so the counted volumes are those that were asked for.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scar_datasets.causal.noise import Key, between
from scar_datasets.errors import UnreachableError
from scar_datasets.render.band import select
from scar_datasets.render.contrast import Contrasts
from scar_datasets.render.edit import Edit
from scar_datasets.render.fields import Texture
from scar_datasets.render.grid import Grid
from scar_datasets.render.growth import NEVER, spread
from scar_datasets.render.jit import f32
from scar_datasets.render.sampling import interpolate, nearest_labels
from scar_datasets.render.tissue import SPACING, describe_tissue
from scar_datasets.render.warp import Warp

NECROTIC, EDEMA, ENHANCING = 1, 2, 3
_THICKENING = f32([0.25, 0.25, -0.15, -0.15])[:, None]
VISIBLE = 0.15
"""The local enhancement above which the rim is labelled as enhancing."""


@dataclass(frozen=True)
class Tumor:
    """The numbers that define a tumor. `site` is in template mm; the rest are the variables."""

    key: Key
    site: np.ndarray
    volume: float
    core: float
    necrosis: float
    enhancement: float


class _Scores(NamedTuple):
    whole: np.ndarray
    core: np.ndarray
    wall: np.ndarray
    """The distance to the ventricles or the surface."""
    grey: np.ndarray
    fine: np.ndarray
    broad: np.ndarray


class Lesion:
    """A tumor, fitted to one subject's voxels."""

    def __init__(self, tumor: Tumor, warp: Warp, edit: Edit) -> None:
        self._tumor, self._atlas, key = tumor, warp.atlas, tumor.key
        self._tissue = describe_tissue(warp.atlas)
        self._times = spread(warp.atlas, tumor.site, tumor.volume, key)
        self._fine = Texture.draw((*key, "fine"), 1.7)
        self._broad = Texture.draw((*key, "broad"), 4.5)
        self._bulk, self._fingers, self._ragged, self._septa, self._fading, self._mottle = between(
            (*key, "shape"),
            [(1.25, 2.1), (0.15, 0.7), (0.015, 0.05), (0.8, 2.6), (0.04, 0.3), (0.08, 0.3)],
        )
        self._reach(NEVER / 2)
        scores = self._score_subject(warp, edit)
        wanted = round(1000 * tumor.volume)
        if len(scores.whole) < wanted:
            raise UnreachableError(f"A tumor.volume of {tumor.volume:g} ml does not fit.")
        self._whole = _threshold(scores.whole, wanted)
        scores = _Scores(*(part.compress(scores.whole <= self._whole, axis=-1) for part in scores))
        self._core = _threshold(scores.core, round(wanted * tumor.core))
        decay = self._decay(scores)[scores.core <= self._core]
        self._necrosis = _threshold(decay, round(len(decay) * tumor.necrosis))
        self._reach(1.4 * self._whole + 6)

    def paint(
        self,
        points: np.ndarray,
        labels: np.ndarray,
        image: np.ndarray,
        contrasts: Contrasts,
        blur: float,
    ) -> np.ndarray:
        """Mix the lesion into the `[4, n]` image, and return its `[n]` labels.

        `points` are template positions before volume control, `labels` are the final regions, and
        `blur` is the voxel size in mm.
        """
        tumor = np.zeros(len(labels), np.uint8)
        picked = self._pick(points)
        picked = picked[self._tissue.solid[labels[picked]]]
        if not len(picked):
            return tumor
        scores = self._score(points.take(picked, axis=1))
        decay = self._decay(scores)
        texture = f32(0.7) * (scores.fine + scores.broad)
        patchiness = np.clip(f32(0.85) + f32(1.3 * self._mottle) * texture[1], 0.1, 1.4)
        uptake = self._tumor.enhancement * patchiness

        rim = np.where(uptake > VISIBLE, ENHANCING, NECROTIC)
        core = np.where(decay <= self._necrosis, NECROTIC, rim)
        inside = scores.whole <= self._whole
        tumor[picked] = np.where(scores.core <= self._core, core, EDEMA) * inside

        def below(score: np.ndarray, threshold: float, width: float) -> np.ndarray:
            return np.clip((f32(threshold) - score) / f32(width) + f32(0.5), 0, 1)

        def signal(name: str, mottle: np.ndarray) -> np.ndarray:
            """A tissue, watered down or thickened from place to place."""
            own, grey = (contrasts.signals[n][:, None] for n in (name, "grey"))
            change = np.clip(f32(self._mottle) * mottle, -0.3, 0.7)
            return own + (grey - own + _THICKENING * own) * change

        edge = 1.5 * blur
        gain = contrasts.signals["enhanced"][1] - contrasts.signals["rim"][1]
        mass = signal("rim", texture[0])
        mass[1] += gain * uptake
        mass += (signal("necrosis", texture[2]) - mass) * below(decay, self._necrosis, edge)
        values = image.take(picked, axis=1)
        edema = below(scores.whole, 1.02 * self._whole, edge + self._fading * self._whole)
        deep = below(scores.whole, 0.8 * self._whole, 0.4 * self._whole + edge)
        edema *= f32(0.65) + f32(0.35) * deep
        edema *= 1 - f32(0.3) * scores.grey
        swollen = signal("edema", f32(0.3) * texture[2] + f32(0.4) * scores.broad[2])
        values += (swollen - values) * edema
        in_core = below(scores.core, self._core, edge)
        solid = np.minimum(in_core, below(scores.whole, self._whole, 1.5 * edge))
        image[:, picked] = values + (mass - values) * solid
        return tumor

    def _score_subject(self, warp: Warp, edit: Edit) -> _Scores:
        """Score every 1 mm voxel of the subject that the lesion might cover."""
        grid = Grid.covering(warp.field_of_view, 1)
        near = [slab.points.take(self._pick(slab.points), axis=1) for slab in warp.slabs(grid)]
        points = np.hstack(near)
        moved = points.copy()
        edit.move(moved)
        solid = self._tissue.solid[nearest_labels(self._atlas.labels, moved)]
        return self._score(points.compress(solid, axis=1))

    def _reach(self, time: float) -> None:
        """From now on, look only at the cells that the spread reaches by `time`."""
        whole, core = np.moveaxis(self._times.values[..., :2], 3, 0)
        reached = np.pad(np.minimum(whole, core) < time, (0, 1))
        x, y, z = whole.shape
        corners = [reached[a : a + x, b : b + y, c : c + z] for a, b, c in np.ndindex(2, 2, 2)]
        self._live = np.logical_or.reduce(corners)
        self._live[0, 0, 0] = False

    def _pick(self, points: np.ndarray) -> np.ndarray:
        return select(points / f32(SPACING), self._times.corner / f32(SPACING), self._live)

    def _score(self, points: np.ndarray) -> _Scores:
        edema, mass, _ = self._times.at(points)
        fine, broad = self._fine.at(points), self._broad.at(points)
        grey = 1 - self._tissue.whiteness(interpolate(self._atlas.template, points))
        mass = mass * (1 + f32(self._ragged) * (f32(0.6) * fine[2] + f32(1.6) * broad[0]))
        edema = edema * (1 + f32(self._fingers) * grey + f32(self._ragged) * fine[0])
        whole = np.minimum(edema, f32(self._bulk) * mass)
        wall = self._tissue.distances.at(points)[:2].min(axis=0)
        return _Scores(whole, mass, wall, grey, fine, broad)

    def _decay(self, scores: _Scores) -> np.ndarray:
        """Low where tissue dies first: deep in the core, but for strands that survive."""
        depth = np.minimum(self._core - scores.core, (self._whole - scores.whole) / f32(self._bulk))
        depth = np.clip(depth, -9, 2 * scores.wall)
        depth = 9 * depth / (9 + np.maximum(depth, 0)) * f32(1.6)
        noise = scores.fine[1] + scores.broad[1]
        strands = np.clip(depth / 3, 0, 1) * f32(self._septa) * noise * f32(0.7)
        return strands - depth


def _threshold(scores: np.ndarray, count: int) -> float:
    """The value that `count` scores do not exceed."""
    return float(np.partition(scores, count - 1)[count - 1]) if count else -NEVER
