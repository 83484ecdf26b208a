"""The paper's Fig. 4, adjacency matrices, and Fig. 5, the found effects on the brain."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from scar_datasets import Cohort, ScarError
from scar_datasets.plots import add_legend, save, show, show_classes
from scar_models.discovery.truth import Truth

_KINDS, _COLOURS = ("missed", "false", "true"), ("#e6c200", "#d55e00", "#0072b2")
"""The edges for which `true + 2 * found` is 1, 2 and 3."""


def draw_matrices(truth: Truth, graphs: Mapping[str, np.ndarray], path: Path) -> None:
    """Rows are causes and columns are effects. Rows that are empty in every graph are left out."""
    true, names = truth.mask(truth.edges), np.array(truth.columns)
    graphs = {"truth": true, **graphs}
    rows = np.any([graph.any(axis=1) for graph in graphs.values()], axis=0)
    rows[0] = True
    size = 3.5 + 0.25 * len(names), 2.6 + len(graphs) * (0.35 + 0.22 * rows.sum())
    figure, colours = Figure(size, layout="constrained"), ListedColormap(["white", *_COLOURS])
    panels = figure.subplots(len(graphs), sharex=True, squeeze=False)[:, 0]
    for axes, (method, found) in zip(panels, graphs.items(), strict=True):
        axes.pcolormesh((true + 2 * found)[rows], cmap=colours, vmin=0, vmax=3, ec="0.85", lw=0.3)
        axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90, size=8)
        axes.set_yticks(np.arange(rows.sum()) + 0.5, names[rows], size=8)
        axes.invert_yaxis()
        axes.set_title(method, loc="left", size=9, parse_math=False)
    add_legend(figure, _KINDS, _COLOURS)
    save(figure, path)


def draw_brains(truth: Truth, graphs: Mapping[str, np.ndarray], cohort: Cohort, path: Path) -> None:
    """Colour the regions that a method found a cause of, if the first subject has voxels."""
    try:
        sample = cohort[0]
    except ScarError:
        return
    true, ids, groups = truth.mask(truth.edges), cohort.schema.regions, cohort.schema.structures
    graphs = {"truth": true, **graphs}
    figure = Figure((2 * len(graphs), 7.2), layout="constrained")
    columns = figure.subplots(3, len(graphs), squeeze=False).T
    for column, (method, found) in zip(columns, graphs.items(), strict=True):
        kinds = np.zeros(max(ids.values()) + 1, int)
        for name in truth.regions:
            labels = [ids[part] for part in groups.get(name, [name]) if part in ids]
            kinds[labels] = (true + 2 * found)[:, truth.columns.index(name)].max()
        for axes, (axis, place) in zip(column, ((2, 0.55), (2, 0.35), (1, 0.48)), strict=True):
            index = round(place * sample["image"].shape[1 + axis])
            show(axes, sample["image"][0].take(index, axis), method if axes is column[0] else "")
            show_classes(axes, kinds[sample["labels"][0].take(index, axis)], _COLOURS, 0.75)
    add_legend(figure, _KINDS, _COLOURS)
    save(figure, path)
