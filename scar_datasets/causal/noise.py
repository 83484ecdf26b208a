"""Random numbers that are a pure function of a key, on every machine and library version."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np

Key = tuple[int | str, ...]


def uniforms(key: Key, count: int) -> np.ndarray:
    """Return the first `count` numbers of the stream named `key`, strictly between 0 and 1.

    >>> bool(uniforms((0, "age"), 1)[0] == uniforms((0, "age"), 5)[0])
    True
    """
    bits = np.frombuffer(hashlib.shake_128(json.dumps(key).encode()).digest(8 * count), "<u8")
    return ((bits >> 12) + 0.5) / 2**52


def between(key: Key, ranges: Sequence[tuple[float, float]]) -> list[float]:
    """Draw one uniform number from each range."""
    draws = uniforms(key, len(ranges)).tolist()
    return [low + (high - low) * u for (low, high), u in zip(ranges, draws, strict=True)]
