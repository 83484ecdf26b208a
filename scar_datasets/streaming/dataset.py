"""`load_dataset`: any source as a Hugging Face `IterableDataset`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import datasets

from scar_datasets.cohort import Do, Source, open_source
from scar_datasets.errors import ScarError
from scar_datasets.inputs.checks import whole
from scar_datasets.store.features import features
from scar_datasets.streaming import datasets_adapter
from scar_datasets.streaming.environments import open_cohort
from scar_datasets.streaming.order import Order
from scar_datasets.streaming.processes import MAX_RANKS
from scar_datasets.streaming.stream import ScarDataset, Sharing
from scar_datasets.streaming.subjects import Subjects, check_keys
from scar_datasets.streaming.threads import MAX_THREADS


@dataclass
class DatasetInfo(datasets.DatasetInfo):
    """`dag` is the true graph as JSON. The description ends with it too."""

    dag: str = ""


def load_dataset(
    source: Source,
    split: str | Sequence[str] | None = None,
    *,
    size: int | None = None,
    seed: int | None = None,
    resolution: float | None = None,
    spread: float | None = None,
    do: Do | None = None,
    keys: str | Iterable[str] | None = None,
    threads: int = 1,
    shuffle: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
) -> datasets.IterableDataset | datasets.IterableDatasetDict:
    """Stream the subjects of one split or, without `split`, return a stream for each.

    In a job of several processes, a stream gives each process its own share.

    Args:
        source: Anything that `Cohort` accepts, with its `split`, `size`, `seed`, `resolution`,
            `spread` and `do`. Several splits, as a list or as `"train+test"`, are streamed one
            after another, with the column `environment`.
        keys: The keys of a sample to deliver. The others are not computed.
        threads: Render ahead in this many threads. The order and the values stay the same.
        shuffle: Deliver the subjects in an order that `seed` fixes. `set_epoch` changes it, and
            so does each new pass of a `DataLoader`.
        rank, world_size: Choose the share yourself. Such shares differ by at most one subject.

    Raises:
        ScarError: The source cannot be opened, or an option is unknown or out of range.

    >>> stream = load_dataset("scar/chain", "test", size=3, keys=["id"])
    >>> list(stream)
    [{'id': 0}, {'id': 1}, {'id': 2}]
    """
    threads = whole("threads", threads, 1, MAX_THREADS)
    if rank and world_size is None:
        raise ScarError("`rank` needs `world_size`. Leave out both to use those of the job.")
    shares = whole("world_size", 1 if world_size is None else world_size, 1, MAX_RANKS)
    own = slice(whole("rank", rank or 0, 0, shares - 1), None, shares)

    def stream(name: str | Sequence[str]) -> ScarDataset:
        cohort = open_cohort(
            source, name, size=size, seed=seed, resolution=resolution, spread=spread, do=do
        )
        wanted, types = check_keys(keys, cohort.schema), features(cohort.schema)
        info = DatasetInfo(
            description=f"{cohort.schema.description}\n\n{cohort.dag}".strip(),
            features=datasets.Features({key: types[key] for key in wanted}),
            dataset_name=cohort.schema.name,
            dag=cohort.dag,
        )
        subjects = Subjects(cohort, Order(range(len(cohort))), wanted, threads)
        subjects = subjects.shuffled(cohort.seed) if shuffle else subjects
        plain = datasets.IterableDataset(
            datasets_adapter.Source(subjects.part(own)), info, datasets.NamedSplit(cohort.split)
        )
        sharing = Sharing(
            train=cohort.split == "train",
            shuffled=shuffle,
            automatic=world_size is None,
            one_rank=shares > 1,
        )
        return ScarDataset.of(plain, sharing)

    if split is not None:
        return stream(split)
    return datasets.IterableDatasetDict({name: stream(name) for name in open_source(source).splits})
