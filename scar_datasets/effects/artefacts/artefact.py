"""What the artefacts share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from scar_datasets.causal.noise import Key
from scar_datasets.effects.effect import Effect, Probes, Reach, Subject
from scar_datasets.render.grid import Grid
from scar_datasets.render.scene import Acquisition

FAINTEST = 1e-4
"""The least value of a voxel that is not background."""


class Artefact(Effect):
    """An effect with one setting, which spoils each contrast with random numbers of its own."""

    @abstractmethod
    def spoil(self, channel: np.ndarray, grid: Grid, amount: float, key: Key) -> None:
        """Change one `[X, Y, Z]` contrast in place."""

    def halo(self, subject: Subject, amount: float) -> float:
        """See `Acquisition`."""
        return np.inf

    @property
    def channels(self) -> dict[int, str]:
        """The index and the name of each contrast that it spoils."""
        return dict(enumerate(self.setup.contrasts or ["t1"]))

    def acquire(self, subject: Subject) -> Iterator[Acquisition]:
        if amount := subject[self.variables[0]]:
            yield Acquisition(partial(self._spoil_all, subject, amount), self.halo(subject, amount))

    def reach(self, subject: Subject) -> Reach:
        return Reach(4)

    def difficulties(self, probes: Probes) -> list[np.ndarray]:
        return []

    def _spoil_all(self, subject: Subject, amount: float, image: np.ndarray, grid: Grid) -> None:
        for index, contrast in self.channels.items():
            self.spoil(image[index], grid, amount, subject.scan_key(self.variables[0], contrast))


def replace_foreground(channel: np.ndarray, new: Callable[[int, slice], np.ndarray]) -> None:
    """Set `channel[x, :, zs]` to `new(x, zs)` for each plane, where `zs` holds its foreground.

    The image is skull-stripped after it is acquired, so the background stays zero, and nothing
    else becomes zero. A plane at a time stays in the processor's cache.
    """
    for x, plane in enumerate(channel):
        lit = plane > 0
        if len(columns := np.flatnonzero(lit.any(axis=0))):
            zs = slice(columns[0], columns[-1] + 1)
            np.multiply(np.maximum(new(x, zs), FAINTEST), lit[:, zs], out=plane[:, zs])
