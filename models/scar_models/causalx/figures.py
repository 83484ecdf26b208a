"""The paper's Fig. 6: a prediction, an intervention, its counterfactual, and its effect map."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from scar_datasets.pictures import save, show
from scar_models.causalx.inference import Explanation, Prediction
from scar_models.causalx.interventions import Intervention, channel_of
from scar_models.causalx.scm import CLASS_NAMES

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
    before = factual.labels
    for row, (name, (other, effect)) in zip(
        figure.subplots(len(explanations), 4, squeeze=False), explanations.items(), strict=True
    ):
        loss = np.maximum(effect[1:], 0).sum(axis=(1, 2))
        label = int((loss.sum(axis=1) / (factual.chances[1:].sum(axis=(1, 2, 3)) + 1000)).argmax())
        level = int(loss[label].argmax())
        modality = getattr(interventions[name], "modality", "flair")
        channel = image[channel_of(modality)]
        plane = channel[..., level] / (
            np.percentile(channel[channel > 0], 99.7) if channel.any() else 1
        )
        for axes, title in zip(
            row,
            (
                modality.upper(),
                "factual prediction",
                f"do({name})",
                f"fall in P({CLASS_NAMES[label + 1]})",
            ),
            strict=True,
        ):
            show(axes, plane, title)
        for axes, labels in ((row[1], before), (row[2], other.labels)):
            axes.imshow(
                np.ma.masked_equal(labels[..., level].T, 0),
                ListedColormap(_COLOURS),
                vmin=1,
                vmax=3,
                alpha=0.7,
                origin="lower",
                interpolation="nearest",
            )
        change = effect[label + 1, ..., level].T
        drawn = row[3].imshow(
            change,
            "RdBu_r",
            vmin=-1,
            vmax=1,
            alpha=np.minimum(np.abs(change) * 4, 1),
            origin="lower",
        )
        figure.colorbar(drawn, ax=row[3], shrink=0.7, ticks=[-1, 0, 1])
    figure.legend(
        handles=[Patch(color=c, label=n) for c, n in zip(_COLOURS, CLASS_NAMES[1:], strict=True)],
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    save(figure, path)
