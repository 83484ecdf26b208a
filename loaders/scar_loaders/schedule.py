"""Which subjects one process gets, batch by batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from scar_datasets.streaming import Order

Item = tuple[int, int]
"""An epoch and a subject's id."""


@dataclass
class Schedule:
    """A batch sampler. Its next pass begins at batch number `start` of `epoch`.

    In training, each rank gets the same number of subjects. The few that this leaves out are the
    next ones of a fixed order in each epoch, so all subjects miss equally often.
    """

    size: int
    batch_size: int
    rank: int
    world_size: int
    seed: int
    train: bool = True
    shuffle: bool = True
    endless: bool = False
    drop_last: bool = False
    epoch: int = 0
    start: int = 0

    @property
    def subject_count(self) -> int:
        """How many subjects this rank has in an epoch."""
        if self.endless:
            raise TypeError("An endless loader has no length.")
        return len(self._subjects())

    def __len__(self) -> int:
        full, rest = divmod(self.subject_count, self.batch_size)
        return full + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[list[Item]]:
        epoch, subjects = self.epoch, self._subjects()
        for batch in count(self.start) if self.endless else range(self.start, len(self)):
            part = subjects.part(slice(batch * self.batch_size, (batch + 1) * self.batch_size))
            yield [(epoch, subject) for subject in part]

    def _subjects(self) -> Order:
        order = Order(range(self.size))
        if self.train and not self.endless:
            # A window that is `spare` short of all subjects moves on by `spare` in each epoch.
            spare = self.size % self.world_size
            first = spare * self.epoch
            order = order.shuffled(self.seed) if self.shuffle else order
            order = Order(range(first, first + self.size - spare), order)
        if self.shuffle and not self.endless:
            # Seeds have 64 bits, so the epoch goes above them.
            order = order.shuffled(self.seed + ((self.epoch + 1) << 64))
        return order.part(slice(self.rank, None, self.world_size))
