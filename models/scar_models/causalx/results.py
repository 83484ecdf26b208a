"""Write what a model makes of a real case, on that case's own grid."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from scar_datasets.outputs import write
from scar_loaders.brats import Case
from scar_models.causalx.classes import CLASS_NAMES
from scar_models.causalx.figures import draw_explanations
from scar_models.causalx.inference import explain, predict
from scar_models.causalx.interventions import parse_intervention
from scar_models.causalx.network import CausalXNet
from scar_models.outputs import EXPLANATION, SEGMENTATION


def write_segmentation(
    model: CausalXNet, case: Case, folder: Path, enhancing_label: int, *, force: bool = False
) -> str:
    """Write labels, uncertainty and a summary, and return the volumes as a line of text."""
    with SEGMENTATION.claim(folder, force=force):
        prediction = predict(model, case["image"])
        labels = prediction.labels
        case.save(np.array([0, 1, 2, enhancing_label], np.uint8)[labels], folder / "labels.nii.gz")
        case.save(prediction.uncertainty, folder / "uncertainty.nii.gz")
        ml = {name: np.count_nonzero(labels == n) / 1000 for n, name in enumerate(CLASS_NAMES) if n}
        summary = {"case": case.name, "missing": case.missing, "ml": ml}
        write(folder / "summary.json", json.dumps(summary, indent=1).encode())
    return ", ".join(f"{name} {value:.1f} ml" for name, value in ml.items())


def write_explanations(
    model: CausalXNet,
    case: Case,
    folder: Path,
    asked: Sequence[str],
    roi: Path | None,
    keep_noise: bool,
    *,
    force: bool = False,
) -> str:
    """Write each intervention's mask and effect maps, and a picture, and say where that is."""
    region = torch.from_numpy(case.read_mask(roi))[None, None] if roi else None
    usual = [f"{name}=0" for name in ("t1ce", "flair", "t1") if name not in case.missing]
    texts = [text.replace(" ", "").lower() for text in asked or usual or ["t2=0"]]
    interventions = {text: parse_intervention(text, region) for text in texts}
    with EXPLANATION.claim(folder, inputs=[roi] if roi else [], force=force):
        factual, explanations = explain(model, case["image"], interventions, keep_noise=keep_noise)
        case.save(factual.labels, folder / "labels.nii.gz")
        for name, (other, effect) in explanations.items():
            part = folder / name.replace("+=", "_plus_").replace("=", "_to_")
            case.save(other.labels, part / "labels.nii.gz")
            for label in (1, 2, 3):
                case.save(effect[label], part / f"effect_{CLASS_NAMES[label]}.nii.gz")
        picture = folder / "explanation.png"
        draw_explanations(case["image"], factual, explanations, interventions, picture)
    return f"see {picture}"
