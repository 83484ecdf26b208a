"""Ghosts: faint copies of the image along the phase-encoding axis, which is y.

Something periodic, such as the pulse, weakens every `n`th phase-encoding step. Multiplying k-space
by a comb is the same as adding `n - 1` copies of the image, shifted by multiples of an `n`th of
the field of view, so no Fourier transform is needed.
"""

from functools import reduce
from typing import ClassVar

import numpy as np

from scar_datasets.causal.noise import Key, uniforms
from scar_datasets.effects.artefacts.artefact import Artefact, replace_foreground
from scar_datasets.effects.effect import Setting
from scar_datasets.render.grid import Grid

PERIODS = (2, 3, 4)


class Ghosting(Artefact):
    """One to three ghosts, each with the given share of the image's brightness."""

    name = "ghosting"
    settings: ClassVar = {"scan.ghosting": Setting(0, 0, 1 / max(PERIODS))}

    def spoil(self, channel: np.ndarray, grid: Grid, amount: float, key: Key) -> None:
        first, second = uniforms(key, 2)
        period = PERIODS[int(first * len(PERIODS))]
        add_ghosts(channel, period, 1 + int(second * (period - 1)), period * amount)


def add_ghosts(channel: np.ndarray, period: int, phase: int, loss: float) -> None:
    """Replace a whole `[X, Y, Z]` contrast by a magnitude image with ghosts.

    The steps `phase`, `phase + period`, ... from the middle of k-space, and likewise before it,
    lose the share `loss` of their signal. Ghosts are shifted by whole voxels.
    """
    turns = np.arange(period) / period
    weights = (turns == 0) - loss / period * np.exp(2j * np.pi * phase * turns)
    shifts = np.rint(turns * channel.shape[1]).astype(int)
    ghosts = list(zip(weights.astype(np.complex64), shifts, strict=True))

    def acquired(x: int, zs: slice) -> np.ndarray:
        copies = (w * np.roll(channel[x, :, zs], shift, axis=0) for w, shift in ghosts)
        return np.abs(reduce(np.add, copies))

    replace_foreground(channel, acquired)
