"""The measures of the paper's Tables 4 to 10, for one case at 1 mm."""

import math

import numpy as np
import torch
from monai.metrics.utils import get_edge_surface_distance
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from scar_models.causalx.inference import Prediction

REGIONS = {"WT": (1, 2, 3), "TC": (1, 3), "ET": (3,)}
WORST_HD95 = 373.13
"""BraTS gives this, its grid's diagonal, when only one of the two masks is empty."""
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
BINS = 15


def dice(found: np.ndarray, true: np.ndarray) -> float:
    """Two empty masks agree perfectly, as in BraTS."""
    total = np.count_nonzero(found) + np.count_nonzero(true)
    return 2 * np.count_nonzero(found & true) / total if total else 1.0


def dices(labels: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {name: dice(np.isin(labels, ids), np.isin(truth, ids)) for name, ids in REGIONS.items()}


def overlap(found: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Dice, HD95 in mm, boundary F1 at 1 and 2 mm, and the absolute error of the volume."""
    error = abs(np.count_nonzero(found) - np.count_nonzero(true)) / 1000
    scores = {
        "dice": dice(found, true),
        "true_ml": np.count_nonzero(true) / 1000,
        "volume_error_ml": error,
    }
    if not (found.any() and true.any()):
        agree = found.any() == true.any()
        return scores | {
            "hd95": 0 if agree else WORST_HD95,
            "boundary_f1_1mm": float(agree),
            "boundary_f1_2mm": float(agree),
        }
    distances = [
        d.numpy()
        for d in get_edge_surface_distance(
            torch.from_numpy(found), torch.from_numpy(true), symmetric=True
        )[1]
    ]
    scores["hd95"] = max(float(np.percentile(d, 95)) for d in distances)
    return scores | {
        f"boundary_f1_{mm}mm": float(stats.hmean([(d <= mm).mean() for d in distances]))
        for mm in (1, 2)
    }


def calibration(prediction: Prediction, truth: np.ndarray) -> dict[str, float]:
    """Calibration, and uncertainty against error, over the voxels that either side calls tumor.

    Over the whole brain, easy background would make every model look calibrated.
    """
    region = (truth > 0) | (prediction.chances[0] < 0.5) & (prediction.chances.sum(axis=0) > 0)
    if not region.any():
        return {}
    chances, classes = prediction.chances[:, region], truth[region]
    confidence, wrong = chances.max(axis=0), chances.argmax(axis=0) != classes
    gaps = np.bincount(
        np.minimum(confidence * BINS, BINS - 1).astype(int), confidence - ~wrong, BINS
    )
    uncertainty = Prediction(chances).uncertainty
    mixed = 0 < wrong.sum() < len(wrong) and np.ptp(uncertainty) > 0
    return {
        "ece": float(np.abs(gaps).sum() / len(wrong)),
        "brier": float(
            np.square(chances - np.eye(4, dtype=np.float32)[:, classes]).sum(axis=0).mean()
        ),
        "nll": float(-np.log(np.maximum(chances[classes, np.arange(len(classes))], 1e-7)).mean()),
        "error_auroc": float(roc_auc_score(wrong, uncertainty)) if mixed else math.nan,
        "error_correlation": float(np.corrcoef(wrong, uncertainty)[0, 1]) if mixed else math.nan,
        "errors_in_top_10_percent": (
            float(wrong[uncertainty >= np.quantile(uncertainty, 0.9)].sum() / wrong.sum())
            if mixed
            else math.nan
        ),
    }


def net_benefits(chance: np.ndarray, true: np.ndarray) -> list[float]:
    """A decision curve: `(TP - FP * t / (1 - t)) / n` at each threshold `t`."""
    return [float(((chance >= t) * np.where(true, 1, -t / (1 - t))).mean()) for t in THRESHOLDS]


def attribution(scores: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """How well a map ranks the `true` voxels: average precision, and Dice at their number."""
    top = np.argsort(-scores, kind="stable")[: np.count_nonzero(true)]
    return {
        "average_precision": float(average_precision_score(true, scores)),
        "dice_at_true_size": float(true[top].mean()),
    }
