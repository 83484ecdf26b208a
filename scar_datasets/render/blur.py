"""A Gaussian blur that visits only the brain."""

import numpy as np
from scipy.special import ive

from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import f32, i32, inline, kernel, u64

HALO_SIGMAS = 3
"""The Gaussian is cut off at this many standard deviations."""


def blur_foreground(image: np.ndarray, grid: Grid, sigma: float) -> None:
    """Blur a `[C, X, Y, Z]` image in place, by `sigma` mm. Zeros stay, and lie beyond its faces.

    The kernel is the discrete Gaussian, whose variance is right even when that is below a voxel.
    """
    reach = int(np.ceil(HALO_SIGMAS * sigma / grid.resolution))
    taps = ive(np.arange(reach + 1), (sigma / grid.resolution) ** 2)
    for channel in image:
        _blur(channel, f32(taps / (2 * taps.sum() - taps[0])))


@inline
def foreground_range(row: np.ndarray) -> tuple[int, int]:
    """The start and the stop of the values above zero. It has no branch, so it vectorises."""
    size = i32(len(row))
    low, high = size, i32(0)
    for k in range(u64(size)):
        is_lit = row[k] > 0
        low, high = (
            min(low, i32(k) if is_lit else size),
            max(high, i32(k + u64(1)) if is_lit else i32(0)),
        )
    return int(low), int(high)


@kernel
def _blur(image: np.ndarray, taps: np.ndarray) -> None:
    """Convolve along x, y and z, a plane at a time, and only the rows that hold foreground.

    A ring keeps the originals of the planes around the current one, padded with zeros, so that in
    a plane's flat array each neighbour is at a fixed offset.
    """
    nx, ny, nz = image.shape
    reach = len(taps) - 1
    slots, pitch = 2 * reach + 1, nz + 2 * reach
    size = (ny + 2 * reach) * pitch
    ring, rows = np.zeros((slots, size), f32), np.zeros((slots, 2), np.int64)
    first, second, third = np.zeros(size, f32), np.zeros(size, f32), np.zeros(size, f32)
    for newest in range(nx + reach):
        plane, top, bottom = ring[newest % slots], ny, 0
        plane[
            (rows[newest % slots, 0] + reach) * pitch : (rows[newest % slots, 1] + reach) * pitch
        ] = 0
        for y in range(ny if newest < nx else 0):
            row = image[newest, y]
            low, high = foreground_range(row)
            if low < high:
                top, bottom, offset = min(top, y), y + 1, u64((y + reach) * pitch + reach)
                for k in range(u64(low), u64(high)):
                    plane[offset + k] = row[k]
        rows[newest % slots, 0], rows[newest % slots, 1] = top, bottom
        x = newest - reach
        top, bottom = rows[x % slots, 0], rows[x % slots, 1]
        if x < 0 or top >= bottom:
            continue
        start, stop, halo = (top + reach) * pitch, (bottom + reach) * pitch, reach * pitch
        for tap in range(reach + 1):
            before, after = ring[(x - tap) % slots], ring[(x + tap) % slots]
            _add_tap(
                first[start - halo : stop + halo],
                before[start - halo :],
                after[start - halo :],
                taps,
                tap,
            )
        for tap in range(reach + 1):
            _add_tap(
                second[start:stop],
                first[start - tap * pitch :],
                first[start + tap * pitch :],
                taps,
                tap,
            )
        start, stop = start + reach, stop - reach
        for tap in range(reach + 1):
            _add_tap(third[start:stop], second[start - tap :], second[start + tap :], taps, tap)
        for y in range(top, bottom):
            row, offset = image[x, y], u64((y + reach) * pitch + reach)
            for k in range(u64(nz)):
                row[k] = third[offset + k] if row[k] > 0 else row[k]


@inline
def _add_tap(
    total: np.ndarray, before: np.ndarray, after: np.ndarray, taps: np.ndarray, tap: int
) -> None:
    """Add two neighbours with their weight. Tap 0 is the voxel itself, and starts the sum."""
    weight = taps[tap]
    if tap:
        for n in range(u64(len(total))):
            total[n] += weight * (before[n] + after[n])
    else:
        for n in range(u64(len(total))):
            total[n] = weight * before[n]
