"""Fast marching (Sethian 1996): when a front that starts at some seeds reaches each voxel."""

import numpy as np

from scar_datasets.render.jit import f32, inline, kernel, u64

NEVER = 1000.0
"""The arrival time of a voxel that the front does not reach."""


@kernel
def fast_march(
    slowness: np.ndarray, seeds: np.ndarray, delays: np.ndarray, limit: int
) -> np.ndarray:
    """The `[X, Y, Z]` times of the first `limit` voxels; `[n, 3]` seeds start at `delays`.

    A voxel of slowness 0 is a wall, and all faces must be walls. The front is a binary heap. Each
    entry is one integer, the bits of a time above those of a voxel's index, since positive floats
    sort as their bits do; that is much quicker to compare than a tuple.
    """
    _, ny, nz = slowness.shape
    cost, settled = slowness.ravel(), np.full(slowness.size, NEVER, f32)
    trial = settled.copy()
    bits = trial.view(np.uint32)
    heap, size = np.empty(6 * min(limit, slowness.size) + len(seeds) + 2, u64), 0
    for n in range(len(seeds)):
        voxel = (seeds[n, 0] * ny + seeds[n, 1]) * nz + seeds[n, 2]
        trial[voxel] = min(trial[voxel], delays[n])
        size = _push(heap, size, u64(bits[voxel]) << u64(32) | u64(voxel))
    one, row, plane = u64(1), u64(nz), u64(ny * nz)
    while size and limit:
        at = heap[1] & u64(2**32 - 1)
        size = _pop(heap, size)
        if settled[at] < NEVER:
            continue
        settled[at], limit = trial[at], limit - 1
        for m in (at + one, at - one, at + row, at - row, at + plane, at - plane):
            if cost[m] > 0 and settled[m] == NEVER:
                a, b = (
                    min(settled[m - one], settled[m + one]),
                    min(settled[m - row], settled[m + row]),
                )
                time = _eikonal(a, b, min(settled[m - plane], settled[m + plane]), cost[m])
                if time < trial[m]:
                    trial[m] = time
                    size = _push(heap, size, u64(bits[m]) << u64(32) | m)
    return settled.reshape(slowness.shape)


@inline
def _push(heap: np.ndarray, size: int, entry: int) -> int:
    """Add an entry to a heap whose root is at index 1, and return its new size."""
    _rise(heap, u64(size + 1), entry)
    return size + 1


@inline
def _pop(heap: np.ndarray, size: int) -> int:
    """Remove the root. The gap sinks to a leaf without a branch, and the last entry fills it."""
    last, gap = heap[size], u64(1)
    heap[size] = ~u64(0)
    while gap + gap < u64(size):
        child = gap + gap
        child += u64(heap[child + u64(1)] < heap[child])
        heap[gap], gap = heap[child], child
    _rise(heap, gap, last)
    return size - 1


@inline
def _rise(heap: np.ndarray, place: int, entry: int) -> None:
    while place > u64(1) and heap[place >> u64(1)] > entry:
        heap[place], place = heap[place >> u64(1)], place >> u64(1)
    heap[place] = entry


@inline
def _eikonal(a: float, b: float, c: float, cost: float) -> float:
    """The time at a voxel, from the earliest neighbour along each axis."""
    a, b = min(a, b), max(a, b)
    a, b, c = min(a, c), min(b, max(a, c)), max(b, c)
    b, c, time = b - a, c - a, np.float64(cost)
    if time > b:
        time = (b + np.sqrt(2 * cost * cost - b * b)) / 2
    if time > c:
        time = (b + c + np.sqrt(max((b + c) ** 2 - 3 * (b * b + c * c - cost * cost), 0))) / 3
    return f32(a + time)
