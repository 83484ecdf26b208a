"""Set a fitted recipe's cohort beside the real one, as a table and as a picture."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scar_datasets.cohort import Cohort
from scar_datasets.fitting.observations import SIZE, Observations
from scar_datasets.fitting.recipe import Fit
from scar_datasets.plots.slices import add_legend, save

MAX_PANELS = 48
PANELS_IN_A_ROW = 4
_COLOURS = {"real": "#333333", "simulated": "#e08214"}


def both_cohorts(fit: Fit, size: int, workers: int | None = 1) -> dict[str, pd.DataFrame]:
    """The graph's variables for the real people and for `size` subjects. Words are numbered.

    A measured head size is left out, since the setting is only a part of it.
    """
    seen = fit.seen
    names = [name for name in seen.order if name != SIZE or not seen.size_is_measured]
    cohort = Cohort(fit.recipe, size=size)
    simulated = cohort.table(columns=names, workers=workers, progress=True)[names]
    for name, levels in seen.levels.items():
        simulated[name] = simulated[name].astype(object).map({w: n for n, w in enumerate(levels)})
    return {"real": pd.DataFrame(seen.values)[names], "simulated": simulated.astype(float)}


def summary(seen: Observations, cohorts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Each variable's mean and SD, or its levels' shares, and each edge's correlation."""
    rows: dict[str, dict[tuple[str, str], float]] = {}
    for side, frame in cohorts.items():
        parts = {name: _as_numbers(seen, frame[name]) for name in frame}
        own = rows[side] = {}
        for name, columns in parts.items():
            for label, column in columns.items():
                own[label, "share" if name in seen.levels else "mean"] = column.mean()
                if name not in seen.levels:
                    own[label, "SD"] = column.std()
                for parent in (p for p in seen.parents(name) if p in parts):
                    for cause, other in parts[parent].items():
                        with np.errstate(all="ignore"):
                            own[label, f"r with {cause}"] = column.corr(other)
    return pd.DataFrame(rows)


def draw_comparison(seen: Observations, cohorts: dict[str, pd.DataFrame], path: Path) -> None:
    """Draw each variable's distribution, and along each edge the effect's mean and SD."""
    names = list(cohorts["real"])
    edges = [(p, name) for name in names for p in seen.parents(name) if p in names]
    shown = max(MAX_PANELS - len(edges), MAX_PANELS // 2)
    panels = [*((None, name) for name in names[:shown]), *edges][:MAX_PANELS]
    rows = -(-len(panels) // PANELS_IN_A_ROW)
    figure = Figure((3.1 * PANELS_IN_A_ROW, 2.5 * rows + 0.5), layout="constrained")
    for place, (cause, name) in enumerate(panels):
        axes = figure.add_subplot(rows, PANELS_IN_A_ROW, place + 1)
        if cause is None:
            _draw_distribution(axes, seen, cohorts, name)
        else:
            _draw_edge(axes, seen, cohorts, cause, name)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel(_label(seen, cause or name), parse_math=False)
        if levels := seen.levels.get(cause or name):
            slant = 90 if sum(map(len, levels)) > 28 else 0
            labels = [word[:14] for word in levels]
            axes.set_xticks(range(len(levels)), labels, parse_math=False, rotation=slant)
    labels = [f"{side} ({len(frame)})" for side, frame in cohorts.items()]
    add_legend(figure, labels, list(_COLOURS.values()))
    if len(panels) < len(names) + len(edges):
        figure.suptitle(f"{len(panels)} of {len(names) + len(edges)} variables and edges")
    save(figure, path)


def _as_numbers(seen: Observations, column: pd.Series) -> dict[str, pd.Series]:
    """A column itself, or for words whether it is each level but the first."""
    if not (levels := seen.levels.get(column.name)):
        return {column.name: column}
    return {
        f"{column.name} = {word}": (column == code).astype(float).where(column.notna())
        for code, word in enumerate(levels)
        if code
    }


def _label(seen: Observations, name: str) -> str:
    return f"{name}, ml" if name in seen.volumes else name


def _draw_distribution(
    axes: Axes, seen: Observations, cohorts: dict[str, pd.DataFrame], name: str
) -> None:
    values = pd.concat([frame[name] for frame in cohorts.values()]).dropna()
    bins = np.histogram_bin_edges(values, 16)
    if (values % 1 == 0).all():
        step = np.ceil(np.ptp(values) / 16) or 1
        bins = np.arange(values.min() - 0.5, values.max() + step, step)
    for offset, (side, frame) in zip((-0.2, 0.2), cohorts.items(), strict=True):
        known = frame[name].dropna()
        if seen.columns[name].is_discrete:
            shares, gap = known.value_counts(normalize=True), np.diff(np.unique(values)).min()
            axes.bar(shares.index + offset * gap, shares, 0.4 * gap, color=_COLOURS[side])
        else:
            shares = np.histogram(known, bins)[0] / max(len(known), 1)
            axes.stairs(shares, bins, color=_COLOURS[side], linewidth=2)
    axes.set_ylabel("share of people")


def _draw_edge(
    axes: Axes, seen: Observations, cohorts: dict[str, pd.DataFrame], cause: str, effect: str
) -> None:
    """The effect's mean and SD, at each level of the cause or in each fifth of the real people."""
    fifths = np.unique(cohorts["real"][cause].quantile([0.2, 0.4, 0.6, 0.8]))
    for nudge, (side, frame) in zip((-0.03, 0.03), cohorts.items(), strict=True):
        known = frame[[cause, effect]].dropna()
        label, column = [*_as_numbers(seen, known[effect]).items()][-1]
        is_discrete = seen.columns[cause].is_discrete
        groups = known[cause] if is_discrete else np.searchsorted(fifths, known[cause])
        places = known[cause].groupby(groups).mean() + nudge * cohorts["real"][cause].std()
        by_group = column.groupby(groups)
        errors = None if column.nunique() <= 2 else by_group.std()
        line = "" if cause in seen.levels else "-"
        axes.errorbar(places, by_group.mean(), errors, fmt=f"o{line}", color=_COLOURS[side])
        axes.set_ylabel(_label(seen, label), parse_math=False, fontsize=9)
