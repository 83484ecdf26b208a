"""The sample: the same keys from every source."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scar_datasets.render.float16 import widen
from scar_datasets.render.grid import Grid, Window
from scar_datasets.render.scene import region_planes
from scar_datasets.simulate.population import Plan, Population

Sample = dict[str, Any]
NUMBER_KEYS = ("variables", "volumes", "baseline")
WHOLE: Window = (slice(None),) * 3


@dataclass(frozen=True)
class Schema:
    """What all samples of a dataset have in common. It is plain JSON, and is stored with them."""

    name: str
    description: str
    variables: list[str]
    regions: dict[str, int]
    """Name to label id."""
    planes: dict[str, list[float]]
    """For each region, the x, y and z in mm of the planes that cut most of it in the mean brain."""
    channels: list[str]
    has_tumor: bool
    field_of_view: list[int]
    resolution: float
    dag: str

    @classmethod
    def of(cls, population: Population, resolution: float) -> "Schema":
        recipe = population.recipe
        return cls(
            name=recipe.name,
            description=recipe.description,
            variables=recipe.reported,
            regions=dict(recipe.atlas.regions),
            planes=region_planes(recipe.atlas),
            channels=list(recipe.contrasts or ["t1"]),
            has_tumor=recipe.has_tumor,
            field_of_view=list(recipe.field_of_view or recipe.atlas.field_of_view.tolist()),
            resolution=resolution,
            dag=population.dag,
        )

    @cached_property
    def columns(self) -> list[str]:
        """Those of a table: `id`, the variables, and then the other regions."""
        return list(dict.fromkeys(["id", *self.variables, *self.regions]))

    def row(self, sample: Mapping[str, Any]) -> list[Any]:
        """A sample's values under `columns`."""
        values = {"id": sample["id"]} | sample["variables"] | sample["volumes"]
        return [values[name] for name in self.columns]

    @property
    def grid(self) -> Grid:
        return Grid.covering(self.field_of_view, self.resolution)

    @property
    def voxel_shapes(self) -> dict[str, tuple[int, ...]]:
        """The `[C, X, Y, Z]` of each key that holds voxels."""
        channels = {"image": len(self.channels), "labels": 1, "tumor": int(self.has_tumor)}
        return {key: (count, *self.grid.shape) for key, count in channels.items() if count}

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return ("id", *self.voxel_shapes, "affine", *NUMBER_KEYS, "dag")


class LazySample(Mapping[str, Any]):
    """A sample that does no work until a value is read. `dict(sample)` reads them all."""

    def __init__(self, schema: Schema, subject: int) -> None:
        self.schema, self.id = schema, subject

    def __iter__(self) -> Iterator[str]:
        return iter(self.schema.keys)

    def __len__(self) -> int:
        return len(self.schema.keys)

    def __contains__(self, key: object) -> bool:
        return key in self.schema.keys

    def __getitem__(self, key: str) -> Any:
        match key:
            case "id":
                return self.id
            case "affine":
                return self.schema.grid.affine
            case "dag":
                return self.schema.dag
        if key not in self:
            raise KeyError(key)
        return self.numbers[key] if key in NUMBER_KEYS else self._whole[key]

    def crop(self, window: Window) -> Sample:
        """The sample of an unbroken part of the grid, with that part's affine."""
        corner = [indices.start for indices in self.schema.grid[window].indices]
        affine = self["affine"].copy()
        affine[:3, 3] += affine[:3, :3] @ corner
        part = self.voxels(window) | {"affine": affine}
        return {key: part[key] if key in part else self[key] for key in self}

    @property
    @abstractmethod
    def numbers(self) -> dict[str, dict[str, float]]:
        """`variables`, `volumes` and `baseline`."""

    @abstractmethod
    def voxels(self, window: Window) -> dict[str, np.ndarray]:
        """The `[C, X, Y, Z]` arrays of an unbroken part of the grid."""

    def overview(self, step: int) -> dict[str, np.ndarray]:
        """Every `step`th voxel of each array, cheaply. A rendered image lacks `scan.blur`."""
        return {key: array[:, ::step, ::step, ::step] for key, array in self._whole.items()}

    @cached_property
    def _whole(self) -> dict[str, np.ndarray]:
        return self.voxels(WHOLE)


class RenderedSample(LazySample):
    """A sample that is generated on the fly.

    Beside stored samples it is `rounded` to float16 as they are, so that pairs still match.
    """

    def __init__(self, schema: Schema, subject: int, population: Population, rounded: bool) -> None:
        super().__init__(schema, subject)
        self._population, self._rounded = population, rounded
        self._overviews: dict[int, dict[str, np.ndarray]] = {}

    @cached_property
    def plan(self) -> Plan:
        return self._population.plan(self.id)

    @cached_property
    def numbers(self) -> dict[str, dict[str, float]]:
        variables = {name: self.plan.variables[name] for name in self.schema.variables}
        return {
            "variables": variables,
            "volumes": self.plan.volumes,
            "baseline": self.plan.baseline,
        }

    def voxels(self, window: Window) -> dict[str, np.ndarray]:
        voxels = self.plan.scene.render(self.schema.grid[window])
        if self._rounded:
            voxels["image"] = widen(voxels["image"].astype(np.float16))
        return voxels

    def overview(self, step: int) -> dict[str, np.ndarray]:
        if step not in self._overviews:
            grid = self.schema.grid.thinned(step)
            self._overviews[step] = self.plan.scene.render(grid, blur=False)
        return self._overviews[step]
