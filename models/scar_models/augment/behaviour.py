"""What a generator's interventions do to the other variables."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

from scar_loaders.image_table import ImageTable
from scar_models.augment.generator import Generator
from scar_models.augment.predictor import Predictor


def against_truth(
    model: Generator, table: ImageTable, true_values: np.ndarray, name: str
) -> dict[str, float]:
    """Set `name` as in the true counterfactuals, and compare what the conditioning infers.

    For the parents and the children of `name` in the table's graph, in standard deviations: how far
    they moved, how far they should have, and the error. A categorical variable counts 1 when it
    differs.
    """
    coding, graph = model.coding, _graph(table)
    old, true = (
        coding.standard(torch.tensor(values, device=coding.mean.device))
        for values in (table.values, true_values)
    )
    do = torch.where(
        torch.arange(old.shape[1], device=old.device) == table.index(name), true, torch.nan
    )
    with torch.no_grad():
        new = model.conditioning.counterfactual(old, do)
    result: dict[str, Any] = {}
    for kind, names in (("parents", graph.pred[name]), ("children", graph.succ[name])):
        for measure, (a, b) in {
            "moved": (new, old),
            "true_move": (true, old),
            "error": (new, true),
        }.items():
            result[f"{kind}_{measure}"] = (
                np.mean([_gap(a, b, table, other) for other in names]) if names else np.nan
            )
    return result


def without_truth(
    model: Generator, reader: Predictor, train: ImageTable, test: ImageTable
) -> pd.DataFrame:
    """The paper's evaluation for data that has no true pairs, with a separately trained `reader`.

    Each variable is set to another test row's value. Errors are in standard deviations, or shares
    of a category read wrongly: of the variable itself; of its parents, against their reading
    before; and of the variable as inferred from its children's readings. `unedited` rows are the
    same measures of the input image.
    """
    graph, coding = _graph(train), reader.coding
    before, learnt = _soft(reader, test), _soft(reader, train)
    rows = []
    for n, column in enumerate(test.columns):
        pool = train.values[~np.isnan(train.values[:, n]), n]
        wanted = torch.tensor(np.random.default_rng(0).choice(pool, len(test)))
        edited = test.with_rows(_edit(model, test, column.name, wanted), len(test))
        children = [test.index(child) for child in graph.succ[column.name]]
        goal = ((wanted - coding.mean[n].cpu()) / coding.spread[n].cpu()).numpy()
        known = ~np.isnan(train.values[:, n])
        labels = (pool - float(coding.mean[n])) / float(coding.spread[n])
        proxy = (
            HistGradientBoostingRegressor(max_iter=40, random_state=0).fit(
                learnt[known][:, children], labels
            )
            if children
            else None
        )

        def error(read: np.ndarray, truth: np.ndarray, index: int) -> float:
            return float(
                (read.round() != truth.round()).mean()
                if test.columns[index].categories
                else np.abs(read - truth).mean()
            )

        for images, after in (("counterfactual", _soft(reader, edited)), ("unedited", before)):
            parents = [
                error(after[:, p], before[:, p], p)
                for p in map(test.index, graph.pred[column.name])
            ]
            rows.append(
                {
                    "do": column.name,
                    "images": images,
                    "own_error": error(after[:, n], goal, n),
                    "parents_moved": np.mean(parents) if parents else np.nan,
                    "child_to_parent_error": (
                        error(proxy.predict(after[:, children]), goal, n) if proxy else np.nan
                    ),
                }
            )
    return pd.DataFrame(rows)


def _edit(
    model: Generator, table: ImageTable, name: str, wanted: torch.Tensor
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    for (images, values), new in zip(table.chunks(), wanted.split(table.chunk_size), strict=True):
        yield model.counterfactual(images, values, {name: new})


def _soft(reader: Predictor, table: ImageTable) -> np.ndarray:
    """Standardised readings; for two categories, the chance of the second."""
    readings = reader.read_table(table)
    best = reader.best(readings)
    for n, column in enumerate(table.columns):
        if len(column.categories) == 2:
            best[:, n] = readings[n].softmax(1)[:, 1]
    return best.numpy()


def _gap(a: torch.Tensor, b: torch.Tensor, table: ImageTable, name: str) -> float:
    difference = (a - b)[:, table.index(name)].abs()
    return float(
        difference.clamp(max=1).mean()
        if table.columns[table.index(name)].categories
        else difference.mean()
    )


def _graph(table: ImageTable) -> nx.DiGraph:
    graph = nx.DiGraph(table.edges)
    graph.add_nodes_from(column.name for column in table.columns)
    return graph
