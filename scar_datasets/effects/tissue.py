"""Coarse maps of a brain's tissue, for the effects that paint."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.brain import Brain, derived
from scar_datasets.render.fields import Field

SPACING = 2
"""The voxel size of the maps here, in mm of brain space."""
_IRON = {"pallidum": 1, "putamen": 0.4, "hippocampus": -0.5, "amygdala": -0.5}


@dataclass(frozen=True)
class TissueMaps:
    """Maps `[X / 2, Y / 2, Z / 2]` of a brain, and tables over its labels."""

    levels: tuple[float, float, float]
    """The brain's typical intensity in fluid, grey matter and white matter."""
    solid: np.ndarray
    """bool `[256]`: the labels that a lesion may cover; all but ventricles and background."""
    iron: np.ndarray
    """`[256]`: how much darker each label is in T2 and FLAIR than its T1 suggests, up to 1."""
    intensity: np.ndarray
    """The brain's own T1, from 0 to 1."""
    open: np.ndarray
    """bool: where a lesion can spread."""
    dura: np.ndarray
    """bool: the falx and the tentorium, which a lesion is slow to cross."""
    cerebrum: np.ndarray
    """bool: the cerebrum's tissue."""
    distances: Field
    """In mm to the outside of the brain and to the ventricles; then the share of dura."""

    def whiteness(self, intensity: np.ndarray) -> np.ndarray:
        """From 0 in grey matter to 1 in white."""
        _, grey, white = self.levels
        return np.clip((intensity - grey) / (white - grey), 0, 1)


@derived()
def map_tissue(brain: Brain) -> TissueMaps:
    coarse, where = (slice(None, None, SPACING),) * 3, brain.regions.where
    labels, intensity = brain.labels.coarse()[coarse], brain.image[coarse] / np.float32(255)
    ventricle = where(tissue=["ventricle"])
    solid = where() & ~ventricle
    levels = _three_means(intensity[labels > 0])
    # Dura lies where two of the hemispheres and the cerebellum meet, outside white matter.
    compartments = [where(group="cerebellum"), where(side="left"), where(side="right")]
    parts = np.select(compartments, [3, 1, 2])[labels]
    reach = [ndimage.distance_transform_edt(parts != part, SPACING) <= 3.5 for part in (1, 2, 3)]
    depth = ndimage.distance_transform_edt(np.pad(labels > 0, 1), SPACING)[1:-1, 1:-1, 1:-1]
    to_ventricle = np.minimum(ndimage.distance_transform_edt(~ventricle[labels], SPACING), 99)
    if not ventricle.any():
        to_ventricle[:] = 99
    dura = (np.sum(reach, axis=0) > 1) & (intensity < (levels[1] + levels[2]) / 2)
    iron = sum(amount * where(group=nucleus) for nucleus, amount in _IRON.items())
    return TissueMaps(
        levels=levels,
        solid=solid,
        iron=np.asarray(iron, np.float32),
        intensity=intensity,
        open=solid[labels],
        dura=dura,
        cerebrum=(solid & where(group="cerebrum"))[labels],
        distances=Field.of([depth, to_ventricle, dura & (to_ventricle > 4)], np.zeros(3), SPACING),
    )


def _three_means(values: np.ndarray) -> tuple[float, float, float]:
    """Lloyd's algorithm in one dimension."""
    means = np.percentile(values, [3, 40, 90])
    for _ in range(10):
        groups = np.searchsorted((means[1:] + means[:-1]) / 2, values)
        means = (np.bincount(groups, values, 3) + means) / (np.bincount(groups, minlength=3) + 1)
    low, middle, high = means + np.array([0, 1e-3, 2e-3])
    return float(low), float(middle), float(high)
