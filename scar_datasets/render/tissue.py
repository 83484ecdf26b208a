"""What an atlas's template and region names say about its tissue."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.render.fields import Field

SPACING = 2
"""The voxel size of the maps here, in template mm."""


@dataclass(frozen=True)
class Tissue:
    """Maps `[X / 2, Y / 2, Z / 2]` of the template, and tables over its label ids."""

    levels: tuple[float, float, float]
    """The template's typical intensity in fluid, grey matter and white matter."""
    solid: np.ndarray
    """bool `[256]`: the labels that a lesion may cover; all but ventricles and background."""
    deep_nuclei: np.ndarray
    """`[256]`: how much darker each label is in T2 and FLAIR than its T1 suggests, up to 1."""
    intensity: np.ndarray
    open: np.ndarray
    """bool: where a lesion can spread."""
    dura: np.ndarray
    """bool: the falx and the tentorium, which a lesion is slow to cross."""
    cerebrum: np.ndarray
    distances: Field
    """In mm to the outside of the brain and to the ventricles; then the share of dura."""

    def whiteness(self, intensity: np.ndarray) -> np.ndarray:
        """From 0 in grey matter to 1 in white."""
        _, grey, white = self.levels
        return np.clip((intensity - grey) / (white - grey), 0, 1)


@lru_cache(maxsize=4)
def describe_tissue(atlas: Atlas) -> Tissue:
    coarse = (slice(None, None, SPACING),) * 3
    labels, intensity = atlas.labels.coarse()[coarse], atlas.template[coarse] / np.float32(255)

    def named(*words: str) -> np.ndarray:
        ids = [label for name, label in atlas.regions.items() if any(w in name for w in words)]
        return np.isin(np.arange(256), ids)

    ventricle = named("ventricle", "lat_vent")
    solid = named("") & ~ventricle
    levels = _three_means(intensity[labels > 0])
    parts = np.select([named("cerebell"), named("left_"), named("right_")], [3, 1, 2])[labels]
    reach = [ndimage.distance_transform_edt(parts != part, SPACING) <= 3.5 for part in (1, 2, 3)]
    depth = ndimage.distance_transform_edt(np.pad(labels > 0, 1), SPACING)[1:-1, 1:-1, 1:-1]
    to_ventricle = np.minimum(ndimage.distance_transform_edt(~ventricle[labels], SPACING), 99)
    if not ventricle.any():
        to_ventricle[:] = 99
    dura = (np.sum(reach, axis=0) > 1) & (intensity < (levels[1] + levels[2]) / 2)
    iron = named("pallidum") + 0.4 * named("putamen") - 0.5 * named("hippocampus", "amygdala")
    return Tissue(
        levels=levels,
        solid=solid,
        deep_nuclei=iron,
        intensity=intensity,
        open=solid[labels],
        dura=dura,
        cerebrum=solid[labels] & ~named("cerebell", "stem", "csf", "ventral_dc")[labels],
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
