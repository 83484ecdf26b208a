"""Read label maps and masks, in the forms in which other tools save them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scar_datasets.errors import ScarError
from scar_datasets.inputs.images import ImageSource, Volume, read_volume

MAX_ROUNDING = 0.25
"""How far storing a label as a float, or through a header's scaling, may have moved it."""
MAX_LABEL = 2**24


def read_labels(
    path: ImageSource, *, ids: Sequence[int] | None = None, beside: ImageSource | None = None
) -> Volume:
    """Read a label map as int32.

    Args:
        path: A 3D map, or a 4D one with a channel for each label, one-hot or as probabilities.
        ids: The labels that the channels stand for, after an optional first channel for the
            background. By default they count from 1.
        beside: As in `read_volume`.

    Raises:
        ScarError: If the file is unreadable, or its values are no labels, as after interpolation.

    Example:
        `hippocampus = read_labels(Path("aseg.mgz")).voxels == 17`
    """
    return as_labels(read_volume(path, channels=True, allow_empty=True, beside=beside), path, ids)


def as_labels(volume: Volume, path: object, ids: Sequence[int] | None = None) -> Volume:
    """What `read_labels` gives, from a volume that was already read from `path`."""
    if volume.voxels.ndim == 4:
        return Volume(_likeliest(volume.voxels, path, ids), volume.affine)
    values = np.unique(volume.voxels[volume.voxels != 0])
    whole = np.rint(values)
    if whole.min(initial=0) < 0 or whole.max(initial=0) > MAX_LABEL:
        raise ScarError(
            f"{path} is no label map: its values run from {values[0]:g} to {values[-1]:g}. If it"
            " was normalised or interpolated, resample the original by nearest neighbour."
        )
    # Saving moves every voxel of a label alike, so two values near one label come from blending.
    moved = whole[np.abs(values - whole) > 0.01]
    if np.abs(values - whole).max(initial=0) > MAX_ROUNDING or len(set(moved)) < len(moved):
        example = values[np.abs(values - whole).argmax()]
        raise ScarError(
            f"{path} has labels that are not whole numbers, such as {example:.3g}. Interpolation"
            " blends labels beyond repair; resample the original by nearest neighbour."
        )
    return Volume(np.rint(volume.voxels).astype(np.int32), volume.affine)


def read_mask(path: Path, *, beside: Path | None = None) -> Volume:
    """Read a mask as uint8: every label above 0, or the upper half of a soft or interpolated one.

    Raises:
        ScarError: If the file is unreadable or empty.
    """
    volume = read_volume(path, beside=beside)
    peak = volume.voxels.max()
    # A mask runs from 0 to 1 or to 255. Between those it is a label map, whose least label is 1.
    threshold = 0.5 if 1 < peak < 255 or peak > 256 else peak / 2
    return Volume((volume.voxels >= threshold).view(np.uint8), volume.affine)


def _likeliest(channels: np.ndarray, path: object, ids: Sequence[int] | None) -> np.ndarray:
    """`[X, Y, Z]` labels from `[X, Y, Z, channels]` of probabilities, on any scale."""
    peak, count = channels.max(), channels.shape[3]
    has_background = channels[..., 0].mean() > peak / 2
    regions = channels[..., 1:] if has_background else channels
    labels = np.array(range(1, regions.shape[3] + 1) if ids is None else ids, np.int32)
    if len(labels) != regions.shape[3]:
        raise ScarError(
            f"{path} has {count} channels. It needs one for each of the {len(labels)} labels, after"
            " an optional first one for the background."
        )
    total = regions.sum(axis=3)
    if total.max() > 1.5 * peak or regions.min() < -0.5 * peak:
        raise ScarError(f"The channels of {path} overlap, so they do not give one label a voxel.")
    return np.where(regions.max(axis=3) > peak - total, labels[regions.argmax(axis=3)], np.int32(0))
