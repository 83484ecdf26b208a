"""How a head lies in the scanner."""

from dataclasses import dataclass

import numpy as np
import scipy
from propcache import cached_property


@dataclass(frozen=True)
class Pose:
    """A turn about the middle of the image, and then a shift.

    >>> nose = np.array([[0], [90], [0]])
    >>> Pose((30, 0, 0), (5, 0, 0)).to_image(nose).round().ravel().tolist()
    [5.0, 78.0, 45.0]
    """

    degrees: tuple[float, ...]
    """Right-handed turns about the image's x, then y, then z axis."""
    shift: tuple[float, ...]
    """In mm."""

    @cached_property
    def rotation(self) -> np.ndarray:
        turn = scipy.spatial.transform.Rotation.from_euler("xyz", self.degrees, degrees=True)
        return turn.as_matrix()

    def to_image(self, positions: np.ndarray) -> np.ndarray:
        """Move `[3, n]` positions from the upright head to where the image shows them."""
        return np.einsum("ij,jn->in", self.rotation, positions) + np.array(self.shift)[:, None]

    def to_head(self, positions: np.ndarray) -> np.ndarray:
        """The inverse of `to_image`."""
        return np.einsum("ji,jn->in", self.rotation, positions - np.array(self.shift)[:, None])
