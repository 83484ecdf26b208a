"""One picture of a cohort: its graph, some subjects, and a counterfactual with its difference."""

import json
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scar_datasets.cohort import Cohort, Do
from scar_datasets.errors import ScarError
from scar_datasets.pictures import check_format, save, show, show_difference, show_labels
from scar_datasets.sample import Sample

SUBJECTS = 4
_COLOURS = {"variable": "#dbe9f6", "region": "#fde3c8", "setting": "#dff0d8"}


def draw_preview(cohort: Cohort, path: Path, do: Do | None = None) -> None:
    """Without `do`, the counterfactual moves the first cause that changes the image."""
    check_format(path)
    samples = [cohort[index] for index in range(min(SUBJECTS, len(cohort)))]
    factual = samples[0]
    do, other = (
        (do, cohort.counterfactual(0, do)) if do else _telling_counterfactual(cohort, factual)
    )
    difference = other["image"] - factual["image"]
    channel = int(np.abs(difference).sum(axis=(1, 2, 3)).argmax())
    level = (
        int(np.abs(difference[channel]).sum(axis=(0, 1)).argmax())
        if difference.any()
        else _level(factual)
    )

    figure = Figure((13, 6.2), layout="constrained")
    columns = figure.add_gridspec(1, 2, width_ratios=[1, 1.75])
    left, right = figure.add_subfigure(columns[0]), figure.add_subfigure(columns[1])
    draw_graph(left.subplots(), cohort.dag, cohort.schema.name)
    top, bottom = right.subplots(2, SUBJECTS)
    names = [name.upper() for name in cohort.schema.channels]
    for index, axes in enumerate(top):
        axes.set_axis_off()
        if index < len(samples):
            sample, shown = samples[index], index % len(names)
            first = cohort.schema.variables[0]
            title = f"subject {index}, {names[shown]}\n{first} = {sample['variables'][first]:.3g}"
            show(axes, sample["image"][shown, :, :, _level(sample)], title)
    setting = textwrap.fill(
        ", ".join(f"{name} = {value}" for name, value in do.items()), 26, max_lines=2
    )
    limit = max(float(np.abs(difference[channel, :, :, level]).max()), 0.05)
    show(bottom[0], factual["image"][channel, :, :, level], "subject 0, with labels")
    show_labels(bottom[0], factual["tumor" if "tumor" in factual else "labels"][0, :, :, level])
    show(bottom[1], factual["image"][channel, :, :, level], f"factual {names[channel]}")
    show(bottom[2], other["image"][channel, :, :, level], f"do({setting})")
    show_difference(bottom[3], difference[channel, :, :, level], limit, digits=2)
    bottom[3].contour(factual["labels"][0, :, :, level].T > 0, [0.5], colors="0.6", linewidths=0.5)
    save(figure, path, dpi=90)


def draw_graph(axes: Axes, dag: str, title: str = "") -> None:
    """Draw causes to the left of their effects. Regions without an equation are one node."""
    graph = nx.node_link_graph(json.loads(dag), edges="edges")
    free = [name for name, node in graph.nodes.items() if not node["equation"]]
    graph = nx.relabel_nodes(graph, dict.fromkeys(free, "other regions"))
    layers = [
        [name for name in graph if name in layer and graph.succ[name]]
        for layer in map(set, nx.topological_generations(graph))
    ]
    layers = [*filter(None, layers), [name for name in graph if not graph.succ[name]]]
    size = 9 if max(map(len, layers)) <= 11 and len(layers) <= 4 else 6
    boxes: dict[str, Any] = {}
    for x, layer in enumerate(layers):
        layer.sort(
            key=lambda name: -np.mean([boxes[p].get_position()[1] for p in graph.pred[name]] or [0])
        )
        for y, name in enumerate(layer):
            node = graph.nodes[name]
            style = {
                "boxstyle": "round,pad=0.35",
                "fc": _COLOURS[node["kind"]],
                "ec": "0.3",
                "ls": "--" if node["hidden"] else "-",
            }
            label = textwrap.fill(
                name.replace("_", " "), 18 if len(layers) < 3 else 12, break_long_words=False
            )
            place = (x + 0.5) / len(layers), 1 - (y + 0.5) / len(layer)
            boxes[name] = axes.text(
                *place,
                label,
                ha="center",
                va="center",
                size=size,
                bbox=style,
                parse_math=False,
                zorder=4,
            )
    places = {name: complex(*box.get_position()) for name, box in boxes.items()}
    for cause, effect in graph.edges:
        arrow = {
            "arrowstyle": "-|>",
            "color": "0.25",
            "patchA": boxes[cause].get_bbox_patch(),
            "patchB": boxes[effect].get_bbox_patch(),
            "connectionstyle": f"arc3,rad={_bend(places, cause, effect)}",
        }
        axes.annotate(
            "",
            boxes[effect].get_position(),
            boxes[cause].get_position(),
            arrowprops=arrow,
            zorder=5,
        )
    axes.set_title(title, parse_math=False)
    axes.set_axis_off()


def _bend(places: dict[str, complex], cause: str, effect: str) -> float:
    """The least curvature that keeps an arrow clear of the other nodes."""
    start, end = places[cause], places[effect]
    others = np.array([place for name, place in places.items() if name not in (cause, effect)])
    t = np.linspace(0.05, 0.9, 30)[:, None]

    def clearance(bend: float) -> float:
        gaps = start + (end - start) * (t - 2j * bend * t * (1 - t)) - others
        return min(np.maximum(np.abs(gaps.real) / 0.11, np.abs(gaps.imag) / 0.04).min(initial=1), 1)

    return max((0, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3), key=clearance)


def _level(sample: Sample) -> int:
    """The axial slice with the most tumor or, without one, a slice through the ventricles."""
    if "tumor" in sample and sample["tumor"].any():
        return int((sample["tumor"][0] > 0).sum(axis=(0, 1)).argmax())
    return round(0.55 * sample["image"].shape[-1])


def _telling_counterfactual(cohort: Cohort, factual: Sample) -> tuple[Do, Sample]:
    """Try each variable at the far end of the values that the first subjects have."""
    rows = [cohort.lazy(index)["variables"] for index in range(min(len(cohort), 12))]
    for name, own in list(factual["variables"].items())[:8]:
        do = {
            name: float(
                f"{max((row[name] for row in rows), key=lambda value: abs(value - own)):.3g}"
            )
        }
        with suppress(ScarError):
            other = cohort.counterfactual(0, do)
            if np.count_nonzero(other["image"] != factual["image"]) and abs(
                do[name] - own
            ) > 0.01 * abs(own):
                return do, other
    regions = cohort.schema.regions
    region = next(
        (name for name in cohort.schema.variables if name in regions), next(iter(regions))
    )
    fallback = {region: "1.1 * baseline"}
    try:
        return fallback, cohort.counterfactual(0, fallback)
    except ScarError:
        return {}, factual
