"""Sequences of subject ids that are shuffled and sliced without being stored."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Order:
    """The ids `source[i]` for each `i` of `positions`, shuffled if there is a `key`.

    Positions wrap around the end of `source`.

    >>> order = Order(range(10)).shuffled(1)
    >>> sorted([*order.part(slice(0, None, 2)), *order.part(slice(1, None, 2))])
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    """

    positions: range
    source: "Order | None" = None
    key: int | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[int]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> int:
        place = index if self.key is None else _permute(index, len(self), self.key)
        position = self.positions[place]
        return position if self.source is None else self.source[position % len(self.source)]

    def part(self, where: slice) -> "Order":
        return Order(range(len(self))[where], self)

    def shuffled(self, key: int) -> "Order":
        return Order(range(len(self)), self, key)


def _permute(index: int, size: int, key: int) -> int:
    """A Feistel network permutes a power of four; it is repeated until it lands in range."""
    bits = max(((size - 1).bit_length() + 1) // 2, 2)
    mask = (1 << bits) - 1
    while True:
        left, right = index >> bits, index & mask
        for stage in range(6):
            digest = hashlib.blake2b(b"%d %d %d" % (key, stage, right), digest_size=8).digest()
            left, right = right, left ^ int.from_bytes(digest) & mask
        index = left << bits | right
        if index < size:
            return index
