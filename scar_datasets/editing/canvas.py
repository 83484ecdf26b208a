"""A scan and its labels on their own grid, as effects change them: deform, paint, acquire."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from scar_datasets.anatomy.brain import Brain
from scar_datasets.anatomy.freesurfer import REGIONS
from scar_datasets.brains.conventions import CSF, Labelling
from scar_datasets.brains.prepare import Prepared
from scar_datasets.editing.motion import CHUNK, Motion
from scar_datasets.editing.relabel import relabel
from scar_datasets.inputs.images import Volume
from scar_datasets.inputs.skull import HEAD_LABELS
from scar_datasets.render.grid import Grid
from scar_datasets.render.sampling import count_labels, nearest_labels
from scar_datasets.render.scene import Acquisition, Painter, Voxels

SPLINE_ORDER = 5
"""Edited voxels lie beside untouched ones, so they must not be any smoother."""
SPLINE_MARGIN = 8


class Canvas:
    """All arrays are `[X, Y, Z]`, on the scan's grid in RAS order."""

    def __init__(
        self, scan: Volume, labels: np.ndarray, labelling: Labelling, prepared: Prepared
    ) -> None:
        self.scan, self._prepared = scan, prepared
        self.image = np.array(scan.voxels, order="C")
        """On the scan's scale, with a zero background."""
        self.labels = np.array(labels, order="C")
        """With the user's own ids."""
        self.regions = labelling.regions.resampled(labels.shape, scan.affine, order=0)
        """With our ids."""
        self.units = self.regions.copy()
        """The same, but with the cortex cut into the pieces that need a volume of their own."""
        inside = (prepared.brain.labels.cells > 0).view(np.uint8)
        self.inside = prepared.on_grid_of(scan, inside).view(bool)
        """The brain with its fluid."""
        self.inside[self.inside] = ~np.isin(self.labels[self.inside], HEAD_LABELS)
        self.maps: dict[str, np.ndarray] = {}
        self.moved: np.ndarray = np.zeros((3, 0), np.int32)
        self.shifts: np.ndarray = np.zeros((3, 0), np.float32)
        """`[3, n]`: for the voxels that `moved`, the way to their tissue in brain space."""

    def split_cortex(self, units: Brain, owners: np.ndarray) -> None:
        """Take the pieces that `anatomy.parcels.split_cortex` gave."""
        found = self._prepared.on_grid_of(self.scan, units.labels.coarse())
        is_piece = owners.astype(np.uint8)[found] == self.regions
        for label in set(REGIONS.values()) - set(units.regions.values()):
            # On another grid than the brain's, a few voxels of the cortex find no piece.
            if (lacking := (self.regions == label) & ~is_piece).any():
                pieces = np.isin(found, np.flatnonzero(owners == label)) & is_piece
                known = np.argwhere(pieces)
                nearest = known[KDTree(known, balanced_tree=False).query(np.argwhere(lacking))[1]]
                self.units[lacking] = found[*nearest.T]
        np.copyto(self.units, found, where=is_piece)

    def counts(self) -> np.ndarray:
        """`[256]`: the voxels of each unit."""
        return count_labels(self.units.ravel())

    def deform(self, motion: Motion, wanted: np.ndarray) -> None:
        """Move the brain inside its skull, so that each unit gets its `[256]` voxels.

        What the brain leaves becomes fluid. The skull moves only with the whole head.
        """
        voxels = motion.moving(self.scan)
        shifts, head_shifts = motion.shifts(voxels), motion.of_the_head.shifts(voxels)
        source = nearest_labels(self._prepared.brain.labels, motion.points(voxels, shifts))
        at = voxels + motion.in_voxels(head_shifts)
        was_inside = ndimage.map_coordinates(self.inside, at, order=0, mode="grid-constant")
        in_brain = was_inside | ((source > 0) & (source != CSF))
        shifts = np.where(in_brain, shifts, head_shifts)
        moves = shifts.any(axis=0)
        self.moved, self.shifts, in_brain = voxels[:, moves], shifts[:, moves], in_brain[moves]
        if not moves.any():
            return
        places = self.moved.astype(np.float32) + motion.in_voxels(self.shifts)

        fluid = REGIONS.where(tissue=["ventricle"])[self.regions[::2, ::2, ::2]]
        values = np.empty(len(in_brain), np.float32)
        values[in_brain] = self._sample(
            places[:, in_brain], np.median(self.image[::2, ::2, ::2][fluid])
        )
        values[~in_brain] = self._sample(places[:, ~in_brain], None)

        groups = self.units * (self.units != CSF)
        staying = count_labels(groups.ravel()) - count_labels(groups[*self.moved])
        sources = relabel(groups, places, wanted - staying)
        labels, regions = self.labels.ravel()[sources], self.regions.ravel()[sources]
        # Outside the brain, some tools label the skull. Inside, that place takes the id of fluid.
        filled = in_brain & ~self.inside.ravel()[sources] & (regions == 0)
        labels[filled], regions[filled] = self._fluid_label()
        self.units[*self.moved] = np.where(filled, regions, self.units.ravel()[sources])
        self.image[*self.moved], self.inside[*self.moved] = values, in_brain
        self.labels[*self.moved], self.regions[*self.moved] = labels, regions

    def paint(
        self, motion: Motion, painters: Sequence[Painter], maps: Mapping[str, np.dtype]
    ) -> None:
        """Let painters change the brain's voxels, on our fixed scale, and fill their maps."""
        self.maps = {key: np.zeros(self.image.shape, kind) for key, kind in maps.items()}
        everywhere, gain = np.array(np.nonzero(self.inside) if painters else [[]] * 3), self._gain
        resolution = float(np.cbrt(self.scan.spacing.prod()))
        for start in range(0, everywhere.shape[1], CHUNK):
            at = everywhere[:, start : start + CHUNK]
            points, unresized = (
                m.points(at, m.shifts(at)) for m in (motion, motion.before_resizing)
            )
            labels, before = self.regions[*at], self.image[*at] * gain
            labels[labels == 0] = CSF
            parts = {key: np.zeros(len(labels), kind) for key, kind in maps.items()}
            voxels = Voxels(before[None].copy(), parts, labels, points, unresized, resolution)
            for paint in painters:
                paint(voxels)
            changed = voxels.image[0] != before
            self.image[*at[:, changed]] = voxels.image[0, changed] / gain
            for key, part in parts.items():
                self.maps[key][*at] = part

    def acquire(self, steps: Sequence[Acquisition]) -> None:
        """Take the whole image, skull included, through what a scanner does."""
        spacing = self.scan.spacing
        for step in steps:
            before = self.image * self._gain
            if step.halo and np.ptp(spacing) > 0.01 * spacing.min():
                # A step that mixes neighbours needs cubic voxels. Only its change is resampled.
                affine = self.scan.affine @ np.diag([*(spacing.min() / spacing), 1])
                shape = tuple(np.ceil(before.shape * spacing / spacing.min()).astype(int))
                cubic = Volume(before, self.scan.affine).resampled(shape, affine)
                change = Volume(_acquired(step, cubic, spacing.min()) - cubic, affine)
                after = np.maximum(before + change.on_grid_of(self.scan).voxels * (before > 0), 0)
            else:
                after = _acquired(step, before, np.cbrt(spacing.prod()))
            np.copyto(self.image, after / self._gain, where=after != before)

    @property
    def _gain(self) -> np.float32:
        return np.float32(self._prepared.gain)

    def _sample(self, places: np.ndarray, outside: float | None) -> np.ndarray:
        """The image at `[3, n]` places. With `outside`, all but the brain reads as that value."""
        if not places.size:
            return np.zeros(0, np.float32)
        top = np.array(self.image.shape) - 1
        low = np.clip(places.min(axis=1).astype(int) - SPLINE_MARGIN, 0, top)
        box = tuple(map(slice, low, np.maximum(places.max(axis=1).astype(int), 0) + SPLINE_MARGIN))
        image, places = self.image[box], places - low[:, None].astype(np.float32)
        if outside is not None:
            image = np.where(self.inside[box], image, np.float32(outside))
        values = ndimage.map_coordinates(image, places, order=SPLINE_ORDER, mode="mirror")
        if outside is None:  # Air, and what lay beyond the scan, stay empty.
            values *= ndimage.map_coordinates(image, places, order=0, mode="grid-constant") > 0
            return np.maximum(values, 0)
        return np.maximum(values, min(outside, image[image > 0].min(initial=np.inf)))

    def _fluid_label(self) -> tuple[int, int]:
        """The user's commonest id for the fluid around the brain, which may be 0; and ours."""
        coarse = (slice(None, None, 2),) * 3
        regions = self.regions[coarse]
        is_fluid = self.inside[coarse] & ((regions == 0) | (regions == CSF))
        if 2 * (regions[is_fluid] == CSF).sum() <= is_fluid.sum():
            return 0, 0
        return int(np.bincount(self.labels[coarse][regions == CSF]).argmax()), CSF


def _acquired(step: Acquisition, image: np.ndarray, resolution: float) -> np.ndarray:
    channels = np.array(image[None], order="C")
    step.apply(channels, Grid(image.shape, float(resolution), tuple(map(range, image.shape))))
    return channels[0]
