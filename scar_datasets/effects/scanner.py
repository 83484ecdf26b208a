"""What the scanner adds: blur, then a bias field, then a gamma curve, then Rician noise.

The image is skull-stripped after it is acquired, so the background stays zero. A voxel's noise is
a hash of its place in the full grid, so a patch equals the same part of the whole image.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from scar_datasets.causal.noise import Key, uniforms
from scar_datasets.effects.effect import Effect, Probes, Reach, Setting, Subject
from scar_datasets.render.blur import HALO_SIGMAS, blur_foreground, foreground_range
from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import clamp, f32, i32, inline, kernel, u32, u64
from scar_datasets.render.scene import Acquisition
from scar_datasets.sample import CONTRASTS

BIAS_RADIUS_MM = 70
CURVE_STEPS, CURVE_TOP = 8192, 4
"""The gamma curve is a table of this many steps, from intensity 0 to this one."""
NORMAL_BITS = 14
"""Noise is drawn from a table of this many bits' worth of normal quantiles."""


class Scanner(Effect):
    """Changes the image, and no label or volume."""

    name = "scan"
    settings: ClassVar = {
        "scan.noise": Setting(0, 0, 0.5),
        "scan.bias": Setting(0, 0, 1),
        "scan.gamma": Setting(1, 0.2, 5),
        "scan.blur": Setting(0, 0, 5),
    }

    def acquire(self, subject: Subject) -> Iterator[Acquisition]:
        if sigma := subject["scan.blur"]:
            yield Acquisition(partial(blur_foreground, sigma=sigma), halo=HALO_SIGMAS * sigma)
        if subject["scan.noise"] or subject["scan.bias"] or subject["scan.gamma"] != 1:
            yield Acquisition(partial(self._shade_and_add_noise, subject))

    def reach(self, subject: Subject) -> Reach:
        return Reach(4)

    def difficulties(self, probes: Probes) -> list[np.ndarray]:
        return []

    def _shade_and_add_noise(self, subject: Subject, image: np.ndarray, grid: Grid) -> None:
        key, gamma = subject.scan_key("scan.patterns"), subject["scan.gamma"]
        axes = tuple(f32(axis / BIAS_RADIUS_MM) for axis in grid.axes)
        indices = tuple(map(np.array, grid.indices))
        curve = f32(np.linspace(0, CURVE_TOP, CURVE_STEPS + 1) ** gamma if gamma != 1 else [])
        for name, channel in zip(self.setup.contrasts or ["t1"], image, strict=True):
            contrast = CONTRASTS.index(name)
            salt = u64(uniforms((*key, "noise", contrast), 1)[0] * 2**52)
            # The bias comes before the curve, which is the same as raising it to gamma after.
            bias = f32(subject["scan.bias"] * gamma * _bias_pattern(key, contrast))
            noise = f32(subject["scan.noise"])
            _acquire(channel, axes, indices, curve, bias, noise, salt, _normals())


def _bias_pattern(key: Key, contrast: int) -> np.ndarray:
    """Weights of x, y, z, xy, xz, yz and the three squares. Contrasts mostly share them."""
    shared, own = (ndtri(uniforms((*key, "bias", *end), 9)) for end in ((), (contrast,)))
    weights = shared + 0.5 * own
    unit_variance_in_a_ball = np.sqrt([5] * 3 + [35] * 3 + [175 / 8] * 3)
    return weights / np.sqrt(np.square(weights).sum()) * unit_variance_in_a_ball


@cache
def _normals() -> np.ndarray:
    return f32(ndtri((np.arange(2**NORMAL_BITS) + 0.5) / 2**NORMAL_BITS))


@kernel
def _acquire(
    image: np.ndarray,
    axes: tuple[np.ndarray, ...],
    indices: tuple[np.ndarray, ...],
    curve: np.ndarray,
    bias: np.ndarray,
    noise: float,
    salt: int,
    normals: np.ndarray,
) -> None:
    """Change the voxels above zero of one `[X, Y, Z]` channel, a row and a step at a time."""
    fifth = f32(0.2)  # the mean of a square over the unit ball
    is_biased, depth = bias.any(), image.shape[2]
    line, first, second = np.empty(depth, f32), np.empty(depth, f32), np.empty(depth, f32)
    places = np.empty(depth, u32)
    for i, x in enumerate(axes[0]):
        for j, y in enumerate(axes[1]):
            low, high = foreground_range(image[i, j])
            if low >= high:
                continue
            row, zs, count = image[i, j, low:high], axes[2][low:high], u64(high - low)
            for k in range(count):
                line[k] = row[k]
            if len(curve):
                _bend(line, count, curve, places, first, second)
            if is_biased:
                level = bias[0] * x + bias[1] * y + bias[3] * x * y
                level += bias[6] * (x * x - fifth) + bias[7] * (y * y - fifth) - bias[8] * fifth
                slope, square = bias[2] + bias[4] * x + bias[5] * y, bias[8]
                for k in range(count):
                    first[k] = level + zs[k] * (slope + zs[k] * square)
                _exponentials(first, count, second)
                for k in range(count):
                    line[k] *= second[k]
            if noise:
                seed = u64((indices[0][i] * 4096 + indices[1][j]) * 4096) + salt
                _draw_normals(seed, indices[2][low:high], normals, places, first, second)
                for k in range(count):
                    real, imaginary = line[k] + noise * first[k], noise * second[k]
                    line[k] = np.sqrt(real * real + imaginary * imaginary)
            for k in range(count):
                row[k] = line[k] if row[k] > 0 else row[k]


@inline
def _bend(
    line: np.ndarray,
    count: int,
    curve: np.ndarray,
    places: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
) -> None:
    """Look values up in the curve. The other arrays are scratch, so that two loops vectorise."""
    for k in range(count):
        at = clamp(line[k] * f32(CURVE_STEPS / CURVE_TOP), f32(CURVE_STEPS - 1))
        places[k], line[k] = i32(at), at - f32(i32(at))
    for k in range(count):
        below[k], above[k] = curve[places[k]], curve[u64(places[k]) + u64(1)]
    for k in range(count):
        line[k] = below[k] + (above[k] - below[k]) * line[k]


@inline
def _exponentials(values: np.ndarray, count: int, out: np.ndarray) -> None:
    """The same float32 numbers as `exp` gives, mostly without its call, which cannot be vectorised.

    A Taylor series of `x / 16` is squared four times, in double precision. Where that is out of
    its range, or too near the middle of two float32 numbers to round surely, `exp` decides.
    """
    for k in range(count):
        x = np.float64(values[k]) * (1 / 16)
        y = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))
        y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * y)))
        for _ in range(4):
            y *= y
        is_sure = (f32(y * (1 - 4e-10)) == f32(y * (1 + 4e-10))) & (abs(values[k]) < f32(2))
        out[k] = f32(y) if is_sure else f32(0)
    for k in range(count):
        if not out[k]:
            out[k] = np.exp(values[k])


@inline
def _draw_normals(
    seed: int,
    indices: np.ndarray,
    normals: np.ndarray,
    places: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    """Two normal numbers for each index, from the top bits of SplitMix64 (Steele et al. 2014)."""
    for k in range(u64(len(indices))):
        bits = (seed + u64(indices[k])) * u64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> u64(30)) * u64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> u64(27)) * u64(0x94D049BB133111EB)
        places[k] = bits >> u64(64 - 2 * NORMAL_BITS)
    for k in range(u64(len(indices))):
        first[k] = normals[u64(places[k]) >> u64(NORMAL_BITS)]
        second[k] = normals[u64(places[k]) & u64(2**NORMAL_BITS - 1)]
