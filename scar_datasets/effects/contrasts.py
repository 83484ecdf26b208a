"""T1, T1CE, T2 and FLAIR from tissue and signal equations.

The brain's own intensity says what mixture of fluid, grey and white matter a point holds. A tissue
with relaxation times `T1` and `T2` and proton density `PD` gives

    spin echo:  PD * (1 - exp(-TR / T1)) * exp(-TE / T2)
    FLAIR:      PD * |1 - 2 exp(-TI / T1) + exp(-TR / T1)| * exp(-TE / T2)

and contrast agent adds to `1 / T1`. Each subject has its own tissue values and its own sequences.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from propcache import cached_property

from scar_datasets.anatomy.brain import Brain
from scar_datasets.causal.noise import between
from scar_datasets.effects.effect import Effect, Reach, Setup, Subject
from scar_datasets.effects.host import grain, t1_signal
from scar_datasets.effects.tissue import TissueMaps, map_tissue
from scar_datasets.render.fields import Texture
from scar_datasets.render.jit import CHUNK, clamp, f32, i32, kernel, u32, u64
from scar_datasets.render.scene import Painter, Voxels
from scar_datasets.render.warp import Warp
from scar_datasets.sample import CONTRASTS

LEVELS, TOP = 1024, 1.25
"""Signals are tabulated for this many intensities, from 0 to `TOP`."""
MAX_AGENT = 1.7
"""What full enhancement adds to a tumor's `1 / T1`, per second."""
WHITE_MATTER_SIGNAL = np.array([0.7, 0.42, 0.27, 0.33])
"""The fixed scale: each sequence's gain gives standard white matter these values."""


class Contrasts(Effect):
    """Replaces the brain's own T1 by the contrasts that the recipe names. It has no variable."""

    name = "contrasts"

    @classmethod
    def is_used(cls, setup: Setup) -> bool:
        return bool(setup.contrasts)

    def paint(self, subject: Subject, warp: Warp) -> Painter:
        sequences = Sequences.draw(subject, self.setup.contrasts)
        if "lesions.volume" in self.setup.variables:
            # These would be hyperintensities that the map of lesions leaves out.
            details = sequences.details._replace(lining=0, spot_threshold=np.inf)
            sequences = replace(sequences, details=details)
        return sequences.paint

    def reach(self, subject: Subject) -> Reach:
        return Reach(4)


class Details(NamedTuple):
    """How much a healthy brain shows of what a flat mixture of tissues would not."""

    roughness: float
    """The relative SD of texture."""
    lining: float
    """The brightness of the ventricles' lining, where 1 is edema."""
    spot_threshold: float
    """White matter has a spot where a unit noise is above this."""
    vessels: float
    iron: float
    """The share by which the pallidum is darker in T2 and FLAIR."""


class Matter(NamedTuple):
    """Relaxation times in ms, and proton density relative to water."""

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
"""For each tissue, the range of each field of `Matter`."""
_LESIONS = {
    "edema": (Matter(1050, 130, 0.78), Matter(1500, 225, 0.87)),
    "rim": (Matter(1300, 135, 0.82), Matter(1950, 260, 0.92)),
    "necrosis": (Matter(1400, 160, 0.85), Matter(2700, 430, 0.96, 0.08)),
}
"""The driest and the wettest form of each. Water lengthens T1 and T2 together."""
_DETAILS = {
    "roughness": (0.012, 0.04),
    "lining": (0, 0.9),
    "spot_threshold": (4.4, 2.9),
    "vessels": (0.3, 1),
    "iron": (0.05, 0.25),
}
_MIXING = {
    "fluid ends, from fluid towards grey matter": (-0.25, 0.15),
    "grey matter begins, on the same scale": (0.6, 0.9),
    "grey matter ends, from grey towards white": (0, 0.25),
    "white matter begins, on the same scale": (0.75, 1.05),
}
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
class Sequences:
    """One subject's tissue values and pulse sequences."""

    contrasts: tuple[str, ...]
    """The `C` contrasts that are delivered."""
    tissue: TissueMaps
    matter: dict[str, Matter]
    timing: np.ndarray
    """`[4, 3]`: TR, TE and TI (0 for none) of each contrast, in ms."""
    mixing: np.ndarray
    """The intensities at which fluid ends, grey matter begins and ends, and white begins."""
    details: Details
    fine: Texture
    broad: Texture
    host: Brain | None = None
    """A real scan, whose T1 stays as it is, and whose texture the other contrasts get."""

    @classmethod
    def draw(cls, subject: Subject, contrasts: tuple[str, ...]) -> "Sequences":
        tissue, key = map_tissue(subject.brain), subject.key("scan.sequences")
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
        a, b, c, d = between((*key, "mixing"), list(_MIXING.values()))
        mixing = [
            low + a * (grey - low),
            low + b * (grey - low),
            grey + c * (white - grey),
            grey + d * (white - grey),
        ]
        amounts = between((*key, "details"), list(_DETAILS.values()))
        details = Details(**dict(zip(_DETAILS, f32(amounts), strict=True)))
        fine, broad = Texture.draw((*key, "fine"), 1.6), Texture.draw((*key, "broad"), 5)
        if host := subject.brain if subject.brain.is_scan else None:
            # Where a range of intensities is all one tissue, the scan's texture would be lost.
            mixing = [low, grey, grey, white + 0.3 * (white - grey)]
            details = details._replace(roughness=f32(0))
        times, knots = np.array(timing), np.array(mixing)
        return cls(contrasts, tissue, matter, times, knots, details, fine, broad, host)

    @cached_property
    def signals(self) -> dict[str, np.ndarray]:
        """float32 `[C]`: each pure tissue's value in each contrast."""
        matter = self.matter | {"enhanced": self.matter["rim"]._replace(agent=MAX_AGENT)}
        gain = WHITE_MATTER_SIGNAL / self._raw_signal(_WHITE)
        signals = {name: gain * self._raw_signal(m) for name, m in matter.items()}
        for name in signals if self.host else ():
            signals[name][0] = t1_signal(matter[name].t1, self.tissue.levels)
        return {name: self.delivered(values) for name, values in signals.items()}

    def grain(self, points: np.ndarray, resolution: float) -> np.ndarray:
        """`[C, n]`: the host's grain in each contrast, for a lesion that covers its tissue."""
        assert self.host
        _, grey, white = self.tissue.levels
        slopes = (self.signals["white"] - self.signals["grey"]) / f32(white - grey)
        return slopes[:, None] * grain(self.host, points) * f32(max(resolution, 1) ** -1.5)

    def delivered(self, values: "np.ndarray | list[float]") -> np.ndarray:
        """From a value for each of T1, T1CE, T2 and FLAIR to float32 `[C]`."""
        return f32(values)[[*map(CONTRASTS.index, self.contrasts)]]

    def paint(self, voxels: Voxels) -> None:
        """Turn the brain's own T1 into the contrasts of a healthy brain."""
        if self.host and self.contrasts == ("t1",):
            return
        own = voxels.image[0]
        noises = self.fine.at(voxels.points), self.broad.at(voxels.points)
        distances = self.tissue.distances.at(voxels.points)
        levels = f32(self.tissue.levels)
        mixture = _mixture(own, levels, distances, *noises, f32(self.details))
        voxels.image = _signals(mixture, voxels.labels, *self._tables)
        if self.host and "t1" in self.contrasts:
            voxels.image[self.contrasts.index("t1")] = own

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """What `_signals` looks up. At the brain's edge, the signals fade to 0."""
        fluid, grey, white = (self.signals[name] for name in ("fluid", "grey", "white"))
        knots = [0, 0.6 * self.mixing[0], *self.mixing, 1.5]
        values = np.array([0 * fluid, fluid, fluid, grey, grey, white, white + (white - grey)])
        levels = np.linspace(0, TOP, LEVELS + 1)
        by_level = f32([np.interp(levels, knots, column) for column in values.T])
        darkening = self.delivered([0, 0, 1, 1])[:, None] * (self.details.iron * self.tissue.iron)
        return by_level, 1 - darkening, self.signals["edema"], self.signals["blood"]

    def _raw_signal(self, matter: Matter) -> np.ndarray:
        tr, te, ti = self.timing.T
        rate = 1 / matter.t1 + np.array([0, matter.agent / 1000, 0, 0])
        inverted = np.abs(1 - 2 * np.exp(-ti * rate) + np.exp(-tr * rate))
        recovery = np.where(ti > 0, inverted, 1 - np.exp(-tr * rate))
        return matter.density * recovery * np.exp(-te / matter.t2)


@kernel
def _mixture(
    intensity: np.ndarray,
    levels: np.ndarray,
    distances: np.ndarray,
    fine: np.ndarray,
    broad: np.ndarray,
    details: np.ndarray,
) -> np.ndarray:
    """`[3, n]`: each point's textured intensity in table steps, and its shares of edema and blood.

    A healthy brain has the signal of edema in the ventricles' lining and in small spots of white
    matter. It has that of blood in the dura and in vessels, which are the curves on which two
    smooth noises are both near zero. `fine` and `broad` are `[3, n]` unit noises, and `distances`
    is `TissueMaps.distances` at the points.
    """
    roughness, lining, spot_threshold, vessels, _ = details
    fluid, grey, white = levels
    out, one = np.empty((3, len(intensity)), f32), f32(1)
    level, edema, blood = out[0], out[1], out[2]
    depth, to_ventricle, dura = distances[0], distances[1], distances[2]
    # One loop for each output: with few arrays in a loop, the compiler vectorises it.
    for n in range(len(intensity)):
        textured = intensity[n] * (one + roughness * (fine[0, n] + broad[0, n]))
        level[n] = clamp(textured * f32(LEVELS / TOP), f32(LEVELS))
    for n in range(len(intensity)):
        solid = clamp((intensity[n] - fluid) / (grey - fluid), one)
        thickness = f32(4) + clamp(f32(2) * broad[0, n], f32(5))
        lined = lining * clamp(one - to_ventricle[n] / thickness, one) * solid
        whiteness = clamp((intensity[n] - grey) / (white - grey), one)
        spot = clamp(f32(2) * (fine[1, n] - spot_threshold), one) * whiteness
        edema[n] = spot if spot > lined else lined
    for n in range(len(intensity)):
        watery = one - clamp((intensity[n] - fluid) / (grey - fluid), one)
        surface = clamp(one - depth[n] * f32(0.2), one)
        space = (surface if surface > watery else watery) * clamp(intensity[n] / fluid, one)
        off_curve = (broad[1, n] ** 2 + broad[2, n] ** 2) / (f32(0.1) + f32(0.12) * surface)
        vessel = clamp(f32(1.4) - off_curve, one)
        sheet = dura[n] * clamp(f32(0.3) + f32(0.4) * broad[2, n], one)
        blood[n] = vessels * space * (sheet if sheet > vessel else vessel)
    return out


@kernel
def _signals(
    mixture: np.ndarray,
    labels: np.ndarray,
    by_level: np.ndarray,
    gain_by_label: np.ndarray,
    edema: np.ndarray,
    blood: np.ndarray,
) -> np.ndarray:
    """`[C, n]`: look up each point's tissue, and mix edema and blood into it."""
    out, rows = np.empty((len(edema), len(labels)), f32), np.empty(CHUNK, u32)
    for start in range(0, len(labels), CHUNK):
        count = u64(min(CHUNK, len(labels) - start))
        level, wet, bloody = mixture[0, start:], mixture[1, start:], mixture[2, start:]
        for n in range(count):
            rows[n] = i32(level[n])
        for channel in range(len(edema)):
            table, gains, regions = by_level[channel], gain_by_label[channel], labels[start:]
            values, first, second = out[channel, start:], edema[channel], blood[channel]
            for n in range(count):
                values[n] = table[rows[n]] * gains[regions[n]]
            for n in range(count):
                value = values[n] + (first - values[n]) * wet[n]
                values[n] = value + (second - value) * bloody[n]
    return out
