"""A cohort as a Hugging Face `IterableDataset`.

The stream carries lazy samples, which `datasets` reads only when it hands one over. So `skip`,
`take`, sharding and shuffle buffers pass subjects along without rendering them.
"""

from collections.abc import Iterator, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import datasets
import numpy as np
from datasets.iterable_dataset import _BaseExamplesIterable

from scar_datasets.cohort import Cohort, Do, Source, open_source
from scar_datasets.inputs.checks import whole
from scar_datasets.store.features import features
from scar_datasets.streaming.order import Order


@dataclass
class DatasetInfo(datasets.DatasetInfo):
    """`dag` is the true graph as JSON. The description ends with it too."""

    dag: str = ""


def load_dataset(
    source: Source,
    split: str | None = None,
    *,
    size: int | None = None,
    seed: int | None = None,
    resolution: float | None = None,
    spread: float | None = None,
    do: Do | None = None,
    shuffle: bool = False,
    rank: int = 0,
    world_size: int = 1,
) -> datasets.IterableDataset | datasets.IterableDatasetDict:
    """Stream the subjects of one split or, without `split`, return a stream for each.

    Args:
        shuffle: Deliver the subjects in an order that `seed` fixes; `set_epoch` changes it.
        rank: With `world_size`, keep this process's share. Shares differ by at most one subject.

    The other arguments are those of `Cohort`.
    """
    world_size = whole("world_size", world_size, 1, 2**20)
    rank = whole("rank", rank, 0, world_size - 1)

    def stream(name: str) -> ScarDataset:
        cohort = Cohort(
            source, name, size=size, seed=seed, resolution=resolution, spread=spread, do=do
        )
        order = Order(range(len(cohort)))
        order = order.shuffled(cohort.seed) if shuffle else order
        info = DatasetInfo(
            description=f"{cohort.schema.description}\n\n{cohort.dag}".strip(),
            features=features(cohort.schema),
            dataset_name=cohort.schema.name,
            dag=cohort.dag,
        )
        subjects = _Subjects(cohort, order.part(slice(rank, None, world_size)))
        return ScarDataset(subjects, info, datasets.NamedSplit(cohort.split))

    if split is not None:
        return stream(split)
    return datasets.IterableDatasetDict({name: stream(name) for name in open_source(source).splits})


class ScarDataset(datasets.IterableDataset):
    """Does on ids what the base class would do on samples. Other methods return the base class."""

    _ex_iterable: "_Subjects"

    def shuffle(
        self, seed: int | None = None, generator: Any = None, *_: Any, **__: Any
    ) -> "ScarDataset":
        """Shuffle all subjects. There is no buffer, so resuming loses none."""
        generator = deepcopy(generator) or np.random.default_rng(seed)
        return self._with(self._ex_iterable.shuffle_data_sources(generator))

    def skip(self, n: int) -> "ScarDataset":
        return self._with(self._ex_iterable.part(slice(max(n, 0), None)))

    def take(self, n: int) -> "ScarDataset":
        return self._with(self._ex_iterable.part(slice(max(n, 0))))

    def shard(self, num_shards: int, index: int, contiguous: bool = True) -> "ScarDataset":
        index = whole("index", index, 0, num_shards - 1)
        return self._with(self._ex_iterable.shard_data_sources(num_shards, index, contiguous))

    def select_columns(self, column_names: str | list[str]) -> "ScarDataset":
        info = super().select_columns(column_names).info
        subjects = copy(self._ex_iterable)
        subjects.columns = list(info.features)
        return self._with(subjects, info)

    def remove_columns(self, column_names: str | list[str]) -> "ScarDataset":
        removed = super().select_columns(column_names).column_names
        return self.select_columns([name for name in self.column_names if name not in removed])

    def with_format(self, type: str | None = None) -> "ScarDataset":
        formatted = super().with_format(type)
        return ScarDataset(self._ex_iterable, self.info, self.split, formatted._formatting)

    def _with(
        self, subjects: "_Subjects", info: datasets.DatasetInfo | None = None
    ) -> "ScarDataset":
        return ScarDataset(subjects, info or self.info, self.split, self._formatting)


class _Subjects(_BaseExamplesIterable):
    """Some subjects of a cohort, in some order. Each counts as a shard."""

    _sleep_on_threads_shutdown = False

    def __init__(self, cohort: Cohort, order: Order, columns: list[str] | None = None) -> None:
        super().__init__()
        self.cohort, self.order, self.columns = cohort, order, columns

    def __iter__(self) -> Iterator[tuple[int, Mapping[str, Any]]]:
        state: dict[str, Any] = self._state_dict or {"position": 0}
        for position in range(state["position"], len(self.order)):
            state["position"] = position + 1
            subject = self.order[position]
            yield subject, _Row(self.cohort, subject, self.columns)

    def _init_state_dict(self) -> dict[str, Any]:
        self._state_dict = {"position": 0, "type": type(self).__name__}
        return self._state_dict

    @property
    def num_shards(self) -> int:
        return max(len(self.order), 1)

    def part(self, where: slice) -> "_Subjects":
        return _Subjects(self.cohort, self.order.part(where), self.columns)

    def shuffle_data_sources(self, generator: np.random.Generator) -> "_Subjects":
        key = int(deepcopy(generator).integers(2**63))
        return _Subjects(self.cohort, self.order.shuffled(key), self.columns)

    def split_shard_indices_by_worker(
        self, num_shards: int, index: int, contiguous: bool = True
    ) -> range:
        size = len(self.order)
        if not contiguous:
            return range(index, size, num_shards)
        each, extra = divmod(size, num_shards)
        return range(*(each * i + min(i, extra) for i in (index, index + 1)))

    def shard_data_sources(
        self, num_shards: int, index: int, contiguous: bool = True
    ) -> "_Subjects":
        shard = self.split_shard_indices_by_worker(num_shards, index, contiguous)
        return self.part(slice(shard.start, shard.stop, shard.step))

    def reshard_data_sources(self) -> "_Subjects":
        return self


class _Row(Mapping[str, Any]):
    """Some columns of a lazy sample."""

    def __init__(self, cohort: Cohort, subject: int, columns: list[str] | None) -> None:
        self._sample = cohort.lazy(subject)
        self._columns = list(self._sample) if columns is None else columns

    def __getitem__(self, key: str) -> Any:
        if key not in self._columns:
            raise KeyError(key)
        return self._sample[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
