"""What the kernels share: their compiler settings and a few primitives.

Kernels are serial and release the GIL, because numba's own threads break forked DataLoader
workers. They do not use `fastmath`, so a voxel has the same bits whichever loop computes it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_Function = TypeVar("_Function", bound=Callable[..., Any])

f32: Any = np.float32
i32: Any = np.int32
u32: Any = np.uint32
u64: Any = np.uint64
"""Indexing with an unsigned number spares numba the test for a negative index."""


def kernel(function: _Function) -> _Function:
    """Compile a function, and keep the machine code on disk."""
    return cast("_Function", numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inline(function: _Function) -> _Function:
    """Compile a helper into the kernels that call it."""
    return cast("_Function", numba.njit(forceinline=True, error_model="numpy")(function))


@inline
def clamp(value: float, top: float) -> float:
    """Limit a coordinate to `0..top`; NaN becomes 0."""
    value = value if value > f32(0) else f32(0)
    return value if value < top else top


@inline
def last_cell(side: int) -> float:
    """The greatest coordinate whose cell, on an axis of `side` nodes, has an upper corner."""
    return f32(side - 1.001)


@inline
def determinant(
    a: float, b: float, c: float, d: float, e: float, f: float, g: float, h: float, i: float
) -> float:
    """Of the 3 x 3 matrix with these entries, row by row."""
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def _trilinear(_typing: Any, field: Any, x: Any, y: Any, z: Any) -> Any:
    """Interpolate a float32 `[X, Y, Z, 4]` field strictly inside its grid; return three channels.

    numba would load the 24 numbers one by one. Loading each corner as one vector is three times
    as fast, and this is the inner step of every deformation.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(field)(context, builder, arguments[0])
        vector, index, lane = ir.VectorType(ir.FloatType(), 4), ir.IntType(64), ir.IntType(32)
        nodes = builder.bitcast(array.data, vector.as_pointer())
        _, ny, nz = (builder.extract_value(array.shape, axis) for axis in range(3))
        strides = [builder.mul(ny, nz), nz, index(1)]
        first, weights = index(0), []
        for coordinate, stride in zip(arguments[1:], strides, strict=True):
            cell = builder.fptosi(coordinate, index)
            first = builder.add(first, builder.mul(cell, stride))
            fraction = builder.fsub(coordinate, builder.sitofp(cell, ir.FloatType()))
            one = builder.insert_element(vector(None), fraction, lane(0))
            weights.append(builder.shuffle_vector(one, one, ir.VectorType(lane, 4)(None)))

        def blend(node: Any, axis: int) -> Any:
            if axis == 3:
                return builder.load(builder.gep(nodes, [node]), align=4)
            low, high = blend(node, axis + 1), blend(builder.add(node, strides[axis]), axis + 1)
            return builder.fadd(low, builder.fmul(builder.fsub(high, low), weights[axis]))

        value = blend(first, 0)
        channels = [builder.extract_element(value, lane(channel)) for channel in range(3)]
        return context.make_tuple(builder, signature.return_type, channels)

    if field.dtype != types.float32 or field.layout != "C":
        return None
    return types.UniTuple(types.float32, 3)(field, *[types.float32] * 3), generate


trilinear: Callable[..., tuple[float, float, float]] = intrinsic(_trilinear)
