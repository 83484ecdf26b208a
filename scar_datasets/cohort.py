"""Random access to the subjects of one split, their counterfactuals and their true graph."""

import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from propcache import cached_property

from scar_datasets.errors import RecipeError, StoreError
from scar_datasets.inputs.checks import number, one_of, whole
from scar_datasets.render.warp import displacement
from scar_datasets.sample import LazySample, Sample, Samples
from scar_datasets.simulate.graph import full_node_link
from scar_datasets.simulate.population import Population
from scar_datasets.simulate.recipe import MAX_SIZE, Do, Recipe, locate
from scar_datasets.simulate.screening import screen
from scar_datasets.simulate.simulation import Simulation

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from scar_datasets.store.reader import StoredDataset

Source = str | Path | Recipe
RESOLUTION_RANGE = (0.4, 16)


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

    Raises:
        ScarError: An argument is wrong, or some subject of the recipe is likely to fail.

    >>> cohort = Cohort("scar/chain", size=3, resolution=4)
    >>> cohort[0]["image"].shape, cohort.counterfactual(0, do={"A": 90})["variables"]["A"]
    ((1, 40, 56, 40), 90.0)
    """

    def __init__(
        self,
        source: "Source | StoredDataset",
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
        self._resolution = number("resolution", resolution, *RESOLUTION_RANGE)

        self._samples: Samples
        if (
            not isinstance(origin, Recipe)
            and not do
            and (self.seed, self._resolution) == usual
            and spread in (None, origin.manifest.spread)
            and self._size <= origin.splits[self.split]
        ):
            self._samples = origin.split(self.split)
        else:
            self.screen()
            self._samples = self.simulation
        self.schema = self._samples.schema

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
        return self._under(do).sample(self._subject(index))

    def pair(self, index: int, do: Do) -> dict[str, Any]:
        """A subject and its counterfactual, with the truth about what changed between them.

        Returns:
            factual, counterfactual: The two samples.
            difference: float32 `[C, X, Y, Z]`, the counterfactual image minus the factual one.
            changed: bool `[1, X, Y, Z]`, the voxels at which any channel or label differs.
            displacement: float32 `[3, X, Y, Z]` in mm. The tissue at `x` in the counterfactual's
                brain lay at `x + displacement[x]` in the factual one.
        """
        before, after = (self.simulation.do(arm).sample(self._subject(index)) for arm in (None, do))
        changed = [(before[key] != after[key]).any(axis=0) for key in self.schema.voxel_shapes]
        warps = before.shape.final, after.shape.final
        return {
            "factual": dict(before),
            "counterfactual": dict(after),
            "difference": after["image"] - before["image"],
            "changed": np.array(changed).max(axis=0, keepdims=True),
            "displacement": displacement(*warps, self.schema.grid, after["labels"][0] > 0),
        }

    def table(
        self,
        *,
        do: Do | None = None,
        ids: Sequence[int] | None = None,
        columns: Sequence[str] | None = None,
        workers: int | None = 1,
        progress: bool = False,
    ) -> "pd.DataFrame":
        """One row a subject: its id, its variables, and each region's ml. No image is rendered.

        Args:
            ids: Only these subjects.
            columns: Only these, after `id`. No more is counted than they need, so variables that
                depend on no volume are thousands of times as quick.
            workers: A number of processes, or None for one on each core.
        """
        from scar_datasets.simulate.tables import tabulate

        subjects = range(len(self)) if ids is None else [*map(self._subject, ids)]
        return tabulate([self._under(do)], subjects, columns, workers, progress)[0]

    def effects(
        self, do: Do, control: Do | None = None, *, workers: int | None = 1, progress: bool = False
    ) -> "pd.DataFrame":
        """Each subject's true effect of `do` on every column of `table`, indexed by id.

        The effect is measured against `control`, another intervention, or else against the facts.
        """
        from scar_datasets.simulate.tables import tabulate

        arms = [self._under(do), self._under(control)]
        tables = tabulate(arms, range(len(self)), None, workers, progress)
        treated, untreated = (table.set_index("id") for table in tables)
        columns = untreated.columns.intersection(treated.columns, sort=False)
        return treated[columns] - untreated[columns]

    def average_effect(self, do: Do, control: Do | None = None) -> "pd.Series":
        """The mean of `effects` over the cohort."""
        return self.effects(do, control).mean()

    def screen(self, do: Do | None = None) -> None:
        """Raise now if some subject is likely to fail under `do`."""
        screen(self.simulation.do(do), len(self))

    def endless(self) -> "Cohort":
        """The same population, with as many subjects as there are ids."""
        options: dict[str, Any] = {"seed": self.seed, "spread": self._spread, "do": self._do}
        return Cohort(
            self._origin, self.split, size=MAX_SIZE, resolution=self._resolution, **options
        )

    @cached_property
    def simulation(self) -> Simulation:
        """What renders its subjects. A stored dataset needs it only for those that it lacks."""
        recipe = self._origin if isinstance(self._origin, Recipe) else self._origin.recipe
        population = Population(
            recipe.with_spread(self._spread).do(self._do), self.seed, self.split
        )
        return Simulation(population, self._resolution, is_rounded=self.is_stored)

    @property
    def is_stored(self) -> bool:
        """Whether the source is a generated dataset."""
        return not isinstance(self._origin, Recipe)

    @property
    def recipe(self) -> Recipe:
        return self.simulation.population.recipe

    @property
    def dag(self) -> str:
        """The true graph as JSON, as every sample carries it."""
        return self.schema.dag

    @property
    def graph(self) -> "nx.DiGraph":
        """The declared graph. `graph.graph` holds `do`, `latent` and `spillover`."""
        import networkx as nx

        return nx.node_link_graph(json.loads(self.dag), edges="edges")

    @property
    def full_graph(self) -> "nx.DiGraph":
        """Every real dependence: declared edges, spillover, latent causes as nodes, and `image`.

        Each node and edge has a `kind`. A column that is no descendant of an intervention's
        variables does not move.
        """
        import networkx as nx

        dag = json.loads(self.dag)
        if "full_graph" not in dag:  # Format 1 stored none, and left small spillover out.
            with suppress(StoreError):
                dag = json.loads(self.simulation.schema.dag)
        full = dag.get("full_graph") or full_node_link(dag, self.schema.regions)
        return nx.node_link_graph(full, edges="edges")

    def _subject(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no subject {index} in a cohort of {len(self)}.")
        return operator.index(index) % len(self)

    def _under(self, do: Do | None) -> Samples:
        """The same subjects under a further intervention, which is not screened."""
        return self.simulation.do(do) if do else self._samples


def open_source(source: "Source | StoredDataset") -> "Recipe | StoredDataset":
    """Tell a stored dataset from a recipe."""
    if not isinstance(source, str | Path):
        return source if hasattr(source, "splits") else Recipe.load(cast("Recipe", source))
    if (isinstance(source, str) and source.startswith("hf://")) or locate(source).is_dir():
        from scar_datasets.store.reader import StoredDataset

        return StoredDataset(source)
    return Recipe.load(source)


def _choose_split(split: str | None, known: Mapping[str, int]) -> str:
    if split is None:
        return "train" if "train" in known else next(iter(known))
    return one_of("split", str(split), known, RecipeError)
