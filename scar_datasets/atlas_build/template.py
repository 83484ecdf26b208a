"""Bring a user's template onto the grid that an atlas is built on."""

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from scar_datasets.errors import AtlasError
from scar_datasets.inputs.images import Volume
from scar_datasets.inputs.scans import read_scan
from scar_datasets.inputs.skull import brain_alone

MAX_BRAIN_MM = 260
MARGIN_MM = 12
"""Room around the template's brain for subjects whose shape reaches beyond it."""


def read_template(path: Path) -> Volume:
    """Read a skull-stripped template onto a 1 mm RAS grid with a margin, scaled to 0..1.

    Every side is `8 k + 1`, so that the 2, 4 and 8 mm grids share its corners.
    """
    source = brain_alone(read_scan(path), path)
    brain = apply_affine(source.affine, np.argwhere(source.voxels > 0))
    extent = np.ptp(brain, axis=0)
    if extent.max() > MAX_BRAIN_MM or extent.min() < 16:
        raise AtlasError(
            f"The voxels above zero in {path} span {extent.round().tolist()} mm. A template is a "
            f"skull-stripped human brain on a zero background, of at most {MAX_BRAIN_MM} mm."
        )
    shape = np.ceil((extent + 2 * MARGIN_MM) / 8).astype(int) * 8 + 1
    affine = from_matvec(np.eye(3), brain.min(axis=0) - (shape - 1 - extent) // 2)
    voxels = source.smoothed(1).resampled(tuple(shape), affine)
    return Volume(np.clip(voxels / np.percentile(voxels[voxels > 0], 99.99), 0, 1), affine)
