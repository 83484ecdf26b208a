"""Random access to the subjects of one split, their counterfactuals and their true graph."""

import copy
import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from scar_datasets.errors import RecipeError
from scar_datasets.inputs.checks import number, one_of, whole
from scar_datasets.render.displacement import displacement
from scar_datasets.sample import LazySample, RenderedSample, Sample, Schema
from scar_datasets.simulate.population import Population
from scar_datasets.simulate.recipe import MAX_SIZE, Recipe, locate
from scar_datasets.simulate.screening import screen

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from scar_datasets.store.reader import StoredDataset

Source = str | Path | Recipe
Do = Mapping[Any, Any]
RESOLUTION_RANGE = (0.4, 16)
SCREENED_SIZE = 10**8
"""More subjects than a training run reads. An endless cohort is screened as one of this size."""
MIN_PARALLEL = 200
"""Fewer subjects than this take less time than starting workers does."""


class Cohort:
    """The subjects of one split.

    A subject is a pure function of the recipe, `seed`, `split`, its id and `do`. A stored dataset
    is read from its files; if the arguments ask for other subjects than it holds, they are
    rendered from its recipe.

    Args:
        source: `scar/NAME`, a `Recipe`, or the path of a YAML recipe; or a generated folder, or
            `hf://datasets/OWNER/NAME`.
        split: By default `train`, or the first split if there is none of that name.
        size: The number of subjects, in place of the source's.
        seed: Chooses the population.
        resolution: Voxel size in mm. It changes no variable and no volume.
        spread: Variation in anatomy, in place of the recipe's; 1 is that of real adults.
        do: Numbers or equations that replace the recipe's, for every subject.
    """

    def __init__(
        self,
        source: Source,
        split: str | None = None,
        *,
        size: int | None = None,
        seed: int | None = None,
        resolution: float | None = None,
        spread: float | None = None,
        do: Do | None = None,
    ) -> None:
        self._origin = origin = open_source(source)
        self._spread, self._do = spread, do
        self.split = _choose_split(split, origin.splits)
        stored = None if isinstance(origin, Recipe) else origin.manifest
        usual = (stored.seed, stored.schema.resolution) if stored else (0, 1)
        self._size = whole("size", origin.splits[self.split] if size is None else size, 1, MAX_SIZE)
        self.seed = whole("seed", usual[0] if seed is None else seed, 0, 2**64)
        resolution = usual[1] if resolution is None else resolution
        resolution = number("resolution", resolution, *RESOLUTION_RANGE)

        same = not do and (self.seed, resolution) == usual
        self._reads = False
        if stored and same and spread in (None, stored.spread):
            self.schema, self._reads = stored.schema, self._size <= stored.splits[self.split]
        if not self._reads:
            self.screen()
            self.schema = Schema.of(self.population, resolution)

    def __repr__(self) -> str:
        return f"Cohort({self.schema.name!r}, split={self.split!r}, size={len(self)})"

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Sample:
        return dict(self.lazy(index))

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def counterfactual(self, index: int, do: Do) -> Sample:
        """The same subject, with the same anatomy and noise, had `do` been the case."""
        return dict(self.lazy(index, do))

    def lazy(self, index: int, do: Do | None = None) -> LazySample:
        """A sample that computes each value when it is first read, and can render a window."""
        if self._reads and not do and not isinstance(self._origin, Recipe):
            return self._origin.sample(self.split, self._subject(index))
        return self._with(do)._rendered(index)

    def pair(self, index: int, do: Do) -> dict[str, Any]:
        """A subject and its counterfactual, with the truth about what changed between them.

        Returns:
            factual, counterfactual: The two samples.
            difference: float32 `[C, X, Y, Z]`, the counterfactual image minus the factual one.
            changed: bool `[1, X, Y, Z]`, the voxels at which any channel or label differs.
            displacement: float32 `[3, X, Y, Z]` in mm. The tissue at `x` in the counterfactual's
                brain lay at `x + displacement[x]` in the factual one.
        """
        before, after = self._rendered(index), self._with(do)._rendered(index)
        changed = [(before[key] != after[key]).any(axis=0) for key in self.schema.voxel_shapes]
        return {
            "factual": dict(before),
            "counterfactual": dict(after),
            "difference": after["image"] - before["image"],
            "changed": np.array(changed).max(axis=0, keepdims=True),
            "displacement": displacement(before.plan.scene, after.plan.scene, self.schema.grid),
        }

    def table(
        self,
        *,
        do: Do | None = None,
        ids: Sequence[int] | None = None,
        workers: int | None = 1,
        progress: bool = False,
    ) -> "pd.DataFrame":
        """One row a subject: its id, its variables, and each region's ml. No image is rendered.

        Args:
            ids: Only these subjects.
            workers: A number of processes, or None for one on each core.
        """
        ids = range(len(self)) if ids is None else ids
        return self._tables([do], ids, workers, progress)[0]

    def effects(
        self, do: Do, control: Do | None = None, *, workers: int | None = 1, progress: bool = False
    ) -> "pd.DataFrame":
        """Each subject's true effect of `do` on every column of `table`, indexed by id.

        The effect is measured against `control`, another intervention, or else against the facts.
        """
        tables = self._tables([do, control], range(len(self)), workers, progress)
        treated, untreated = (table.set_index("id") for table in tables)
        columns = untreated.columns.intersection(treated.columns, sort=False)
        return treated[columns] - untreated[columns]

    def average_effect(self, do: Do, control: Do | None = None) -> "pd.Series":
        """The mean of `effects` over the cohort."""
        return self.effects(do, control).mean()

    def screen(self, do: Do | None = None) -> None:
        """Raise now if some subject is likely to fail under `do`."""
        screen(replace(self.population, recipe=self.recipe.do(do)), min(len(self), SCREENED_SIZE))

    def endless(self) -> "Cohort":
        """The same population, with as many subjects as there are ids."""
        cohort = copy.copy(self)
        cohort._size, cohort._reads = MAX_SIZE, False
        cohort.screen()
        return cohort

    @cached_property
    def population(self) -> Population:
        recipe = self._origin if isinstance(self._origin, Recipe) else self._origin.recipe
        return Population(recipe.with_spread(self._spread).do(self._do), self.seed, self.split)

    @property
    def is_stored(self) -> bool:
        """Whether the source is a generated dataset."""
        return not isinstance(self._origin, Recipe)

    @property
    def recipe(self) -> Recipe:
        return self.population.recipe

    @property
    def dag(self) -> str:
        """The true graph as JSON, as every sample carries it."""
        return self.schema.dag

    @property
    def graph(self) -> "nx.DiGraph":
        """The declared graph. `graph.graph` holds `do`, `latent` and `spillover`."""
        import networkx as nx

        return nx.node_link_graph(json.loads(self.dag), edges="edges")

    def _tables(
        self, arms: Sequence[Do | None], ids: Sequence[int], workers: int | None, progress: bool
    ) -> list["pd.DataFrame"]:
        """A table under each intervention. A subject's arms share the work on its anatomy."""
        import pandas as pd

        from scar_datasets.simulate.parallel import map_in_order

        quick = len(ids) < MIN_PARALLEL or (self._reads and not any(arms))
        cohorts, title = [self._with(do) for do in arms], "Solving" if progress else None
        rows = list(map_in_order(partial(_rows, cohorts), ids, 1 if quick else workers, title))
        return [
            pd.DataFrame([row[arm] for row in rows], columns=cohort.schema.columns).astype(
                {"id": int}
            )
            for arm, cohort in enumerate(cohorts)
        ]

    def _subject(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no subject {index} in a cohort of {len(self)}.")
        return operator.index(index) % len(self)

    def _with(self, do: Do | None) -> "Cohort":
        """The same subjects under a further intervention, which is not screened."""
        if not do:
            return self
        cohort = copy.copy(self)
        cohort.population = replace(self.population, recipe=self.recipe.do(do))
        cohort.schema, cohort._reads = Schema.of(cohort.population, self.schema.resolution), False
        return cohort

    def _rendered(self, index: int) -> RenderedSample:
        return RenderedSample(self.schema, self._subject(index), self.population, self.is_stored)


def _rows(arms: Sequence[Cohort], subject: int) -> list[np.ndarray]:
    samples = (cohort.lazy(subject) for cohort in arms)
    return [np.array(sample.schema.row(sample)) for sample in samples]


def open_source(source: Source) -> "Recipe | StoredDataset":
    """Tell a stored dataset from a recipe."""
    if isinstance(source, Recipe):
        return source
    if (isinstance(source, str) and source.startswith("hf://")) or locate(source).is_dir():
        from scar_datasets.store.reader import StoredDataset

        return StoredDataset(source)
    return Recipe.load(source)


def _choose_split(split: str | None, known: Mapping[str, int]) -> str:
    if split is None:
        return "train" if "train" in known else next(iter(known))
    return one_of("split", str(split), known, RecipeError)
