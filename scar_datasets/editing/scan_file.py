"""The scan that is edited: its values in RAS order, and the way back to its own file's form."""

from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import SpatialImage

from scar_datasets.errors import ScarError
from scar_datasets.inputs.images import ImageSource, InMemory, open_image, read_volume, reading
from scar_datasets.inputs.scans import with_zero_background
from scar_datasets.outputs.files import atomic

Image = str | Path | SpatialImage


def as_source(image: Image, what: str) -> ImageSource:
    """A path or a nibabel image, as the readers take it."""
    if isinstance(image, SpatialImage) and image.affine is not None:
        return InMemory(image, what)
    if not isinstance(image, str | Path):
        raise ScarError(f"Give {what} as a path, or as a nibabel image with an affine.")
    return Path(image).expanduser()


class ScanFile:
    """One 3D image. Its file is read once."""

    def __init__(self, source: ImageSource) -> None:
        self._image = image = open_image(source)
        self.name = str(source)
        self._stored, self._scaling = _unscaled(image, self.name)
        slope, intercept = self._scaling
        values = self._stored if self._scaling == (1, 0) else self._stored * slope + intercept
        kind = nib.Nifti1Image if not isinstance(image, nib.Nifti2Pair) else nib.Nifti2Image
        self._kind, self._header = kind, image.header if isinstance(image, nib.Nifti1Pair) else None
        self.source = InMemory(
            kind(values, image.affine, self._header, dtype=values.dtype), self.name
        )
        self.raw = read_volume(self.source)
        self.scan = with_zero_background(self.raw)
        """The same values, shifted so that the background is 0."""

    def with_values(self, voxels: tuple[np.ndarray, ...], values: np.ndarray) -> nib.Nifti1Image:
        """The same file with new `raw` values at some voxels. All others keep their bits."""
        stored, (slope, intercept) = np.array(self._stored), self._scaling
        values = (values.astype(float) - intercept) / slope
        if stored.dtype.kind != "f":
            limits = np.iinfo(stored.dtype)
            values = np.clip(np.rint(values), limits.min, limits.max)
        turn = orientations.io_orientation(self._image.affine)
        three_axes = stored.squeeze(tuple(range(3, stored.ndim)))
        orientations.apply_orientation(three_axes, turn)[voxels] = values  # It is a view.
        image = self._kind(stored, self._image.affine, self._header, dtype=stored.dtype)
        if self._scaling == (1, 0):
            return image
        image.header.set_slope_inter(slope, intercept)
        return self._kind.from_bytes(image.to_bytes())  # Only an image that is read is scaled.


def save(image: nib.Nifti1Image, path: Path) -> None:
    """Write an image with its own scaling. nibabel would choose another, and round again."""
    stored, scaling = _unscaled(image, path)
    if scaling != (1, 0) and path.suffix.lower() != ".mgz":
        image = type(image)(stored, image.affine, image.header)
        image.header.set_slope_inter(*scaling)
    with atomic(path) as scratch:
        nib.save(image, scratch)


def _unscaled(image: SpatialImage, what: object) -> tuple[np.ndarray, tuple[float, float]]:
    """The numbers as they are stored, and the slope and the intercept that scale them."""
    data = image.dataobj
    with reading(what):
        if isinstance(data, ArrayProxy):
            return np.asarray(data.get_unscaled()), (float(data.slope), float(data.inter))
        return np.asarray(data), (1, 0)
