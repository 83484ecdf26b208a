"""Items to a batch: the result of torch's `default_collate`, with less copying.

From a worker, torch sends each tensor in a new file of shared memory. A sample has some 70 numbers
that become a tensor each, and new memory for its voxels costs about as much as rendering them. So
small arrays go through the pipe here, and large ones in blocks of shared memory that are used again
once the batch that they carried has been freed.
"""

import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

MIN_SHARED_BYTES = 2**16
MAX_BLOCKS = 32
"""A worker remembers this many. One that it forgets lives on for as long as its batch does."""
_HEADER = 64
"""The bytes before a block's array, which keep it aligned. The first is 1 while it is in use."""


@dataclass
class Collate:
    """A `collate_fn`.

    Args:
        owns_items: Nothing else holds the items' arrays, so a batch of one needs no copy.
    """

    owns_items: bool
    _blocks: list[torch.Tensor] = field(default_factory=list, repr=False)

    def __call__(self, items: Sequence[Any]) -> Any:
        first, in_worker = items[0], get_worker_info() is not None
        if type(first) is dict:
            return {key: self([item[key] for item in items]) for key in first}
        if (arrays := _as_arrays(items)) is None:
            return default_collate(list(items))
        if in_worker and len(arrays) * arrays[0].nbytes >= MIN_SHARED_BYTES:
            return self._through_shared_memory(arrays)
        if in_worker:
            return _Parcel(torch.from_numpy, (np.stack(arrays),))
        if self.owns_items and len(arrays) == 1 and _is_large_and_plain(arrays[0]):
            return torch.from_numpy(arrays[0][None])
        return torch.from_numpy(np.stack(arrays, out=np.empty(*_layout(arrays))))

    def _through_shared_memory(self, arrays: list[np.ndarray]) -> "_Parcel":
        size = _HEADER + len(arrays) * arrays[0].nbytes
        free = (block for block in self._blocks if len(block) == size and not block[0])
        if (block := next(free, None)) is None:
            block = torch.empty(size, dtype=torch.uint8, device="cpu").share_memory_()
            self._blocks = [*self._blocks[1 - MAX_BLOCKS :], block]
        block[0] = 1
        np.stack(arrays, out=_array_in(block, *_layout(arrays)))
        return _Parcel(_receive, (block, *_layout(arrays)))


@dataclass
class _Parcel:
    """Becomes `unpack(*contents)` when the main process unpickles it."""

    unpack: Callable[..., torch.Tensor]
    contents: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.unpack, self.contents


def _as_arrays(values: Sequence[Any]) -> list[np.ndarray] | None:
    """Numeric arrays of one shape and type, or None for anything that is left to torch."""
    arrays = []
    for value in values:
        if type(value) is torch.Tensor:
            try:
                value = value.numpy()
            except (TypeError, RuntimeError):  # On a GPU, bfloat16, or with a gradient.
                return None
        elif type(value) not in (np.ndarray, np.float64, float, int):
            return None
        arrays.append(np.asarray(value))
    kinds = {(array.shape, array.dtype) for array in arrays}
    return arrays if len(kinds) == 1 and arrays[0].dtype.kind in "biuf" else None


def _layout(arrays: list[np.ndarray]) -> tuple[tuple[int, ...], np.dtype]:
    return (len(arrays), *arrays[0].shape), arrays[0].dtype


def _is_large_and_plain(array: np.ndarray) -> bool:
    """Small arrays, such as `affine`, may be shared between samples, and cost nothing to copy."""
    return array.nbytes >= MIN_SHARED_BYTES and array.flags.c_contiguous and array.flags.writeable


def _array_in(block: torch.Tensor, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return block.numpy()[_HEADER:].view(dtype).reshape(shape)


def _receive(block: torch.Tensor, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
    """The tensor in a block. Its storage keeps `array` alive until its last view is gone."""
    array = _array_in(block, shape, dtype)
    weakref.finalize(array, _release, block, os.getpid())
    return torch.from_numpy(array)


def _release(block: torch.Tensor, receiver: int) -> None:
    if os.getpid() == receiver:  # A forked child that drops its copy frees nothing.
        block.numpy()[0] = 0
