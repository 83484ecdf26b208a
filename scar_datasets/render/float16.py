"""Widen float16 images by a table. NumPy's own cast would be a third of reading a subject."""

from functools import cache

import numpy as np

from scar_datasets.render.jit import kernel, u64


def widen(halves: np.ndarray) -> np.ndarray:
    """The same numbers as float32.

    >>> widen(np.float16([[0, 0.25], [-2, 65504]]).T).tolist()
    [[0.0, -2.0], [0.25, 65504.0]]
    """
    bits = np.ascontiguousarray(halves, np.float16).view(np.uint16)
    singles = np.empty(halves.shape, np.float32)
    _look_up(_singles(), bits.ravel(), singles.ravel())
    return singles


@cache
def _singles() -> np.ndarray:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@kernel
def _look_up(table: np.ndarray, bits: np.ndarray, out: np.ndarray) -> None:
    for n in range(u64(len(bits))):
        out[n] = table[bits[n]]
