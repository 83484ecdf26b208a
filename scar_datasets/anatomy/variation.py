"""A linear model of how real people's anatomy varies around one brain."""

from dataclasses import dataclass, field

import numpy as np
from propcache import cached_property

NODE_SPACING = 4
"""The distance between the nodes of a velocity field, in mm of brain space."""


@dataclass(frozen=True, eq=False, repr=False)
class Variation:
    """A mean deformation and `K` modes, and the frame in which the deformed brains are shown.

    A subject has `K` scores `c`, in standard deviations of real adults. With `w = [1, *c]`, its
    velocity field is `(w * gains) @ velocities`, and its head is `exp(w @ log_scales)` times the
    brain's size.
    """

    velocities: np.ndarray
    """int8 `[1 + K, 3, x, y, z]`: the mean field, then the modes."""
    gains: np.ndarray
    """`[1 + K]`: mm per step of `velocities`."""
    log_scales: np.ndarray
    """`[1 + K, 3]`."""
    log_volumes: np.ndarray
    """`[1 + K, regions]`: a linear estimate of log ml, good enough to screen a recipe."""
    origin: np.ndarray
    """`[3]`: the position of a velocity field's first node, in brain space."""
    centre: np.ndarray
    """`[3]`: the point of the deformed brain that lies in the middle of every image."""
    field_of_view: np.ndarray
    """`[3]`: the sides in mm of an image that holds every head."""
    frame: "np.ndarray | None" = field(default=None, kw_only=True)
    """`[4, 4]`, if the modes were fitted around another brain: from its space to this one's, by a
    scale along each axis and then a rigid move."""

    @property
    def modes(self) -> int:
        return len(self.gains) - 1

    @property
    def mean_scale(self) -> np.ndarray:
        """`[3]`: the mean head's size along each axis, relative to the brain's."""
        return np.exp(self.log_scales[0])

    def estimate_volumes(self, scores: np.ndarray) -> np.ndarray:
        """From `[N, K]` scores to rough `[N, regions]` volumes in ml."""
        return np.exp(self.log_volumes[0] + scores @ self.log_volumes[1:])

    def brain_volume(self, ml: float) -> float:
        """The mm³ of brain space that are `ml` in the mean head."""
        return float(1000 * ml / np.exp(self.log_scales[0].sum()))

    @cached_property
    def moving_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The `n` nodes that some mode moves: their flat indices, and `[1 + K, 3 n]` velocities."""
        flat = self.velocities.reshape(len(self.gains), 3, -1)
        nodes = np.flatnonzero(flat.any(axis=(0, 1)))
        return nodes.astype(np.uint32), flat.take(nodes, axis=2).reshape(len(flat), -1)
