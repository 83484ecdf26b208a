"""Read NIfTI files of any orientation, and bring them onto the grid that an atlas is built on."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage

from scar_datasets.errors import AtlasError
from scar_datasets.render.boxes import cut_box

MAX_VOXELS = 2**30
MAX_BRAIN_MM = 260
MARGIN_MM = 12
"""Room around the template's brain for subjects whose shape reaches beyond it."""


@dataclass(frozen=True)
class Volume:
    """Voxels `[X, Y, Z]` or `[X, Y, Z, channels]` in RAS order, and their voxel-to-mm affine."""

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def support(self) -> "Volume":
        """1 where a voxel is above zero, and else 0."""
        return Volume((self.voxels > 0).view(np.uint8), self.affine)

    def smoothed(self, spacing: float) -> "Volume":
        """Low-pass the voxels, so that they can be sampled every `spacing` mm without aliasing."""
        sigma = np.sqrt(np.maximum((spacing / voxel_sizes(self.affine)) ** 2 - 1, 0) / 12)
        return Volume(ndimage.gaussian_filter(self.voxels, sigma), self.affine)

    def resampled(self, shape: tuple[int, ...], affine: np.ndarray, order: int = 1) -> np.ndarray:
        """Sample the voxels on another grid; outside their own they are zero."""
        matrix = np.linalg.solve(self.affine, affine)
        shift = np.rint(matrix[:3, 3]).astype(int)
        if np.allclose(matrix, from_matvec(np.eye(3), shift), rtol=0, atol=1e-6):
            return cut_box(self.voxels, shift, shape)
        return ndimage.affine_transform(
            self.voxels, matrix, output_shape=shape, order=order, mode="grid-constant"
        )


def read_volume(
    path: Path, *, channels: bool = False, allow_empty: bool = False, allow_nan: bool = True
) -> Volume:
    """Read a NIfTI or MGH file as float32. NaN, which some tools write outside the brain, is 0."""
    try:
        image = nib.load(path)
        if not isinstance(image, nib.spatialimages.SpatialImage):
            raise ValueError("it holds no volume")
        if np.prod(image.shape) > MAX_VOXELS:
            raise ValueError(f"its shape {image.shape} has more than {MAX_VOXELS} voxels")
        image = nib.as_closest_canonical(nib.squeeze_image(image))
        voxels = image.get_fdata(dtype=np.float32)
        voxels = np.nan_to_num(voxels, posinf=0, neginf=0) if allow_nan else voxels
    except (OSError, EOFError, ValueError, zlib.error, nib.filebasedimages.ImageFileError) as error:
        raise AtlasError(f"Cannot read {path}: {error}") from error
    if voxels.ndim != 3 and not (channels and voxels.ndim == 4):
        raise AtlasError(f"{path} should be a 3D image, but its shape is {voxels.shape}.")
    if not allow_empty and not (voxels > 0).any():
        raise AtlasError(f"{path} is empty: no voxel is above zero.")
    return Volume(voxels, image.affine)


def read_template(path: Path) -> Volume:
    """Read a skull-stripped template onto a 1 mm RAS grid with a margin, scaled to 0..1.

    Every side is `8 k + 1`, so that the 2, 4 and 8 mm grids share its corners.
    """
    source = read_volume(path)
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
