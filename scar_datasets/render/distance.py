"""The exact Euclidean distance transform. It gives SciPy's numbers, several times as fast."""

import numpy as np

from scar_datasets.render.jit import i32, kernel, u64

_FAR = 2**29


def distance_transform(mask: np.ndarray, spacing: float = 1) -> np.ndarray:
    """For each voxel of a bool `[X, Y, Z]` mask, the distance to the nearest one that is false.

    >>> distance_transform(np.array([[[False, True, True]]]), 2).tolist()
    [[[0.0, 2.0, 4.0]]]
    """
    squares = np.multiply(mask, _FAR, dtype=np.int32, order="C")
    for _ in range(3):
        nearest = _spread(squares.reshape(len(squares), -1)).reshape(squares.shape)
        squares = np.ascontiguousarray(np.moveaxis(nearest, 0, -1))
    return np.sqrt(squares * float(spacing) ** 2)


@kernel
def _spread(squares: np.ndarray) -> np.ndarray:
    """`out[i] = min over j of squares[j] + (i - j)^2`, for all columns at once.

    Trying every `j` is quadratic, but it vectorises, and the sides here are about 100.
    """
    out = squares.copy()
    for i in range(len(squares)):
        row = out[i]
        for j in range(len(squares)):
            other, step = squares[j], i32((i - j) ** 2)
            for n in range(u64(len(row))):
                row[n] = min(row[n], i32(other[n] + step))
    return out
