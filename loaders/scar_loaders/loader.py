"""One call from any source to a PyTorch `DataLoader`."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import cloudpickle
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from scar_datasets.cohort import Cohort, Do, Source
from scar_datasets.errors import ScarError
from scar_datasets.inputs.checks import whole
from scar_datasets.sample import LazySample, Sample, Schema
from scar_datasets.simulate.recipe import MAX_SIZE
from scar_loaders.schedule import Item, Schedule
from scar_loaders.views import View, Volumes

Pairs = Do | Callable[[Mapping[str, float], np.random.Generator], Do]
Transform = Callable[[Sample], Any]


class Subjects(Protocol):
    """What a loader needs of a `Cohort`."""

    schema: Schema
    split: str
    seed: int

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sample: ...

    def lazy(self, index: int) -> LazySample: ...


def dataloader(
    source: Source | Subjects,
    split: str | None = None,
    *,
    batch_size: int = 1,
    view: View | None = None,
    pairs: Pairs | None = None,
    transform: Transform | None = None,
    train: bool | None = None,
    shuffle: bool | None = None,
    endless: bool = False,
    drop_last: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    size: int | None = None,
    seed: int | None = None,
    resolution: float | None = None,
    spread: float | None = None,
    do: Do | None = None,
    **loader_options: Any,
) -> "Loader":
    """Batch the subjects of a source.

    Args:
        source: Anything that `Cohort` accepts, with its `split`, `size`, `seed`, `resolution`,
            `spread` and `do`; or a `Cohort`, or `BratsCases`.
        batch_size: Subjects in a batch. Each gives as many items as the view takes from it.
        view: `Volumes()`, the default, or `Patches(...)` or `Slices(...)`.
        pairs: An intervention, or a function of a subject's variables and a NumPy generator that
            returns one. Each item is then `{"factual": ..., "counterfactual": ...}`.
        transform: Applied to each item, in the workers. Torch's generator is seeded for the item.
        train: Give every rank the same number of subjects. Otherwise every subject arrives, once.
            The default is true for the split `train`.
        shuffle: A new order in each epoch. The default is `train`.
        endless: Go on with new subjects for ever.
        rank, world_size: By default those of `torch.distributed` or of `torchrun`.
        loader_options: For `DataLoader`, such as `num_workers` and `pin_memory`.
    """
    cohort = as_cohort(
        source, split, size=size, seed=seed, resolution=resolution, spread=spread, do=do
    )
    view = view or Volumes()
    view.check(cohort.schema)
    if pairs is not None or endless:
        if not isinstance(cohort, Cohort):
            raise ScarError("Only simulated data has counterfactual pairs, or no end.")
        cohort = cohort.endless() if endless else cohort
        if isinstance(pairs, Mapping):
            cohort.screen(do=pairs)
    found_rank, found_world = process_group()
    world_size = whole("world_size", found_world if world_size is None else world_size, 1, 2**20)
    train = cohort.split == "train" if train is None else train
    if train and len(cohort) < world_size:
        raise ScarError(f"{len(cohort)} subjects are too few to share among {world_size} ranks.")
    schedule = Schedule(
        size=len(cohort),
        batch_size=whole("batch_size", batch_size, 1, MAX_SIZE),
        rank=whole("rank", found_rank if rank is None else rank, 0, world_size - 1),
        world_size=world_size,
        seed=cohort.seed,
        train=train,
        shuffle=train if shuffle is None else shuffle,
        endless=endless,
        drop_last=drop_last,
    )
    return Loader(_Items(cohort, view, pairs, transform, train), schedule, **loader_options)


def as_cohort(source: Source | Subjects, split: str | None = None, **options: Any) -> Subjects:
    """Open a source, or pass a `Cohort` through."""
    if isinstance(source, Source):
        return Cohort(source, split, **options)
    if given := [name for name, value in {"split": split, **options}.items() if value is not None]:
        raise ScarError(f"The cohort already fixes {', '.join(given)}; give them to `Cohort`.")
    return source


class Loader(DataLoader[Any]):
    """A `DataLoader` that moves to the next epoch when one ends, and resumes exactly.

    A pass that is broken off starts again; an endless one goes on from where it stopped.
    """

    def __init__(
        self, items: "_Items", schedule: Schedule, collate_fn: Any = default_collate, **options: Any
    ) -> None:
        super().__init__(items, batch_sampler=schedule, collate_fn=collate_fn, **options)
        self.cohort, self._schedule, self._delivered = items.cohort, schedule, 0

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        schedule = self._schedule
        self._delivered = schedule.start = self._delivered if schedule.endless else schedule.start
        for batch in super().__iter__():
            self._delivered += 1
            schedule.start = 0
            if not schedule.endless and self._delivered == len(schedule):
                self.set_epoch(schedule.epoch + 1)
            yield batch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Naming the current one keeps a resumed position."""
        if epoch != self._schedule.epoch and not self._schedule.endless:
            self._schedule.epoch, self._schedule.start, self._delivered = epoch, 0, 0

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that was handed over. It is the same on every rank."""
        state = asdict(self._schedule) | {"start": self._delivered}
        del state["rank"]
        return state

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from a saved position."""
        for name, value in self.state_dict().items():
            if name not in ("epoch", "start") and state[name] != value:
                raise ScarError(f"The state was saved with {name}={state[name]}, not {value}.")
        self._schedule.epoch = state["epoch"]
        self._schedule.start = self._delivered = state["start"]


@dataclass
class _Items(Dataset[Any]):
    cohort: Subjects
    view: View
    pairs: Pairs | None
    transform: Transform | None
    train: bool

    def __len__(self) -> int:
        return len(self.cohort)

    def __getitem__(self, subject: int) -> Any:
        return self._items(0, subject)[0]

    def __getstate__(self) -> bytes:
        """Lambdas must reach workers that are not forked, as on macOS and from Python 3.14."""
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __getitems__(self, batch: list[Item]) -> list[Any]:
        return [item for epoch, subject in batch for item in self._items(epoch, subject)]

    def _items(self, epoch: int, subject: int) -> list[Any]:
        """Random choices depend only on the seed, the subject and, in training, the epoch."""
        rng = np.random.default_rng([self.cohort.seed, subject, epoch * self.train])
        factual = self.cohort.lazy(subject)
        choices = self.view.choose(factual, rng)
        items = [self.view.read(factual, windows) for windows in choices]
        if self.pairs is not None:
            do = self.pairs(factual["variables"], rng) if callable(self.pairs) else self.pairs
            assert isinstance(self.cohort, Cohort)
            other = self.cohort.lazy(subject, do)
            shared = {name: other["variables"][name] for name in factual["variables"]}
            others = (self.view.read(other, windows) | {"variables": shared} for windows in choices)
            items = [
                {"factual": a, "counterfactual": b} for a, b in zip(items, others, strict=True)
            ]
        if self.transform is None:
            return items
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            return [self.transform(item) for item in items]


def process_group() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
