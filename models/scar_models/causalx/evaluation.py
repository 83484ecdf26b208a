"""Evaluate a model on labelled cases, and compare it with another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from tqdm import trange

from scar_datasets import Cohort, LazySample
from scar_loaders.loader import Subjects
from scar_models.causalx import measures
from scar_models.causalx.classes import REGIONS
from scar_models.causalx.inference import Prediction, predict
from scar_models.causalx.network import CausalXNet
from scar_models.causalx.stress import Rows, stress_rows
from scar_models.memory import NO_MEMORY, Memory

SIZE_STRATA = {"under 1 ml": 1, "1 to 10 ml": 10, "10 to 50 ml": 50, "over 50 ml": np.inf}
_GROUPS = {
    "calibration": ["model"],
    "decision_curve": ["model", "threshold"],
    "robustness": ["model", "condition"],
    "error_audit": ["voxels", "removed"],
    "explanations": ["method"],
}


def evaluate(
    models: Mapping[str, CausalXNet],
    cases: Subjects,
    *,
    stress: int = 10,
    progress: bool = False,
    memory: Memory = NO_MEMORY,
) -> dict[str, pd.DataFrame]:
    """Tables of results by name. The first model is the one under study; a second is its baseline.

    The first `stress` cases are also run with missing modalities and artifacts, and are explained.
    `memory` keeps each case's results, so that an interrupted run resumes.
    """

    def measure(sample: LazySample) -> list[tuple[str, dict[str, Any]]]:
        predictions = {name: predict(model, sample["image"]) for name, model in models.items()}
        rows = [row for pair in predictions.items() for row in _rows(*pair, sample["tumor"][0])]
        if sample.id < stress:
            rows += stress_rows(models, predictions, sample, _unenhanced(cases, sample.id))
        return rows

    found, digests = defaultdict(list), [(name, model.digest) for name, model in models.items()]
    for index in trange(len(cases), desc="Evaluating", unit="case", disable=not progress):
        sample = cases.lazy(index)
        inputs = digests, index, index < stress, sample["dag"], sample["image"], sample["tumor"]
        for table, row in memory.recall(inputs, partial(measure, sample)):
            found[table].append({"case": getattr(sample, "name", index), **row})
    return _summaries({name: pd.DataFrame(rows) for name, rows in found.items()})


def _unenhanced(cases: Subjects, index: int) -> LazySample | None:
    return cases.lazy(index, {"tumor.enhancement": 0}) if isinstance(cases, Cohort) else None


def _rows(name: str, prediction: Prediction, truth: np.ndarray) -> Rows:
    labels = prediction.labels
    for region, mask in REGIONS.items():
        scores = measures.overlap(mask(labels), mask(truth))
        yield "cases", {"model": name, "region": region, **scores}
    yield "calibration", {"model": name, **measures.calibration(prediction, truth)}
    if (lesion := truth > 0).any():
        chance, true = prediction.chances[3][lesion], truth[lesion] == 3
        curves = (measures.net_benefits(c, true) for c in (chance, np.ones_like(chance)))
        for threshold, benefit, treat_all in zip(measures.THRESHOLDS, *curves, strict=True):
            point = {"threshold": threshold, "net_benefit": benefit, "treat_all": treat_all}
            yield "decision_curve", {"model": name, **point}


def _summaries(raw: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    def means(table: pd.DataFrame, *by: str) -> pd.DataFrame:
        groups = table.drop(columns="case").groupby(list(by), sort=False, observed=True)
        return groups.mean(numeric_only=True).assign(cases=groups.size()).reset_index()

    cases = raw["cases"]
    strata = pd.cut(cases["true_ml"], [0, *SIZE_STRATA.values()], labels=list(SIZE_STRATA))
    by_size = cases[["case", "model", "region", "dice"]].assign(size=strata).sort_values("size")
    return {
        "overlap": means(cases, "model", "region"),
        "intervals": pd.DataFrame(_intervals(cases)),
        "size_strata": means(by_size, "model", "region", "size"),
        **{name: means(raw[name], *by) for name, by in _GROUPS.items() if name in raw},
        "cases": cases,
    }


def _intervals(cases: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The interval of each mean, and of the paired difference between two models."""
    main, *others = models = list(cases["model"].unique())
    for region, rows in cases.groupby("region", sort=False):
        for measure in ("dice", "hd95", "lesion_dice", "lesion_hd95"):
            series = {name: rows[rows["model"] == name][measure].to_numpy() for name in models}
            series |= {f"{main} minus {other}": series[main] - series[other] for other in others}
            for name, values in series.items():
                interval = _interval(values, paired=name not in models)
                yield {"model": name, "region": region, "measure": measure, **interval}


def _interval(values: np.ndarray, paired: bool) -> dict[str, float]:
    """The 95% BCa bootstrap interval of the mean and, for differences, Wilcoxon's test."""
    low = high = p_value = np.nan
    if np.ptp(values) > 0:
        resampled = stats.bootstrap([values], np.mean, n_resamples=1000, random_state=0)
        low, high = resampled.confidence_interval
        p_value = stats.wilcoxon(values).pvalue if paired else np.nan
    return {"mean": values.mean(), "low": low, "high": high, "p_value": p_value}
