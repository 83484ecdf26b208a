"""Read an MR scan as positive tissue on a zero background, however it was normalised."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from scar_datasets.errors import ScarError
from scar_datasets.inputs.images import Volume, read_volume

MAX_BRAIN_ML = 2700
RINGING = 0.05
"""Spline and sinc resampling leave ripples around the brain, below this share of its level."""
MIN_NEGATIVE_SHARE = 0.1
"""With this share of the signal below the background, it is tissue there, and not ripples."""


def read_scan(path: Path, *, allow_empty: bool = False, beside: Path | None = None) -> Volume:
    """Read a 3D scan, of a brain or of a whole head, with `with_zero_background` applied.

    Args:
        path: A NIfTI or MGH file.
        allow_empty: Accept an image that has one value everywhere.
        beside: As in `read_volume`.

    Raises:
        ScarError: If the file is unreadable, not 3D, or empty.

    Example:
        `brain = read_scan(Path("z-scored.nii.gz")).voxels > 0`
    """
    scan = with_zero_background(read_volume(path, allow_empty=True, beside=beside))
    if not allow_empty and not scan.voxels.any():
        raise ScarError(f"{path} is empty: it has one value everywhere.")
    return scan


def with_zero_background(scan: Volume) -> Volume:
    """Shift the values so that the background is 0 and tissue is above it. The scale is kept.

    The background is the value that most of the image's faces have. A scan as a scanner or a
    skull-stripping tool leaves it is returned unchanged.

    >>> z_scores = np.pad(np.float32([[[-1, 0.5, 2]]]), 1)
    >>> with_zero_background(Volume(z_scores, np.eye(4))).voxels[1, 1].round(1).tolist()
    [0.0, 0.0, 1.5, 3.0, 0.0]
    """
    voxels = scan.voxels
    faces = _faces(voxels)
    background = np.median(faces)
    if np.mean(np.abs(faces - background) <= 1e-4 * np.ptp(voxels[::2, ::2, ::2])) < 0.5:
        # The air of a whole head is noise, with no one value. Only normalising makes it negative.
        floor = background if voxels.min() < 0 else 0
        return Volume(np.maximum(voxels - floor, 0), scan.affine)

    signal = voxels - background if background else voxels
    signal, was_padded = _without_padding(signal, scan.voxel_ml)
    values = signal[signal != 0]
    if not values.size:
        return Volume(signal, scan.affine)
    sizes = np.abs(values[:: values.size // 100_000 + 1])
    level = np.average(sizes, weights=sizes)  # weighted, so that many faint ripples do not lower it
    is_clean = np.mean(sizes < 1e-4 * level) < 0.01
    if is_clean and values.min() > 0:
        # Interpolating between two backgrounds leaves a thin sheet where they met.
        return Volume(signal * _solid(signal > 0) if was_padded else signal, scan.affine)

    if -values[values < 0].sum() > MIN_NEGATIVE_SHARE * np.abs(values).sum():
        # Z-scored within the brain: the background's value is that of middling tissue.
        found = signal != 0 if is_clean else _solid(np.abs(signal) > RINGING * level / 2)
        tissue = ndimage.binary_fill_holes(found)
        signal = signal - values.min()
    else:
        tissue = _solid(signal > RINGING * level)
    least = np.float32(1e-3 * level)
    return Volume(np.where(tissue, np.maximum(signal, least), np.float32(0)), scan.affine)


def _faces(voxels: np.ndarray) -> np.ndarray:
    """The voxels on the six faces, or on the four edges of a single slice."""
    axes = [axis for axis in range(3) if voxels.shape[axis] > 1] or [0]
    return np.concatenate([np.moveaxis(voxels, axis, 0)[[0, -1]].ravel() for axis in axes])


def _without_padding(signal: np.ndarray, voxel_ml: float) -> tuple[np.ndarray, bool]:
    """Merge two backgrounds: the image's own, and the zeros that it was later padded with.

    The second shows as one value that has most of a foreground too large to be a brain.
    """
    values = signal[::2, ::2, ::2]
    values = values[values != 0]
    if 8 * values.size * voxel_ml > MAX_BRAIN_ML:
        other = np.median(values)
        if np.mean(np.isclose(values, other, rtol=1e-5)) > 0.5:
            is_background = (signal == 0) | np.isclose(signal, other, rtol=1e-5)
            # The lower of the two is the true zero of the tissue's values.
            return np.where(is_background, np.float32(0), signal - min(other, 0)), True
    return signal, False


def _solid(mask: np.ndarray) -> np.ndarray:
    """A mask without holes, specks or sheets of one voxel."""
    if min(mask.shape) < 3:
        return mask
    return ndimage.binary_opening(ndimage.binary_fill_holes(mask))
