"""The variables and volumes of many subjects, as tables."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from scar_datasets.anatomy.regions import Regions
from scar_datasets.inputs.checks import one_of
from scar_datasets.sample import Samples, Schema
from scar_datasets.simulate.parallel import map_in_order
from scar_datasets.simulate.simulation import Simulation

MIN_PARALLEL = 200
"""Fewer subjects than this take less time than starting workers does."""
BLOCK = 2**14
"""So many subjects' equations are solved at once, where they need no anatomy."""


def tabulate(
    arms: Sequence[Samples],
    subjects: Sequence[int],
    columns: Sequence[str] | None,
    workers: int | None,
    progress: bool,
) -> list[pd.DataFrame]:
    """A table for each arm. A subject's arms are made together, and share its anatomy."""
    names = [_columns(arm.schema, columns) for arm in arms]
    first = arms[0]
    if len(arms) == 1 and isinstance(first, Simulation) and _need_no_anatomy(first, names[0]):
        tables = [_solve_in_blocks(first, subjects, names[0])]
    else:
        is_slow = len(subjects) >= MIN_PARALLEL and any(isinstance(a, Simulation) for a in arms)
        job, title = partial(_rows, arms, names), "Solving" if progress else None
        rows = list(map_in_order(job, subjects, workers if is_slow else 1, title))
        tables = [
            pd.DataFrame([row[arm] for row in rows], columns=own, dtype=float)
            for arm, own in enumerate(names)
        ]
    ids = pd.DataFrame({"id": np.array(subjects, np.int64)})
    return [pd.concat([ids, table], axis=1) for table in tables]


def _columns(schema: Schema, wanted: Sequence[str] | None) -> list[str]:
    """The columns after `id`, as the schema spells them."""
    if wanted is None:
        return schema.columns[1:]
    regions = Regions.from_ids(schema.regions)
    typed = [wanted] if isinstance(wanted, str) else wanted
    found = (one_of("column", regions.find(name) or name, schema.columns) for name in typed)
    return [name for name in dict.fromkeys(found) if name != "id"]


def _need_no_anatomy(simulation: Simulation, names: list[str]) -> bool:
    population = simulation.population
    return set(names) <= population.recipe.model.keys() and not population.needs_anatomy(names)


def _solve_in_blocks(
    simulation: Simulation, subjects: Sequence[int], names: list[str]
) -> pd.DataFrame:
    table = np.empty((len(subjects), len(names)))
    for start in range(0, len(subjects) if names else 0, BLOCK):
        solved = simulation.population.columns(subjects[start : start + BLOCK], names)
        table[start : start + BLOCK] = np.transpose([solved[name] for name in names])
    return pd.DataFrame(table, columns=names)


def _rows(arms: Sequence[Samples], names: list[list[str]], subject: int) -> list[np.ndarray]:
    rows = []
    for arm, own in zip(arms, names, strict=True):
        sample = arm.sample(subject)
        values = sample["variables"]
        if not values.keys() >= set(own):
            values = sample["volumes"] | values
        rows.append(np.array([values[name] for name in own]))
    return rows
