"""Open simulated or real images with their variables and graph, from one kind of argument."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np

from scar_datasets.cohort import Cohort
from scar_datasets.errors import ScarError
from scar_loaders.image_csv import read_image_csv
from scar_loaders.image_table import Column, ImageTable
from scar_loaders.views import DEMENTIA_SLICES, Slices
from scar_models.inputs import name_matcher, read_edge_list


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
        progress: bool = False,
    ) -> ImageTable:
        """One split. `do` and `pairs` are for simulated data, as in `dataloader`."""
        if self.is_simulated:
            cohort = Cohort(self.name, split, size=size, resolution=self.resolution, do=do)
            view = Slices(through=self.slices) if self.slices else None
            table = ImageTable.from_cohort(
                cohort, view, self.variables, columns=columns, pairs=pairs, progress=progress
            )
        else:
            options = {
                "variables": self.variables,
                "columns": columns,
                "patient": self.patient,
                "shape": self.side,
            }
            table = read_image_csv(self.name, split, progress=progress, **options)  # type: ignore[arg-type]
            table = table.take(np.arange(len(table))[:size])
        return (
            replace(table, edges=read_edges(Path(self.graph), [c.name for c in table.columns]))
            if self.graph
            else table
        )


def read_edges(path: Path, names: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Read lines like `age -> disease -> lung, heart`, or a CSV graph."""
    if not path.is_file() or path.stat().st_size > 2**20:
        raise ScarError(f"{path} should be a graph file of at most 1 MB.")
    text = path.read_text("utf-8-sig", errors="replace").replace("→", "->")
    if "->" not in text:
        return tuple(read_edge_list(path, names))
    match, edges = name_matcher(names), []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            steps = [
                [match(name.strip()) for name in step.split(",")]
                for step in re.split("-+>", line.partition("#")[0].strip(" ;\t"))
                if step
            ]
        except ScarError as error:
            raise ScarError(f"Line {number} of {path}: {error}") from None
        edges += [edge for causes, effects in pairwise(steps) for edge in product(causes, effects)]
    return tuple(dict.fromkeys(edges))
