"""One schedule, in the form that each trainer expects.

- A plain loop, `torchrun` and Lightning iterate our loader, which reads its own rank's batches.
- Lightning leaves a loader alone if its `sampler` is a `DistributedSampler`, as `Progress` is.
- `accelerator.prepare` builds a new loader, and deals the batches of our `batch_sampler` out to the
  processes in turn. So that one is `AllBatches`, which lists those of every rank.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch.utils.data import DistributedSampler

from scar_datasets import ScarError
from scar_datasets.inputs import whole
from scar_datasets.streaming import MAX_RANKS, process_group
from scar_loaders.schedule import Item, Schedule


class Progress(DistributedSampler[Item]):
    """How far a loader has come, and which process it serves.

    The rank is looked up on each use, since Lightning starts its processes after loaders exist.
    """

    def __init__(self, schedule: Schedule, rank: int | None, world_size: int | None) -> None:
        self._schedule, self._rank, self._world_size = schedule, rank, world_size
        self.train = schedule.train
        self.delivered = 0
        """Batches handed over in this epoch."""
        self.schedule()

    def schedule(self) -> Schedule:
        """This process's next pass."""
        rank, world_size = process_group()
        world_size = world_size if self._world_size is None else self._world_size
        world_size = whole("world_size", world_size, 1, MAX_RANKS)
        rank = rank % world_size if self._rank is None else self._rank
        if self.train and (size := self._schedule.size) < world_size:
            raise ScarError(f"{size} subjects are too few to share among {world_size} ranks.")
        rank = whole("rank", rank, 0, world_size - 1)
        return replace(self._schedule, rank=rank, world_size=world_size)

    def __iter__(self) -> Iterator[Item]:
        return (item for batch in self.schedule() for item in batch)

    def __len__(self) -> int:
        return self.schedule().subject_count

    def begin_pass(self) -> None:
        """A pass that was broken off starts again; an endless one goes on."""
        if self._schedule.endless:
            self._schedule.start = self.delivered
        self.delivered = self._schedule.start

    def count_batch(self) -> None:
        """Note that a batch is being handed over. The last one ends the epoch."""
        self.delivered += 1
        self._schedule.start = 0
        if not self._schedule.endless and self.delivered == len(self.schedule()):
            self.set_epoch(self._schedule.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._schedule.epoch and not self._schedule.endless:
            self._schedule.epoch, self._schedule.start, self.delivered = epoch, 0, 0

    def state_dict(self) -> dict[str, int]:
        state = asdict(self.schedule()) | {"start": self.delivered}
        del state["rank"]
        return state

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        for name, value in self.state_dict().items():
            if name not in ("epoch", "start") and state[name] != value:
                raise ScarError(f"The state was saved with {name}={state[name]}, not {value}.")
        self._schedule.epoch = state["epoch"]
        self._schedule.start = self.delivered = state["start"]


@dataclass(frozen=True)
class Filler:
    """A place in a batch that stands for no subject.

    Accelerate tops up any batch that is shorter than `batch_size` with subjects that it has already
    dealt out. Fillers make a short batch look full.
    """

    neighbour: Item

    @staticmethod
    def fill(batch: Sequence[Item], length: int) -> list[Any]:
        """Spread subjects evenly over `length` places, which `split_batches` may cut apart."""
        owners = [place * len(batch) // length for place in range(length)]
        return [
            Filler(batch[owner]) if place and owner == owners[place - 1] else batch[owner]
            for place, owner in enumerate(owners)
        ]

    @staticmethod
    def strip(batch: Sequence[Any]) -> list[Any]:
        """The subjects of a batch. If it was cut so that it has none, one is repeated."""
        return [entry for entry in batch if not isinstance(entry, Filler)] or [batch[0].neighbour]


@dataclass
class AllBatches:
    """The batches of every rank, step by step, for Accelerate to deal out.

    The fields are those of torch's `BatchSampler`, since trainers read and pass them.
    """

    sampler: Progress
    batch_size: int
    """In items, not subjects, since `gather_for_metrics` counts the rows of a batch."""
    drop_last: bool = False

    def __len__(self) -> int:
        return sum(map(len, self._schedules()))

    def __iter__(self) -> Iterator[list[Any]]:
        self.sampler.begin_pass()
        schedules = self._schedules()
        first, ranks = schedules[0], len(schedules)
        per_subject = self.batch_size // first.batch_size
        for step in zip(*schedules, strict=True):
            if first.endless:
                self.sampler.count_batch()
            # Each rank gets a run of subjects, so that gathering them gives the schedule's order.
            subjects = [item for turn in zip(*step, strict=True) for item in turn]
            size = len(subjects) // ranks
            length = self.batch_size if ranks > 1 else size * per_subject
            for start in range(0, len(subjects), size):
                yield Filler.fill(subjects[start : start + size], length)

    def _schedules(self) -> list[Schedule]:
        """One for each rank, if their shares are equal.

        Otherwise a single list of all subjects. Accelerate then evens it out by its own rule, which
        `gather_for_metrics` undoes and `even_batches=False` turns off.
        """
        own = self.sampler.schedule()
        if own.world_size != process_group()[1]:
            return [own]  # The caller chose a share that is not one of this job's.
        if own.train or own.endless or own.size % own.world_size == 0:
            return [replace(own, rank=rank) for rank in range(own.world_size)]
        return [replace(own, rank=0, world_size=1)]
