"""Random access to the subjects of one split, their counterfactuals and their true graph."""

import json
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scar_datasets.causal.recipe import MAX_SIZE, Recipe
from scar_datasets.checks import number, whole
from scar_datasets.errors import RecipeError, suggest
from scar_datasets.population import Population
from scar_datasets.render.grid import Grid
from scar_datasets.sample import LazySample, RenderedSample, Sample
from scar_datasets.screening import screen

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

Source = str | Path | Recipe
Do = Mapping[Any, Any]
RESOLUTION_RANGE = (0.4, 16)


class Cohort:
    """The subjects of one split of a recipe.

    A subject is a pure function of the recipe, `seed`, `split`, its id and `do`.

    Args:
        source: `scar/NAME`, the path of a YAML recipe, or a `Recipe`.
        split: By default `train`, or the recipe's first split if it has none of that name.
        size: The number of subjects, in place of the recipe's.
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
        recipe = Recipe.load(source).with_spread(spread).do(do)
        split = choose_split(split, recipe.splits)
        self._size = recipe.splits[split] if size is None else whole("size", size, 1, MAX_SIZE)
        self.population = Population(recipe, whole("seed", seed or 0, 0, 2**64), split)
        resolution = number("resolution", 1 if resolution is None else resolution, *RESOLUTION_RANGE)
        self.grid = Grid.covering(recipe.atlas.field_of_view, resolution)
        screen(self.population, self._size)

    def __repr__(self) -> str:
        return f"Cohort({self.recipe.name!r}, split={self.split!r}, size={len(self)})"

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
        """A sample that computes each value when it is first read, and can render a part of itself."""
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no subject {index} in a cohort of {len(self)}.")
        population = replace(self.population, recipe=self.recipe.do(do)) if do else self.population
        return RenderedSample(population, index % len(self), self.grid)

    def table(self, *, progress: bool = False) -> "pd.DataFrame":
        """One row a subject: its id, its variables, and each region's ml. No image is rendered."""
        import pandas as pd
        from tqdm import trange

        samples = map(self.lazy, trange(len(self), unit="subject", disable=not progress))
        return pd.DataFrame({"id": s["id"], **s["variables"], **s["volumes"]} for s in samples)

    @property
    def recipe(self) -> Recipe:
        return self.population.recipe

    @property
    def split(self) -> str:
        return self.population.split

    @property
    def dag(self) -> str:
        """The true graph as JSON, as every sample carries it."""
        return self.population.dag

    @property
    def graph(self) -> "nx.DiGraph":
        """The declared graph. `graph.graph` holds `do`, `latent` and `spillover`."""
        import networkx as nx

        return nx.node_link_graph(json.loads(self.dag), edges="edges")


def choose_split(split: str | None, known: Mapping[str, int]) -> str:
    """Check a split's name; by default choose `train`, or else the first."""
    if split is None:
        return "train" if "train" in known else next(iter(known))
    name = str(split).lower()
    if name not in known:
        raise RecipeError(f"There is no split {split!r}, only {', '.join(known)}.{suggest(name, known)}")
    return name
