"""Read a real scan between its voxels without softening it.

Trilinear interpolation averages neighbours, and takes 40% of a scan's fine detail with it. This is
cubic convolution (Keys 1981) over 4 x 4 x 4 voxels, which gives a voxel's own value at its centre.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from scar_datasets.render.jit import CHUNK, clamp, f32, i32, kernel, u32, u64

VOXEL_CENTRE = 0.25
"""A scan's voxel `i` fills the 0.5 mm labels `2 i` and `2 i + 1`, so it is centred this far up."""
SHARPNESS = -0.75
"""Keys's `a`. His -0.5 is the most accurate for smooth images, but still softens noise."""
FAINTEST = 0.5 / 255
"""The least value inside the brain, since zero is the background."""
_CUBICS = np.array(
    [
        [SHARPNESS, SHARPNESS + 2, -SHARPNESS - 2, -SHARPNESS],
        [-2 * SHARPNESS, -SHARPNESS - 3, 2 * SHARPNESS + 3, SHARPNESS],
        [SHARPNESS, 0, -SHARPNESS, 0],
        [0, 1, 0, 0],
    ]
)
"""The four voxels' weights are `[t^3, t^2, t, 1] @ _CUBICS`, for a point `t` past the second."""


def _convolve(_typing: Any, image: Any, first: Any, s: Any, t: Any, u: Any) -> Any:
    """Weigh the 4 x 4 x 4 voxels of a uint8 image that begin at the flat index `first`.

    Four voxels along z are one 32-bit load, and the 16 of an x plane are one vector. numba would
    load and convert all 64 one by one.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(image)(context, builder, arguments[0])
        word, real = ir.IntType(32), ir.FloatType()
        _, ny, nz = (builder.extract_value(array.shape, axis) for axis in range(3))

        def lanes(vector: Any, order: Any) -> Any:
            return builder.shuffle_vector(vector, vector, ir.VectorType(word, len(order))([*order]))

        def weights(fraction: Any) -> Any:
            four = ir.VectorType(real, 4)
            at = lanes(builder.insert_element(four(None), fraction, word(0)), [0] * 4)
            total, *rest = (four(row.tolist()) for row in _CUBICS)
            for row in rest:
                total = builder.fadd(builder.fmul(total, at), row)
            return total

        def plane(start: Any) -> Any:
            rows = ir.VectorType(word, 4)(None)
            for j in range(4):
                row = builder.gep(start, [builder.mul(nz, nz.type(j))])
                loaded = builder.load(builder.bitcast(row, word.as_pointer()), align=1)
                rows = builder.insert_element(rows, loaded, word(j))
            voxels = builder.bitcast(rows, ir.VectorType(ir.IntType(8), 16))
            return builder.uitofp(voxels, ir.VectorType(real, 16))

        def halved(vector: Any) -> Any:
            half = vector.type.count // 2
            return builder.fadd(lanes(vector, range(half)), lanes(vector, range(half, 2 * half)))

        along_x, along_y, along_z = map(weights, arguments[2:])
        start, total = builder.gep(array.data, [arguments[1]]), None
        for i in range(4):
            part = builder.fmul(plane(start), lanes(along_x, [i] * 16))
            total = part if total is None else builder.fadd(total, part)
            start = builder.gep(start, [builder.mul(ny, nz)])
        line = halved(halved(builder.fmul(total, lanes(along_y, [n // 4 for n in range(16)]))))
        return builder.extract_element(halved(halved(builder.fmul(line, along_z))), word(0))

    if image.dtype != types.uint8 or image.layout != "C":
        return None
    return types.float32(image, types.uint64, *[types.float32] * 3), generate


convolve: Callable[..., float] = intrinsic(_convolve)


@kernel
def interpolate_scan(image: np.ndarray, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A uint8 scan at float32 `[3, n]` points, with 255 as 1; and 0 where their `labels` are 0.

    So the brain has the hard outline of a skull-stripped scan.
    """
    nx, ny, nz = image.shape
    tx, ty, tz = f32(nx - 3.001), f32(ny - 3.001), f32(nz - 3.001)
    back, out, first = f32(1 + VOXEL_CENTRE), np.zeros(points.shape[1], f32), np.empty(CHUNK, u32)
    s, t, u = np.empty(CHUNK, f32), np.empty(CHUNK, f32), np.empty(CHUNK, f32)
    for start in range(0, len(out), CHUNK):
        xs, ys, zs = points[0, start:], points[1, start:], points[2, start:]
        part, inside = out[start : start + CHUNK], labels[start:]
        for n in range(u64(len(part))):
            x, y, z = clamp(xs[n] - back, tx), clamp(ys[n] - back, ty), clamp(zs[n] - back, tz)
            i, j, k = i32(x), i32(y), i32(z)
            s[n], t[n], u[n] = x - f32(i), y - f32(j), z - f32(k)
            first[n] = (i * ny + j) * nz + k
        for n in range(u64(len(part))):
            if inside[n]:
                value = convolve(image, u64(first[n]), s[n], t[n], u[n]) * f32(1 / 255)
                part[n] = value if value > f32(FAINTEST) else f32(FAINTEST)
    return out
