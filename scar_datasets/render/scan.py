"""What the scanner adds: blur, then a bias field, then a gamma curve, then Rician noise.

The image is skull-stripped after it is acquired, so the background stays zero. A voxel's noise is
a hash of its place in the full grid, so a patch equals the same part of the whole image.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ive, ndtri

from scar_datasets.causal.noise import Key, uniforms
from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import clamp, f32, kernel, u64

BIAS_RADIUS_MM = 70
CURVE_STEPS, CURVE_TOP = 8192, 4


@dataclass(frozen=True)
class Scan:
    """The `scan.*` variables, and the key of the subject's own patterns of bias and noise."""

    key: Key
    noise: float
    bias: float
    gamma: float
    blur: float

    def reach(self, resolution: float) -> int:
        """How many voxels away the blur is felt."""
        return int(np.ceil(3 * self.blur / resolution))

    def acquire(self, image: np.ndarray, channel: int, grid: Grid) -> None:
        """Change a C-contiguous `[X, Y, Z]` image in place; within `reach` of a face, wrongly."""
        source = image
        if self.blur:
            taps = _taps(self.blur / grid.resolution, self.reach(grid.resolution))
            source = _blurred(image, taps)
        x, y, z = (f32(axis / BIAS_RADIUS_MM) for axis in grid.axes)
        i, j, k = map(np.array, grid.indices)
        curve = f32([])
        if self.gamma != 1:
            curve = f32(np.linspace(0, CURVE_TOP, CURVE_STEPS + 1) ** self.gamma)
        salt = u64(uniforms((*self.key, "noise", channel), 1)[0] * 2**52)
        bias = f32(self.bias * self.gamma * self._bias_pattern(channel))
        _acquire(source, image, x, y, z, i, j, k, bias, curve, f32(self.noise), salt, _normals())

    def _bias_pattern(self, channel: int) -> np.ndarray:
        """Weights of nine polynomials of unit variance over a ball; channels mostly share them."""
        shared, own = (ndtri(uniforms((*self.key, "bias", *end), 9)) for end in ((), (channel,)))
        weights = shared + 0.5 * own
        scales = np.sqrt([5] * 3 + [35] * 3 + [175 / 8] * 3)
        return weights / np.sqrt(np.square(weights).sum()) * scales


def _taps(sigma: float, reach: int) -> np.ndarray:
    """The discrete Gaussian, whose variance is `sigma^2` even when that is below a voxel."""
    taps = ive(np.arange(reach + 1), sigma**2)
    return f32(taps / (2 * taps.sum() - taps[0]))


@cache
def _normals() -> np.ndarray:
    return f32(ndtri((np.arange(2**14) + 0.5) / 2**14))


@kernel
def _blurred(image: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Convolve along x, y and z, a plane at a time. Rows run into each other near their ends."""
    nx, ny, nz = image.shape
    planes, out, reach = image.reshape(nx, -1), np.zeros((nx, ny * nz), f32), len(taps) - 1
    pad, size = reach * nz, u64(ny * nz)
    first, second = np.zeros(ny * nz + 2 * pad, f32), np.zeros(ny * nz + 2 * pad, f32)
    for x in range(reach, nx - reach):
        if not planes[x].any():
            continue
        for step in range(3):
            target = out[x] if step == 2 else (first if step == 0 else second)[pad:]
            source = planes.ravel() if step == 0 else first if step == 1 else second
            middle, stride = (x * ny * nz, ny * nz) if step == 0 else (pad, nz if step == 1 else 1)
            for n in range(size):
                target[n] = taps[0] * source[u64(middle) + n]
            for t in range(1, reach + 1):
                before, after, weight = u64(middle - t * stride), u64(middle + t * stride), taps[t]
                for n in range(size):
                    target[n] += weight * (source[before + n] + source[after + n])
    return out.reshape(image.shape)


@kernel
def _acquire(
    source: np.ndarray,
    image: np.ndarray,
    xs: np.ndarray,
    ys: np.ndarray,
    zs: np.ndarray,
    place_x: np.ndarray,
    place_y: np.ndarray,
    place_z: np.ndarray,
    bias: np.ndarray,
    curve: np.ndarray,
    noise: float,
    salt: int,
    normals: np.ndarray,
) -> None:
    fifth, biased = f32(0.2), bias.any()
    for i, x in enumerate(xs):
        for j, y in enumerate(ys):
            flat = bias[0] * x + bias[1] * y + bias[3] * x * y
            flat += bias[6] * (x * x - fifth) + bias[7] * (y * y - fifth) - bias[8] * fifth
            slope = bias[2] + bias[4] * x + bias[5] * y
            row = (place_x[i] * 4096 + place_y[j]) * 4096
            for k in range(u64(len(zs))):
                if image[i, j, k] <= 0:
                    continue
                value = source[i, j, k]
                if len(curve):
                    at = clamp(value * f32(CURVE_STEPS / CURVE_TOP), f32(CURVE_STEPS - 1))
                    low = u64(int(at))
                    value = curve[low] + (curve[low + u64(1)] - curve[low]) * (at - f32(low))
                if biased:
                    value *= np.exp(flat + zs[k] * (slope + zs[k] * bias[8]))
                if noise:
                    bits = (u64(row + place_z[k]) + salt) * u64(0x9E3779B97F4A7C15)
                    bits = (bits ^ bits >> u64(30)) * u64(0xBF58476D1CE4E5B9)
                    bits = (bits ^ bits >> u64(27)) * u64(0x94D049BB133111EB)
                    real = value + noise * normals[bits >> u64(50)]
                    imaginary = noise * normals[bits >> u64(36) & u64(2**14 - 1)]
                    value = np.sqrt(real * real + imaginary * imaginary)
                image[i, j, k] = value
