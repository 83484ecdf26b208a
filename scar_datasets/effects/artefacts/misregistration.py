"""Contrasts that were acquired one after another, and not quite aligned afterwards."""

from typing import ClassVar

import numpy as np

from scar_datasets.causal.noise import Key
from scar_datasets.effects.artefacts.artefact import Artefact, replace_foreground
from scar_datasets.effects.artefacts.rigid import LEVER_MM, Movable, Movement
from scar_datasets.effects.effect import Setting, Setup, Subject
from scar_datasets.errors import RecipeError
from scar_datasets.render.grid import Grid


class Misregistration(Artefact):
    """Resamples each contrast but the first, as a registration does. Labels follow the first."""

    name = "misregistration"
    settings: ClassVar = {"scan.misregistration": Setting(0, 0, 5)}
    needs_contrasts = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if len(setup.contrasts) < 2:
            raise RecipeError("scan.misregistration needs at least two `contrasts`.")

    @property
    def channels(self) -> dict[int, str]:
        return dict(enumerate(self.setup.contrasts[1:], 1))

    def spoil(self, channel: np.ndarray, grid: Grid, amount: float, key: Key) -> None:
        still, matrix = Movable(channel, grid), Movement.draw(key, amount).in_voxels(grid)
        replace_foreground(channel, lambda x, zs: still.plane(matrix, x, zs))

    def halo(self, subject: Subject, amount: float) -> float:
        """The farthest that a corner of the image can move."""
        return amount * np.hypot(1, np.linalg.norm(subject.grid.sides) / 2 / LEVER_MM)
