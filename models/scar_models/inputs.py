"""Read what users bring to a benchmark: measured volumes, and graphs."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from scar_datasets.anatomy.regions import Regions, snake_case
from scar_datasets.cohort import Cohort
from scar_datasets.errors import ScarError, suggest
from scar_datasets.inputs.tables import read_table, subject_ids

_CAUSE, _EFFECT = {"source", "cause", "from", "parent"}, {"target", "effect", "to", "child"}
_SUBJECT = {"id", "subject", "participant_id", "file", "filename"}
_UNIT = re.compile(r"(?i)[\s_(\[]+(mm\^?[3³]|ml)[)\]]?$")


def read_volumes(
    path: Path, cohort: Cohort, *, workers: int | None = 1, progress: bool = False
) -> pd.DataFrame:
    """A cohort's table, with volumes that were measured from its images.

    The first column names the subject. Others that name a region are read, in mm³ or in ml.
    """
    table, regions = read_table(path), Regions(cohort.schema.regions)
    found = [regions.find(_UNIT.sub("", name)) for name in table.header]
    present = [region for region in regions if region in found]
    if not present or len(present) < sum(map(bool, found)):
        raise ScarError(
            f"{path} needs columns named after regions, such as 'left hippocampus', each once."
        )
    ids = next((c for c, name in enumerate(table.header) if snake_case(name) in _SUBJECT), 0)
    subjects = subject_ids(table, ids, len(cohort))
    volumes = pd.DataFrame({r: table.numbers(found.index(r)) for r in present}, subjects)
    true = cohort.table(ids=sorted(subjects), workers=workers, progress=progress).set_index("id")
    ratio = np.median(volumes.sum(axis=1) / true[present].sum(axis=1))
    if not (0.3 < ratio < 3 or 300 < ratio < 3000):
        raise ScarError(
            f"The volumes in {path} are {ratio:.3g} times the true ml; they should be in mm³ or ml."
        )
    return true.drop(columns=[*regions]).join(volumes / (1000 if ratio > 3 else 1)).reset_index()


def read_graph(path: Path, names: Sequence[str], regions: Regions | None = None) -> pd.DataFrame:
    """`[cause, effect]` weights, from a named matrix or a list of `source` and `target`."""
    table, match = read_table(path), name_matcher(names, regions)
    graph = pd.DataFrame(0.0, list(names), list(names))
    header = [snake_case(name) for name in table.header]
    ends = [[c for c, name in enumerate(header) if name in words] for words in (_CAUSE, _EFFECT)]
    if all(ends):
        weighted = "weight" in header
        weights = table.numbers(header.index("weight")) if weighted else [1] * len(table.rows)
        causes, effects = (table.convert(columns[0], match) for columns in ends)
        for cause, effect, weight in zip(causes, effects, weights, strict=True):
            graph.loc[cause, effect] = weight
        return graph
    labelled = len(table.rows) != len(header) or not table.header[0]
    try:
        effects = [match(name) for name in table.header[labelled:]]
    except ScarError as error:
        raise ScarError(
            f"{path}: {error} Its header should be `source,target`, or else name the effects."
        ) from None
    causes = table.convert(0, match) if labelled else effects
    if len(set(causes)) < len(causes) or len(set(effects)) < len(effects):
        raise ScarError(f"{path} names a variable twice.")
    for column, effect in enumerate(effects, labelled):
        graph.loc[causes, effect] = np.nan_to_num(table.numbers(column, missing=True))
    return graph


def read_edge_list(
    path: Path, names: Sequence[str], regions: Regions | None = None
) -> list[tuple[str, str]]:
    """The `(cause, effect)` pairs to which `read_graph` gives a weight."""
    weights = read_graph(path, names, regions).stack()
    return list(weights[weights != 0].index)


def name_matcher(names: Sequence[str], regions: Regions | None = None) -> Callable[[str], str]:
    """A function from a name as it was typed to the one in `names`."""
    loose = {snake_case(name): name for name in names}

    def match(typed: str) -> str:
        name = typed if typed in names else loose.get(snake_case(typed))
        if name is None and regions and not typed.isdigit():
            name = regions.find(typed)
        if name not in names:
            raise ScarError(f"There is no variable {typed!r:.60}.{suggest(typed, names)}")
        return str(name)

    return match
