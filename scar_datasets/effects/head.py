"""The size and the elongation of the whole head."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from scar_datasets.effects.effect import Effect, Probes, Setting, Setup, Subject
from scar_datasets.render.warp import Warp


class HeadShape(Effect):
    """Stretches the head along the image's axes, which scales every volume alike.

    Every recipe uses it, so its version also stands for how anatomy is drawn and sampled.
    """

    name = "anatomy"
    settings: ClassVar = {
        "anatomy.size": Setting(1, 0.5, 1.5),
        "anatomy.elongation": Setting(1, 0.75, 1.33),
    }
    is_counted = False

    @classmethod
    def is_used(cls, setup: Setup) -> bool:
        return True

    def deform(self, subject: Subject, warp: Warp) -> Warp:
        return warp.stretched(_stretch(subject.values))

    def volume_causes(self) -> list[str]:
        return [name for name in self.variables if name == "anatomy.size"]

    def volume_scale(self, values: Mapping[str, float]) -> float:
        return values["anatomy.size"]

    def difficulties(self, probes: Probes) -> list[np.ndarray]:
        """The longest heads along each axis may leave the image."""
        natural = np.exp(probes.scores @ probes.variation.log_scales[1:])
        return list((natural * _stretch(probes.values)).T) if self.variables else []


def _stretch(values: Mapping[str, Any]) -> np.ndarray:
    """How much longer the head is along x, y and z: `[3]`, or `[N, 3]` for columns of values."""
    size, elongation = (np.asarray(values[name])[..., None] for name in HeadShape.settings)
    return np.cbrt(size) * elongation ** np.array([-0.5, 1, -0.5])
