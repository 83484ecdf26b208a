"""The sample: the same keys from every source."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from scar_datasets.population import Plan, Population
from scar_datasets.render.grid import Grid, Window

Sample = dict[str, Any]
VOXEL_KEYS = ("image", "labels")
KEYS = ("id", *VOXEL_KEYS, "affine", "variables", "volumes", "baseline", "dag")
WHOLE: Window = (slice(None),) * 3


class LazySample(Mapping[str, Any]):
    """A sample that does no work until a value is read. `dict(sample)` reads them all."""

    def __init__(self, population: Population, subject: int, grid: Grid) -> None:
        self.population, self.id, self.grid = population, subject, grid

    def __iter__(self) -> Iterator[str]:
        return iter(KEYS)

    def __len__(self) -> int:
        return len(KEYS)

    def __contains__(self, key: object) -> bool:
        return key in KEYS

    def __getitem__(self, key: str) -> Any:
        match key:
            case "id":
                return self.id
            case "affine":
                return self.grid.affine
            case "dag":
                return self.population.dag
        return self._whole[key] if key in VOXEL_KEYS else self.numbers[key]

    @property
    @abstractmethod
    def numbers(self) -> dict[str, dict[str, float]]:
        """`variables`, `volumes` and `baseline`."""

    @abstractmethod
    def voxels(self, window: Window) -> dict[str, np.ndarray]:
        """The voxel arrays, `[C, X, Y, Z]`, of a part of the grid."""

    @cached_property
    def _whole(self) -> dict[str, np.ndarray]:
        return self.voxels(WHOLE)


class RenderedSample(LazySample):
    """A sample that is generated on the fly."""

    @cached_property
    def plan(self) -> Plan:
        return self.population.plan(self.id)

    @cached_property
    def numbers(self) -> dict[str, dict[str, float]]:
        variables = {name: self.plan.variables[name] for name in self.population.recipe.reported}
        return {"variables": variables, "volumes": self.plan.volumes, "baseline": self.plan.baseline}

    def voxels(self, window: Window) -> dict[str, np.ndarray]:
        return self.population.render(self.plan, self.grid[window])
