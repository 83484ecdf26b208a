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
CHUNK = 416
"""Kernels take this many points through each of their loops, so that scratch stays in the cache.

With a power of two, the rows of scratch would compete for the same cache lines.
"""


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


def _load_pair(_typing: Any, array: Any, index: Any) -> Any:
    """Two neighbouring bytes of a flat array as one number, with the first as its low byte."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pair = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(16).as_pointer())
        return builder.load(pair, align=1)

    return types.uint16(array, types.uint64), generate


load_pair: Callable[..., int] = intrinsic(_load_pair)


def _blend_corners(_typing: Any, field: Any, first: Any, s: Any, t: Any, u: Any) -> Any:
    """Interpolate three channels in one cell of a float32 `[X, Y, Z, 4]` field.

    `first` is the flat index of the cell's lowest node, and `s`, `t` and `u` are the fractions
    along x, y and z. numba would load the 24 numbers one by one. Here a node is one vector, and
    the cell's two x faces are blended side by side, which is several times as fast. This is the
    inner step of every deformation and texture.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(field)(context, builder, arguments[0])
        node_type, lane = ir.VectorType(ir.FloatType(), 4), ir.IntType(32)
        _, ny, nz = (builder.extract_value(array.shape, axis) for axis in range(3))
        nodes = builder.bitcast(array.data, node_type.as_pointer())
        lowest, one = builder.gep(nodes, [arguments[1]]), ir.IntType(64)(1)

        def lanes(low: Any, high: Any, order: Any) -> Any:
            return builder.shuffle_vector(low, high, ir.VectorType(lane, len(order))(list(order)))

        def both_faces(node: Any) -> Any:
            opposite = builder.gep(node, [builder.mul(ny, nz)])
            return lanes(builder.load(node, align=4), builder.load(opposite, align=4), range(8))

        def mix(low: Any, high: Any, fraction: Any) -> Any:
            single = builder.insert_element(node_type(None), fraction, lane(0))
            weight = lanes(single, single, [0] * low.type.count)
            return builder.fadd(low, builder.fmul(builder.fsub(high, low), weight))

        def along_z(node: Any) -> Any:
            return mix(both_faces(node), both_faces(builder.gep(node, [one])), arguments[4])

        faces = mix(along_z(lowest), along_z(builder.gep(lowest, [nz])), arguments[3])
        near, far = lanes(faces, faces, range(4)), lanes(faces, faces, range(4, 8))
        value = mix(near, far, arguments[2])
        channels = [builder.extract_element(value, lane(channel)) for channel in range(3)]
        return context.make_tuple(builder, signature.return_type, channels)

    if field.dtype != types.float32 or field.layout != "C":
        return None
    return types.UniTuple(types.float32, 3)(field, types.uint64, *[types.float32] * 3), generate


blend_corners: Callable[..., tuple[float, float, float]] = intrinsic(_blend_corners)


@inline
def trilinear(field: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    """The three channels of a `[X, Y, Z, 4]` field at one point strictly inside its grid."""
    i, j, k = i32(x), i32(y), i32(z)
    first = u64((i * field.shape[1] + j) * field.shape[2] + k)
    return blend_corners(field, first, x - f32(i), y - f32(j), z - f32(k))


@inline
def trilinear_chunk(field: np.ndarray, places: np.ndarray, count: int, cells: np.ndarray) -> None:
    """Replace the first `count` of the `[3, CHUNK]` points by a field's three channels there.

    The points are in nodes, strictly inside the grid. `cells` is uint32 scratch space. Addresses
    are computed in a loop of their own, because that one can be vectorised.
    """
    ny, nz = i32(field.shape[1]), i32(field.shape[2])
    flat = places.reshape(-1)
    y, z = u64(CHUNK), u64(2 * CHUNK)
    for n in range(u64(count)):
        i, j, k = i32(flat[n]), i32(flat[y + n]), i32(flat[z + n])
        cells[n] = (i * ny + j) * nz + k
        flat[n], flat[y + n], flat[z + n] = (
            flat[n] - f32(i),
            flat[y + n] - f32(j),
            flat[z + n] - f32(k),
        )
    for n in range(u64(count)):
        found = blend_corners(field, u64(cells[n]), flat[n], flat[y + n], flat[z + n])
        flat[n], flat[y + n], flat[z + n] = found
