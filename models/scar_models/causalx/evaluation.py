"""Evaluate a model on labelled cases, and compare it with another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torchio as tio
from matplotlib.figure import Figure
from scipy import stats
from torch.nn import functional
from tqdm import trange

from scar_datasets.causal.settings import CONTRASTS
from scar_datasets.cohort import Cohort
from scar_datasets.pictures import save
from scar_datasets.sample import LazySample
from scar_loaders.loader import Subjects
from scar_models.causalx import measures
from scar_models.causalx.inference import Prediction, predict, slide
from scar_models.causalx.interventions import Intervention, ReplaceModality, ScaleModality
from scar_models.causalx.network import CausalXNet

SIZE_STRATA = (0, 1, 10, 50, np.inf)
FLAGGED_EFFECT = 0.5
ARTIFACTS = {
    "noise (SNR 15)": lambda level: tio.RandomNoise(std=(level / 15,) * 2),
    "bias field": lambda level: tio.RandomBiasField(0.3),
    "motion": lambda level: tio.RandomMotion(degrees=2, translation=2, num_transforms=1),
    "ghosting": lambda level: tio.RandomGhosting(intensity=0.3),
}
Rows = Iterator[tuple[str, dict[str, Any]]]


def evaluate(
    models: Mapping[str, CausalXNet], cases: Subjects, *, stress: int = 10, progress: bool = False
) -> dict[str, pd.DataFrame]:
    """Tables of results by name. The first model is the one under study; a second is its baseline.

    The first `stress` cases are also run with missing modalities and artifacts, and are explained.
    """
    found = defaultdict(list)
    for index in trange(len(cases), desc="Evaluating", unit="case", disable=not progress):
        sample = cases.lazy(index)
        image, truth = sample["image"], sample["tumor"][0]
        predictions = {name: predict(model, image) for name, model in models.items()}
        rows = [
            row
            for name, prediction in predictions.items()
            for row in _plain(name, prediction, truth)
        ]
        if index < stress:
            rows += _stressed(models, predictions, cases, sample)
        for table, row in rows:
            found[table].append({"case": getattr(sample, "name", index), **row})
    return _summaries({name: pd.DataFrame(rows) for name, rows in found.items()})


def _plain(name: str, prediction: Prediction, truth: np.ndarray) -> Rows:
    labels = prediction.labels
    for region, ids in measures.REGIONS.items():
        yield (
            "cases",
            {
                "model": name,
                "region": region,
                **measures.overlap(np.isin(labels, ids), np.isin(truth, ids)),
            },
        )
    yield "calibration", {"model": name, **measures.calibration(prediction, truth)}
    if (lesion := truth > 0).any():
        chance, true = prediction.chances[3][lesion], truth[lesion] == 3
        curves = (
            measures.net_benefits(chance, true),
            measures.net_benefits(np.ones_like(chance), true),
        )
        for threshold, benefit, treat_all in zip(measures.THRESHOLDS, *curves, strict=True):
            yield (
                "decision_curve",
                {
                    "model": name,
                    "threshold": threshold,
                    "net_benefit": benefit,
                    "treat_all": treat_all,
                },
            )


def _stressed(
    models: Mapping[str, CausalXNet],
    predictions: Mapping[str, Prediction],
    cases: Subjects,
    sample: LazySample,
) -> Rows:
    image, truth = sample["image"], sample["tumor"][0]
    spoilt = {name: _with_artifact(image, name, sample.id) for name in ARTIFACTS}
    without = {
        name: {m: predict(model, image, ScaleModality(m)) for m in CONTRASTS}
        for name, model in models.items()
    }
    for name, model in models.items():
        conditions = {"clean": predictions[name]} | {f"no {m}": p for m, p in without[name].items()}
        for condition, prediction in [
            *conditions.items(),
            *((a, predict(model, x)) for a, x in spoilt.items()),
        ]:
            yield (
                "robustness",
                {"model": name, "condition": condition, **measures.dices(prediction.labels, truth)},
            )

    (main, model), *others = models.items()
    factual, labels = predictions[main].chances, predictions[main].labels
    for label, kind, modality in ((2, "edema", "flair"), (3, "enhancing", "t1ce")):
        flagged = factual[label] - without[main][modality].chances[label] > FLAGGED_EFFECT
        for outcome, voxels in (
            ("false", (labels == label) & (truth != label)),
            ("correct", (labels == label) & (truth == label)),
        ):
            if voxels.any():
                yield (
                    "error_audit",
                    {
                        "voxels": f"{outcome} {kind}",
                        "removed": modality,
                        "flagged": flagged[voxels].mean(),
                    },
                )

    if (
        isinstance(cases, Cohort)
        and (
            dependent := truth != cases.lazy(sample.id, {"tumor.enhancement": 0})["tumor"][0]
        ).any()
    ):
        maps = {
            "effect of do(T1CE = 0)": factual[3] - without[main]["t1ce"].chances[3],
            "effect of do(T1CE = T1)": (
                factual[3] - predict(model, image, ReplaceModality("t1ce", "t1")).chances[3]
            ),
            "Grad-CAM": grad_cam(model, image, 3),
            "predicted ET mask": np.float32(labels == 3),
            "predicted ET probability": factual[3],
        }
        maps |= {
            f"occluding T1CE in {name}": (
                predictions[name].chances[3] - without[name]["t1ce"].chances[3]
            )
            for name, _ in others
        }
        brain = sample["labels"][0] > 0
        for method, scores in maps.items():
            yield (
                "explanations",
                {"method": method, **measures.attribution(scores[brain], dependent[brain])},
            )


def grad_cam(model: CausalXNet, image: np.ndarray, label: int) -> np.ndarray:
    """Grad-CAM for segmentation, at the bottleneck, of the logits where `label` is predicted."""

    def window(patch: torch.Tensor, do: Intervention) -> torch.Tensor:
        with torch.enable_grad():
            out = model(patch)
            score = (out.logits[:, label] * (out.logits.argmax(1) == label)).sum()
            weights = torch.autograd.grad(score, out.latent)[0].mean((2, 3, 4), keepdim=True)
        return functional.interpolate(
            (weights * out.latent.detach()).sum(1, keepdim=True).relu(),
            patch.shape[2:],
            mode="trilinear",
        )

    return slide(model, image, window)[0]


def _with_artifact(image: np.ndarray, name: str, seed: int) -> np.ndarray:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        channels = [
            ARTIFACTS[name](float(c[c > 0].mean()))(c[None]) if c.any() else c[None] for c in image
        ]
    return np.abs(np.concatenate(channels), dtype=np.float32) * (image > 0)


def _summaries(raw: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    cases = raw["cases"]

    def means(table: pd.DataFrame, *by: str) -> pd.DataFrame:
        groups = table.drop(columns="case").groupby(list(by), sort=False, observed=True)
        return groups.mean(numeric_only=True).assign(cases=groups.size()).reset_index()

    tables = {"overlap": means(cases, "model", "region")}
    tables["intervals"] = pd.DataFrame(_intervals(cases))
    strata = pd.cut(
        cases["true_ml"],
        SIZE_STRATA,
        labels=["under 1 ml", "1 to 10 ml", "10 to 50 ml", "over 50 ml"],
    )
    tables["size_strata"] = means(
        cases[["case", "model", "region", "dice"]].assign(size=strata).sort_values("size"),
        "model",
        "region",
        "size",
    )
    groups = {
        "calibration": ["model"],
        "decision_curve": ["model", "threshold"],
        "robustness": ["model", "condition"],
        "error_audit": ["voxels", "removed"],
        "explanations": ["method"],
    }
    return (
        tables
        | {name: means(raw[name], *by) for name, by in groups.items() if name in raw}
        | {"cases": cases}
    )


def _intervals(cases: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """95% BCa bootstrap intervals of each mean, and of the paired difference between two models."""
    models = list(cases["model"].unique())
    for (region, rows), measure in (
        (group, m) for group in cases.groupby("region", sort=False) for m in ("dice", "hd95")
    ):
        series = {name: rows[rows["model"] == name][measure].to_numpy() for name in models}
        series |= {
            f"{models[0]} minus {other}": series[models[0]] - series[other] for other in models[1:]
        }
        for name, values in series.items():
            varies = np.ptp(values) > 0
            low, high = (
                stats.bootstrap(
                    [values], np.mean, n_resamples=1000, random_state=0
                ).confidence_interval
                if varies
                else (np.nan,) * 2
            )
            p_value = stats.wilcoxon(values).pvalue if varies and name not in models else np.nan
            yield {
                "model": name,
                "region": region,
                "measure": measure,
                "mean": values.mean(),
                "low": low,
                "high": high,
                "p_value": p_value,
            }


def draw_decision_curve(table: pd.DataFrame, path: Path) -> None:
    figure = Figure((5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, rows in table.groupby("model", sort=False):
        axes.plot(rows["threshold"], rows["net_benefit"], marker=".", label=name)
    axes.plot(
        rows["threshold"], rows["treat_all"], "--", color="0.5", label="call all of it enhancing"
    )
    axes.axhline(0, color="black", lw=0.8, label="call none of it")
    axes.set(xlabel="threshold", ylabel="net benefit for each lesion voxel", ylim=(-0.05, None))
    axes.legend(fontsize=8)
    save(figure, path)
