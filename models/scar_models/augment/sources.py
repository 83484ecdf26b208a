"""Open simulated or real images with their variables and graph, from one kind of argument."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib

from scar_datasets import Cohort
from scar_datasets.anatomy import REGIONS
from scar_datasets.inputs import read_graph
from scar_datasets.simulate import MIN_PARALLEL
from scar_loaders.image_csv import read_image_csv
from scar_loaders.image_table import Column, ImageTable
from scar_loaders.loader import process_group
from scar_loaders.views import DEMENTIA_SLICES, Slices


@dataclass(frozen=True)
class Source:
    """A recipe, a stored dataset or a CSV, and how its images are viewed."""

    name: str
    resolution: float = 2
    slices: Sequence[str | float] = tuple(DEMENTIA_SLICES.through)
    """Axial planes of simulated data; with none, whole volumes."""
    side: int | Sequence[int] = 96
    """What a CSV's images are resized to."""
    patient: str | None = None
    variables: Sequence[str] | None = None
    graph: str | None = None
    """A file whose graph is used in place of the dataset's own, right or wrong."""

    @property
    def is_simulated(self) -> bool:
        return not self.name.lower().endswith((".csv", ".tsv", ".txt"))

    @property
    def view(self) -> dict[str, Any]:
        """What a checkpoint must know to be given images like those that it was trained on."""
        return {"resolution": self.resolution, "slices": list(self.slices)}

    def read(
        self,
        split: str,
        size: int | None = None,
        *,
        columns: Sequence[Column] | None = None,
        do: Any = None,
        pairs: Any = None,
        parallel: bool = False,
        progress: bool = False,
    ) -> ImageTable:
        """One split. `do` and `pairs` are as in `dataloader`; `parallel` uses every core."""
        options: dict[str, Any] = {
            "variables": self.variables,
            "columns": columns,
            "progress": progress,
        }
        if self.is_simulated:
            cohort = Cohort(self.name, split, size=size, resolution=self.resolution, do=do)
            view = Slices(through=self.slices) if self.slices else None
            cores = joblib.cpu_count() // process_group()[1]
            workers = cores if parallel and cores > 1 and len(cohort) >= MIN_PARALLEL else 0
            table = ImageTable.from_cohort(cohort, view, pairs=pairs, workers=workers, **options)
        else:
            table = read_image_csv(
                self.name, split, patient=self.patient, shape=self.side, **options
            )
            table = table.take(slice(size))
        if self.graph:
            names = [column.name for column in table.columns]
            edges = read_graph(Path(self.graph), names, REGIONS.find).directed_edges()
            table = replace(table, edges=tuple(edges))
        return table
