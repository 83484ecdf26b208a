"""A head that moves while it is scanned (after Shaw et al. 2019).

A scanner fills k-space one phase-encoding step at a time, here from back to front. Steps that are
taken after a movement see the head in another pose, and the mismatch makes edges ring and blur.
The other two axes are whole within each step, so only y needs a Fourier transform.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import scipy

from scar_datasets.causal.noise import Key, between
from scar_datasets.effects.artefacts.artefact import Artefact, replace_foreground
from scar_datasets.effects.artefacts.rigid import Movable, Movement
from scar_datasets.effects.effect import Setting
from scar_datasets.render.grid import Grid

EARLY, LATE = (0.02, 0.07), (0.09, 0.22)
"""How far from the middle of k-space the head moves, in cycles per mm."""


class Motion(Artefact):
    """The head moves three times. The labels show its pose in the middle of k-space."""

    name = "motion"
    settings: ClassVar = {"scan.motion": Setting(0, 0, 10)}

    def spoil(self, channel: np.ndarray, grid: Grid, amount: float, key: Key) -> None:
        before, after, last, order = between((*key, "times"), [EARLY, EARLY, LATE, (-1, 1)])
        frequencies = np.sign(order) * np.fft.fftfreq(channel.shape[1], grid.resolution)
        poses = np.select(
            [frequencies < -before, frequencies > last, frequencies > after], [1, 3, 2]
        )
        movements = [Movement.draw((*key, "pose", n), amount) for n in range(3)]
        add_motion(channel, grid, movements, poses)


def add_motion(
    channel: np.ndarray, grid: Grid, movements: Sequence[Movement], poses: np.ndarray
) -> None:
    """Replace a whole `[X, Y, Z]` contrast by the magnitude image of a head that moved.

    Args:
        poses: `[Y]`, in the order of `np.fft.fftfreq`: for each phase-encoding step, 0 if the head
            lay still, and `n + 1` if it lay as after `movements[n]`.
    """
    still, matrices = Movable(channel, grid), [move.in_voxels(grid) for move in movements]
    steps = np.arange(len(poses))
    mirrored, positive = np.minimum(steps, len(poses) - steps), len(poses) // 2 + 1

    def acquired(x: int, zs: slice) -> np.ndarray:
        planes = [channel[x, :, zs], *(still.plane(matrix, x, zs) for matrix in matrices)]
        spectrum = scipy.fft.rfft(planes, axis=1)[poses, mirrored]
        spectrum.imag[positive:] *= -1  # A real image's negative frequencies are conjugates.
        return np.abs(scipy.fft.ifft(spectrum, axis=0, overwrite_x=True))

    replace_foreground(channel, acquired)
