"""A study's tables and plots."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from scar_datasets.plots import save
from scar_models.reports import write_csv, write_report

_KEYS = ["bias", "labels", "method"]


def write_study_report(results: pd.DataFrame, folder: Path, settings: Mapping[str, Any]) -> None:
    """Means over seeds, each with the half-width of its 95% t interval."""
    groups = results.drop(columns="seed").groupby(_KEYS, sort=False)
    means, margins = groups.mean(), groups.sem() * stats.t.ppf(0.975, groups.count() - 1)

    def table(columns: list[str]) -> pd.DataFrame:
        pairs: dict[str, pd.Series] = {}
        for name in columns:
            pairs |= {name: means[name], f"{name}_margin": margins[name]}
        return pd.DataFrame(pairs).dropna(subset=columns[:1]).reset_index()

    scores = [c for c in means if c.removeprefix("shifted_") in ("auc", "accuracy", "f1")]
    gaps = [c for c in means if "auc_gap_by_" in c]
    tables = {"classification": table(scores), "fairness": table(gaps)}
    if others := [c for c in means if c not in scores + gaps]:
        tables["quality_and_diversity"] = table(others)
    if "true counterfactuals" in set(results["method"]):
        auc = means["auc"].unstack("method")
        share = auc.sub(auc["none"], axis=0).div(auc["true counterfactuals"] - auc["none"], axis=0)
        won_back = share.stack().rename("share_won_back")
        tables["classification"] = tables["classification"].join(won_back, on=_KEYS)
    write_csv(results, folder / "results.csv")
    write_report(folder, tables, {"settings": settings})
    _draw(results, [c for c in scores if c.endswith("auc")], folder / "auc.png")
    _draw(results, gaps[:2], folder / "fairness.png")


def _draw(results: pd.DataFrame, measures: list[str], path: Path) -> None:
    """A dot for each seed and a bar for their mean; a row of panels for each bias and measure."""
    biases, shares, methods = (list(results[key].unique()) for key in _KEYS)
    rows = [(bias, measure) for bias in biases for measure in measures]
    size = 2.4 + 3.2 * len(shares), (0.27 * len(methods) + 0.7) * len(rows)
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(len(rows), len(shares), sharex=True, sharey=True, squeeze=False)
    for (r, c), axes in np.ndenumerate(panels):
        (bias, measure), share = rows[r], shares[c]
        part = results[(results["bias"] == bias) & (results["labels"] == share)]
        places, means = (
            [*map(methods.index, part["method"])],
            part.groupby("method")[measure].mean(),
        )
        axes.plot(part[measure], places, ".", color="#0072b2", alpha=0.6)
        axes.plot(means[methods], range(len(methods)), "|", color="black", ms=12)
        axes.set_yticks(range(len(methods)), methods, size=8)
        axes.set_ylim(len(methods) - 0.5, -0.5)
        title = f"{measure.replace('_', ' ')}: bias {bias:g}, {share:.0%} labelled"
        axes.set_title(title, size=9, parse_math=False)
        axes.grid(axis="x", alpha=0.3)
    save(figure, path)
