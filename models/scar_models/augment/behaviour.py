"""What a generator's interventions do to the other variables."""

from collections.abc import Iterable, Iterator
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

from scar_datasets import ScarError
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
    graph, device = _graph(table), model.grain.device
    old = model.coding.standard(torch.tensor(table.values, device=device))
    true = model.coding.standard(torch.tensor(true_values, device=device))
    do, n = torch.full_like(old, torch.nan), table.index(name)
    do[:, n] = true[:, n]
    with torch.no_grad():
        new = model.conditioning.counterfactual(old, do)
    differences = {"moved": new - old, "true_move": true - old, "error": new - true}
    return {
        f"{kind}_{measure}": _mean_gap(difference.cpu().numpy(), table, names)
        for kind, names in (("parents", graph.pred[name]), ("children", graph.succ[name]))
        for measure, difference in differences.items()
    }


def without_truth(
    model: Generator, reader: Predictor, train: ImageTable, test: ImageTable
) -> pd.DataFrame:
    """The paper's evaluation for data that has no true pairs, with a separately trained `reader`.

    Each variable is set to another test row's value. Errors are in standard deviations, or shares
    of a category read wrongly: of the variable itself; of its parents, against their reading
    before; and of the variable as inferred from its children's readings. `unedited` rows are the
    same measures of the input image. The people whom `model` was trained on are left out of `test`,
    and the table's `attrs["left_out"]` counts their rows.

    Raises:
        ScarError: The model was trained on all of them.
    """
    offered, test = len(test), test.unseen(model.trained_on)
    if not len(test):
        raise ScarError("The model was trained on every patient of this test split.")
    graph, coding = _graph(train), reader.coding
    before, learnt = _readings(reader, test), _readings(reader, train)

    def error(read: np.ndarray, truth: np.ndarray, name: str) -> float:
        if test.columns[test.index(name)].categories:
            return float((read.round() != truth.round()).mean())
        return float(np.abs(read - truth).mean())

    def rows(n: int, name: str) -> Iterator[dict[str, Any]]:
        known = ~np.isnan(train.values[:, n])
        pool, mean, spread = train.values[known, n], float(coding.mean[n]), float(coding.spread[n])
        wanted = np.random.default_rng(0).choice(pool, len(test))
        goal, children = (wanted - mean) / spread, [*map(test.index, graph.succ[name])]
        proxy = HistGradientBoostingRegressor(max_iter=40, random_state=0)
        if children:
            proxy.fit(learnt[known][:, children], (pool - mean) / spread)
        edited = test.with_rows(_edit(model, test, name, torch.tensor(wanted)), len(test))
        for images, after in (("counterfactual", _readings(reader, edited)), ("unedited", before)):
            parents = {parent: test.index(parent) for parent in graph.pred[name]}
            moved = [error(after[:, p], before[:, p], parent) for parent, p in parents.items()]
            inferred = error(proxy.predict(after[:, children]), goal, name) if children else np.nan
            yield {
                "do": name,
                "images": images,
                "own_error": error(after[:, n], goal, name),
                "parents_moved": np.mean(moved or np.nan),
                "child_to_parent_error": inferred,
            }

    table = pd.DataFrame(row for n, c in enumerate(test.columns) for row in rows(n, c.name))
    table.attrs["left_out"] = offered - len(test)
    return table


def _edit(
    model: Generator, table: ImageTable, name: str, wanted: torch.Tensor
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    for (images, values), new in zip(table.chunks(), wanted.split(table.chunk_size), strict=True):
        yield model.counterfactual(images, values, {name: new})


def _readings(reader: Predictor, table: ImageTable) -> np.ndarray:
    """Standardised readings; for two categories, the chance of the second."""
    readings = reader.read_table(table)
    best = reader.best(readings)
    for n, column in enumerate(table.columns):
        if len(column.categories) == 2:
            best[:, n] = readings[n].softmax(1)[:, 1]
    return best.numpy()


def _mean_gap(differences: np.ndarray, table: ImageTable, names: Iterable[str]) -> float:
    tops = {n: 1 if table.columns[n].categories else np.inf for n in map(table.index, names)}
    gaps = [np.minimum(np.abs(differences[:, n]), top).mean() for n, top in tops.items()]
    return float(np.mean(gaps or np.nan))


def _graph(table: ImageTable) -> nx.DiGraph:
    graph = nx.DiGraph(table.edges)
    graph.add_nodes_from(column.name for column in table.columns)
    return graph
