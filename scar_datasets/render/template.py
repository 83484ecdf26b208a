"""Tables that the renderer derives from an atlas once, and keeps."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.render.sweep import DISTANCE_SPACING


@lru_cache(maxsize=4)
def blurred_template(atlas: Atlas, resolution: float) -> np.ndarray:
    """The template, blurred as much as averaging 1 mm voxels into larger ones would blur it."""
    image = atlas.template
    if resolution > 1:
        sigma = np.sqrt((resolution**2 - 1) / 12) / np.exp(atlas.log_scales[0])
        image = np.rint(ndimage.gaussian_filter(image, sigma, output=np.float32)).astype(np.uint8)
        for axis in range(3):
            image.swapaxes(0, axis)[[0, -1]] = 0
    return np.ascontiguousarray(image)


@lru_cache(maxsize=4)
def brain_distance(atlas: Atlas) -> np.ndarray:
    """At most the distance in mm from any point of each coarse voxel to anything that is drawn."""
    step = DISTANCE_SPACING
    drawn = (atlas.template > 0) | (atlas.labels.cells > 0)
    drawn = np.pad(drawn, [(1, -(side + 1) % step) for side in drawn.shape])
    for axis in range(3):
        drawn = np.logical_or(*(drawn.take(range(i, drawn.shape[axis], 2), axis) for i in (0, 1)))
    slack = 3 * np.sqrt(3)  # half a coarse voxel at each end, and the reach of interpolation
    return (ndimage.distance_transform_edt(~drawn, step) - slack).astype(np.float32)
