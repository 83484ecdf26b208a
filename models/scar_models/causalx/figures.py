"""The paper's pictures: effect maps beside their predictions (Fig. 6), and the decision curve."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from scar_datasets.plots import add_legend, save, show, show_classes
from scar_models.causalx.classes import CLASS_NAMES
from scar_models.causalx.inference import Explanation, Prediction
from scar_models.causalx.interventions import Intervention, channel_of

_COLOURS = ("#56b4e9", "#009e73", "#f0e442")


def draw_explanations(
    image: np.ndarray,
    factual: Prediction,
    explanations: Mapping[str, Explanation],
    interventions: Mapping[str, Intervention],
    path: Path,
) -> None:
    """One row for each intervention, on the slice and for the class that it affects most."""
    figure = Figure((10.5, 0.4 + 3.3 * len(explanations)), layout="constrained")
    rows = figure.subplots(len(explanations), 4, squeeze=False)
    before, sizes = factual.labels, factual.chances[1:].sum(axis=(1, 2, 3))
    for row, (name, (other, effect)) in zip(rows, explanations.items(), strict=True):
        loss = np.maximum(effect[1:], 0).sum(axis=(1, 2))
        label = 1 + int((loss.sum(axis=1) / (sizes + 1000)).argmax())
        level = int(loss[label - 1].argmax())
        modality = getattr(interventions[name], "modality", "flair")
        channel = image[channel_of(modality)]
        white = np.percentile(channel[channel > 0], 99.7) if channel.any() else 1
        fall = f"fall in P({CLASS_NAMES[label]})"
        titles = modality.upper(), "factual prediction", f"do({name})", fall
        for axes, title in zip(row, titles, strict=True):
            show(axes, channel[..., level] / white, title)
        show_classes(row[1], before[..., level], _COLOURS, 0.7)
        show_classes(row[2], other.labels[..., level], _COLOURS, 0.7)
        change = effect[label, ..., level].T
        opacity = np.minimum(np.abs(change) * 4, 1)
        drawn = row[3].imshow(change, "RdBu_r", vmin=-1, vmax=1, alpha=opacity, origin="lower")
        figure.colorbar(drawn, ax=row[3], shrink=0.7, ticks=[-1, 0, 1])
    add_legend(figure, CLASS_NAMES[1:], _COLOURS)
    save(figure, path)


def draw_decision_curve(table: pd.DataFrame, path: Path) -> None:
    figure = Figure((5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, rows in table.groupby("model", sort=False):
        axes.plot(rows["threshold"], rows["net_benefit"], marker=".", label=name)
    axes.plot(rows["threshold"], rows["treat_all"], "--", c="0.5", label="call all of it enhancing")
    axes.axhline(0, color="black", lw=0.8, label="call none of it")
    axes.set(xlabel="threshold", ylabel="net benefit for each lesion voxel", ylim=(-0.05, None))
    axes.legend(fontsize=8)
    save(figure, path)
