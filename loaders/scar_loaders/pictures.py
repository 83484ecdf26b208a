"""Read a picture as a viewer shows it."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF")
_WHITE_IS_ZERO = 0
"""A value of TIFF's photometric interpretation, usual in radiographs."""


def read_picture(path: Path) -> np.ndarray:
    """The grey levels `[rows, columns]` from 0 to 1, upright, and black where transparent.

    Raises:
        OSError: The file is not a picture in one of `FORMATS`.
        ValueError: It has several pages, or values that no viewer has a scale for.
    """
    with Image.open(path, formats=FORMATS) as stored:
        # A camera's JPEG may carry a preview as a second frame.
        if getattr(stored, "n_frames", 1) > 1 and stored.format != "MPO":
            raise ValueError("it has several pages; save a volume as NIfTI")
        photometric = getattr(stored, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
        picture = ImageOps.exif_transpose(stored)
    if not picture.mode.startswith(("I", "F")):
        grey, alpha = np.asarray(picture.convert("RGBA").convert("LA"), np.float32).transpose(
            2, 0, 1
        )
        return (grey / 255) * (alpha / 255)

    # Pillow would clip deep pictures to 8 bits, and does not invert them as it does others.
    levels, white = np.asarray(picture, np.float32), 1 if picture.mode == "F" else 65535
    if not 0 <= levels.min() <= levels.max() <= white:
        raise ValueError(f"its values should lie between 0 and {white}")
    grey = 1 - levels / white if photometric == _WHITE_IS_ZERO else levels / white
    return grey * (levels != picture.info.get("transparency", -1))
