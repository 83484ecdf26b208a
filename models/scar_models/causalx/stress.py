"""Run models on a case with missing modalities and artifacts, and judge their explanations."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import torchio as tio
from torch.nn import functional

from scar_datasets import CONTRASTS, LazySample
from scar_models.causalx import measures
from scar_models.causalx.classes import CLASS_NAMES
from scar_models.causalx.inference import Prediction, predict, slide
from scar_models.causalx.interventions import Intervention, ReplaceModality, ScaleModality
from scar_models.causalx.network import CausalXNet

FLAGGED_EFFECT = 0.5
ARTIFACTS = {
    "noise (SNR 15)": lambda level: tio.RandomNoise(std=(level / 15,) * 2),
    "bias field": lambda level: tio.RandomBiasField(0.3),
    "motion": lambda level: tio.RandomMotion(degrees=2, translation=2, num_transforms=1),
    "ghosting": lambda level: tio.RandomGhosting(intensity=0.3),
}
_SHOWN_BY = {"flair": 2, "t1ce": 3}
"""The class that each of these modalities shows."""
Rows = Iterator[tuple[str, dict[str, Any]]]
"""Each row, after the name of its table."""


def stress_rows(
    models: Mapping[str, CausalXNet],
    predictions: Mapping[str, Prediction],
    sample: LazySample,
    unenhanced: LazySample | None,
) -> Rows:
    """The first model is the one under study. `unenhanced` is the true counterfactual, if known."""
    image, truth = sample["image"], sample["tumor"][0]
    spoilt = {name: _with_artifact(image, name, sample.id) for name in ARTIFACTS}
    falls: dict[tuple[str, str], np.ndarray] = {}

    def robustness(name: str, condition: str, prediction: Prediction) -> tuple[str, dict[str, Any]]:
        dices = measures.dices(prediction.labels, truth)
        return "robustness", {"model": name, "condition": condition, **dices}

    for name, model in models.items():
        yield robustness(name, "clean", predictions[name])
        for modality in CONTRASTS:
            without = predict(model, image, ScaleModality(modality))
            yield robustness(name, f"no {modality}", without)
            if label := _SHOWN_BY.get(modality):
                falls[name, modality] = predictions[name].chances[label] - without.chances[label]
        for artifact, other in spoilt.items():
            yield robustness(name, artifact, predict(model, other))

    main, *baselines = models
    labels, enhancing = predictions[main].labels, predictions[main].chances[3]
    for modality, label in _SHOWN_BY.items():
        for outcome, right in (("false", truth != label), ("correct", truth == label)):
            if (voxels := (labels == label) & right).any():
                flagged = (falls[main, modality][voxels] > FLAGGED_EFFECT).mean()
                kind = f"{outcome} {CLASS_NAMES[label]}"
                yield "error_audit", {"voxels": kind, "removed": modality, "flagged": flagged}

    if unenhanced is None or not (dependent := truth != unenhanced["tumor"][0]).any():
        return
    no_agent = predict(models[main], image, ReplaceModality("t1ce", "t1"))
    maps = {
        "effect of do(T1CE = 0)": falls[main, "t1ce"],
        "effect of do(T1CE = T1)": enhancing - no_agent.chances[3],
        "Grad-CAM": grad_cam(models[main], image, 3),
        "predicted ET mask": np.float32(labels == 3),
        "predicted ET probability": enhancing,
        **{f"occluding T1CE in {name}": falls[name, "t1ce"] for name in baselines},
    }
    brain = sample["labels"][0] > 0
    for method, scores in maps.items():
        ranking = measures.attribution(scores[brain], dependent[brain])
        yield "explanations", {"method": method, **ranking}


def grad_cam(model: CausalXNet, image: np.ndarray, label: int) -> np.ndarray:
    """Grad-CAM for segmentation, at the bottleneck, of the logits where `label` is predicted."""

    def window(patch: torch.Tensor, do: Intervention) -> torch.Tensor:
        with torch.enable_grad():
            out = model(patch)
            score = (out.logits[:, label] * (out.logits.argmax(1) == label)).sum()
            weights = torch.autograd.grad(score, out.latent)[0].mean((2, 3, 4), keepdim=True)
        coarse = (weights * out.latent.detach()).sum(1, keepdim=True).relu()
        return functional.interpolate(coarse, patch.shape[2:], mode="trilinear")

    return slide(model, image, window)[0]


def _with_artifact(image: np.ndarray, name: str, seed: int) -> np.ndarray:
    def spoil(channel: np.ndarray) -> np.ndarray:
        brain = channel[channel > 0]
        return ARTIFACTS[name](float(brain.mean()))(channel) if len(brain) else channel

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        channels = [spoil(channel[None]) for channel in image]
    return np.abs(np.concatenate(channels), dtype=np.float32) * (image > 0)
