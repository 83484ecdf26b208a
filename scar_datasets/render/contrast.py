"""T1, T1CE, T2 and FLAIR from tissue and signal equations.

The template's intensity says what mixture of fluid, grey and white matter a point holds. A tissue
with relaxation times `T1` and `T2` and proton density `PD` gives

    spin echo:  PD * (1 - exp(-TR / T1)) * exp(-TE / T2)
    FLAIR:      PD * |1 - 2 exp(-TI / T1) + exp(-TR / T1)| * exp(-TE / T2)

and contrast agent adds to `1 / T1`. Each subject has its own tissue values and its own sequences.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scar_datasets.causal.noise import Key, between
from scar_datasets.render.fields import Texture
from scar_datasets.render.jit import clamp, f32, kernel, u64
from scar_datasets.render.tissue import Tissue

LEVELS = 1024
MAX_AGENT = 1.7
"""What full enhancement adds to a tumor's `1 / T1`, per second."""
WHITE_MATTER_SIGNAL = np.array([0.7, 0.42, 0.27, 0.33])
"""The fixed scale: each sequence's gain gives standard white matter these values."""


class Matter(NamedTuple):
    t1: float
    t2: float
    density: float
    agent: float = 0
    """What contrast agent adds to `1 / T1`, per second."""


_WHITE = Matter(832, 80, 0.70)
_RANGES = {
    "fluid": [(3900, 4600), (1200, 2200), (0.95, 1.0), (0, 0)],
    "grey": [(1150, 1480), (90, 116), (0.78, 0.85), (0.02, 0.12)],
    "white": [(780, 920), (75, 85), (0.68, 0.72), (0, 0.03)],
    "blood": [(1500, 1800), (80, 120), (0.85, 0.95), (2, 6)],
}
_LESIONS = {
    "edema": (Matter(1050, 130, 0.78), Matter(1500, 225, 0.87)),
    "rim": (Matter(1300, 135, 0.82), Matter(1950, 260, 0.92)),
    "necrosis": (Matter(1400, 160, 0.85), Matter(2700, 430, 0.96, 0.08)),
}
"""The driest and the wettest form of each. Water lengthens T1 and T2 together."""
_SEQUENCES = {
    "T1's TR": (250, 1000),
    "T1CE's TR": (350, 1000),
    "T2's TR": (3000, 6000),
    "T2's TE": (80, 130),
    "FLAIR's TR": (8000, 11000),
    "FLAIR's TE": (95, 150),
    "the share by which FLAIR's TI misses the null of fluid": (-0.04, 0.01),
}


@dataclass(frozen=True)
class Contrasts:
    """One subject's tissue and sequences."""

    tissue: Tissue
    matter: dict[str, Matter]
    timing: np.ndarray
    """`[4, 3]`: TR, TE and TI (0 for none) of each contrast, in ms."""
    mixing: np.ndarray
    """The intensities at which fluid ends, grey matter begins and ends, and white begins."""
    details: np.ndarray
    """The amounts of texture, ventricle lining, white matter spots, vessels and iron."""
    fine: Texture
    broad: Texture

    @classmethod
    def draw(cls, tissue: Tissue, key: Key) -> "Contrasts":
        matter = {name: Matter(*between((*key, name), ranges)) for name, ranges in _RANGES.items()}
        for name, (dry, wet) in _LESIONS.items():
            shared, *own = between((*key, name), [(0, 0.7), *[(0, 0.3)] * 4])
            values = (a + (b - a) * (shared + u) for a, b, u in zip(dry, wet, own, strict=True))
            matter[name] = Matter(*values)
        sequences = between((*key, "sequences"), list(_SEQUENCES.values()))
        t1_tr, ce_tr, t2_tr, t2_te, flair_tr, flair_te, miss = sequences
        fluid = matter["fluid"].t1
        null = fluid * np.log(2 / (1 + np.exp(-flair_tr / fluid))) * (1 + miss)
        timing = [(t1_tr, 6, 0), (ce_tr, 6, 0), (t2_tr, t2_te, 0), (flair_tr, flair_te, null)]
        low, grey, white = tissue.levels
        a, b, c, d = between((*key, "mixing"), [(-0.25, 0.15), (0.6, 0.9), (0, 0.25), (0.75, 1.05)])
        mixing = [
            low + a * (grey - low),
            low + b * (grey - low),
            grey + c * (white - grey),
            grey + d * (white - grey),
        ]
        details = between(
            (*key, "details"), [(0.012, 0.04), (0, 0.9), (4.4, 2.9), (0.3, 1), (0.05, 0.25)]
        )
        fine, broad = Texture.draw((*key, "fine"), 1.6), Texture.draw((*key, "broad"), 5)
        return cls(tissue, matter, np.array(timing), np.array(mixing), f32(details), fine, broad)

    @cached_property
    def signals(self) -> dict[str, np.ndarray]:
        """float32 `[4]`: each pure tissue's value in each contrast."""
        matter = self.matter | {"enhanced": self.matter["rim"]._replace(agent=MAX_AGENT)}
        gain = WHITE_MATTER_SIGNAL / self._raw_signal(_WHITE)
        return {name: f32(gain * self._raw_signal(values)) for name, values in matter.items()}

    def healthy(self, points: np.ndarray, intensity: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """`[4, n]`: the brain without a lesion, at template points of known intensity and label."""
        return _healthy(
            self._table,
            np.array([self.signals["edema"], self.signals["blood"]]),
            self.details,
            f32(self.tissue.deep_nuclei),
            f32(self.tissue.levels),
            intensity,
            labels,
            self.tissue.distances.at(points),
            self.fine.at(points),
            self.broad.at(points),
        )

    @cached_property
    def _table(self) -> np.ndarray:
        """`[LEVELS + 1, 4]`: the signals for each template intensity. The edge fades to 0."""
        fluid, grey, white = (self.signals[name] for name in ("fluid", "grey", "white"))
        knots = [0, 0.6 * self.mixing[0], *self.mixing, 1.5]
        values = np.array([0 * fluid, fluid, fluid, grey, grey, white, white + (white - grey)])
        levels = np.linspace(0, 1.25, LEVELS + 1)
        return f32(np.column_stack([np.interp(levels, knots, column) for column in values.T]))

    def _raw_signal(self, matter: Matter) -> np.ndarray:
        tr, te, ti = self.timing.T
        rate = 1 / matter.t1 + np.array([0, matter.agent / 1000, 0, 0])
        inverted = np.abs(1 - 2 * np.exp(-ti * rate) + np.exp(-tr * rate))
        recovery = np.where(ti > 0, inverted, 1 - np.exp(-tr * rate))
        return matter.density * recovery * np.exp(-te / matter.t2)


@kernel
def _healthy(
    table: np.ndarray,
    extras: np.ndarray,
    details: np.ndarray,
    iron: np.ndarray,
    levels: np.ndarray,
    intensity: np.ndarray,
    labels: np.ndarray,
    distances: np.ndarray,
    fine: np.ndarray,
    broad: np.ndarray,
) -> np.ndarray:
    """Look up each point's tissue, and add what a real brain shows that is not a tumor.

    That is a bright lining of the ventricles and small spots in white matter, both with the signal
    of edema, enhancing dura, and vessels: the curves on which two smooth noises are both near zero.
    """
    roughness, lining, spots, vessels, darkening = details
    fluid, grey, white = levels
    out, one = np.empty((4, len(intensity)), f32), f32(1)
    level, wet, blood = out[0].copy(), out[0].copy(), out[0].copy()
    for n in range(len(intensity)):
        value = intensity[n]
        textured = value * (one + roughness * (fine[0, n] + broad[0, n]))
        level[n] = clamp(textured * f32(LEVELS / 1.25), f32(LEVELS))
        solid = clamp((value - fluid) / (grey - fluid), one)
        near = clamp(one - distances[1, n] / (f32(4) + clamp(f32(2) * broad[0, n], f32(5))), one)
        whiteness = clamp((value - grey) / (white - grey), one)
        spot = clamp(f32(2) * (fine[1, n] - spots), one) * whiteness
        wet[n] = max(lining * near * solid, spot)
        surface = clamp(one - distances[0, n] * f32(0.2), one)
        space = max(one - solid, surface) * clamp(value / fluid, one)
        off_curve = (broad[1, n] ** 2 + broad[2, n] ** 2) / (f32(0.1) + f32(0.12) * surface)
        sheet = distances[2, n] * clamp(f32(0.3) + f32(0.4) * broad[2, n], one)
        blood[n] = vessels * space * max(clamp(f32(1.4) - off_curve, one), sheet)
    for n in range(len(intensity)):
        row, dark = u64(int(level[n])), one - darkening * iron[labels[n]]
        for channel in range(4):
            value = table[row, channel] * (dark if channel >= 2 else one)
            value += (extras[0, channel] - value) * wet[n]
            out[channel, n] = value + (extras[1, channel] - value) * blood[n]
    return out
