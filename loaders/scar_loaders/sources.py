"""Whatever a user passes as a source, as one kind of thing."""

import operator
from collections.abc import Sequence
from typing import Any, Protocol

from torch.utils.data import Subset

from scar_datasets import Cohort, LazySample, Sample, ScarError, Schema, Source
from scar_datasets.streaming import Environments, open_cohort
from scar_loaders.visits import People


class Subjects(Protocol):
    """What a loader needs of a `Cohort`."""

    schema: Schema
    split: str
    seed: int

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sample: ...

    def lazy(self, index: int) -> LazySample: ...


AnySource = Source | Subjects | Subset[Any]


class SomeSubjects:
    """A torch `Subset` of a cohort. Its samples keep their ids."""

    def __init__(self, subset: Subset[Any]) -> None:
        whole = as_cohort(subset.dataset)  # type: ignore[arg-type]
        self.schema, self.split, self.seed = whole.schema, whole.split, whole.seed
        self.whole, self._indices = whole, [operator.index(index) for index in subset.indices]
        if outside := [index for index in self._indices if not -len(whole) <= index < len(whole)]:
            raise ScarError(f"There is no subject {outside[0]} in a cohort of {len(whole)}.")

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Sample:
        return self.whole[self._indices[index]]

    def lazy(self, index: int, *do: Any) -> LazySample:
        return self.whole.lazy(self._indices[index], *do)


def as_cohort(
    source: AnySource, split: str | Sequence[str] | None = None, **options: Any
) -> Subjects:
    """Open a source, or pass a `Cohort` or a `Subset` of one through."""
    if isinstance(source, Source):
        return open_cohort(source, split, **options)
    if given := [name for name, value in {"split": split, **options}.items() if value is not None]:
        raise ScarError(f"The cohort already fixes {', '.join(given)}; give them to `Cohort`.")
    if isinstance(source, Subset):
        return SomeSubjects(source)
    if not hasattr(source, "lazy"):
        raise ScarError(
            f"A {type(source).__name__} is not a source. Give a name, a path, a `Recipe`, a"
            " `Cohort` or a `Subset` of one."
        )
    return source


def simulated(subjects: Subjects) -> Cohort | Environments | None:
    """The `Cohort` that these subjects come from, or None for real scans."""
    while isinstance(subjects, SomeSubjects | People):
        subjects = subjects.whole
    return subjects if isinstance(subjects, Cohort | Environments) else None
