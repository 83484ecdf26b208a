"""The measures of the paper's Tables 4 to 10, for one case at 1 mm."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.metrics.utils import get_mask_edges
from scipy import ndimage, stats
from scipy.spatial import KDTree
from sklearn.metrics import average_precision_score, roc_auc_score

from scar_models.causalx.classes import REGIONS
from scar_models.causalx.inference import Prediction

WORST_HD95 = 373.13
"""BraTS gives this, its grid's diagonal, when only one of the two masks is empty."""
WORST_LESION_HD95 = 374
"""BraTS 2023 gives this to a lesion that is missed or false."""
LESION_REACH = 3
"""Dilations by which BraTS 2023 joins a true lesion's parts, and matches found ones to it."""
MIN_LESION_VOXELS = 51
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
BINS = 15


def dice(found: np.ndarray, true: np.ndarray) -> float:
    """Two empty masks agree perfectly, as in BraTS."""
    total = np.count_nonzero(found) + np.count_nonzero(true)
    return 2 * np.count_nonzero(found & true) / total if total else 1.0


def dices(labels: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {name: dice(mask(labels), mask(truth)) for name, mask in REGIONS.items()}


def overlap(found: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Compare two `[X, Y, Z]` masks.

    Returns:
        Dice and HD95 in mm, of the whole masks and lesion by lesion; boundary F1 at 1 and 2 mm;
        and the true volume with its absolute error.
    """
    sizes = np.count_nonzero(found), np.count_nonzero(true)
    if all(sizes):
        distances = _both_ways(get_mask_edges(torch.from_numpy(found), torch.from_numpy(true)))
    else:
        distances = [np.array([WORST_HD95 if any(sizes) else 0])] * 2
    near = {mm: [(d <= mm).mean() for d in distances] for mm in (1, 2)}
    return {
        "dice": dice(found, true),
        "true_ml": sizes[1] / 1000,
        "volume_error_ml": abs(sizes[0] - sizes[1]) / 1000,
        "hd95": hd95(found, true),
        **lesion_wise(found, true),
        **{f"boundary_f1_{mm}mm": float(stats.hmean(shares)) for mm, shares in near.items()},
    }


def hd95(found: np.ndarray, true: np.ndarray) -> float:
    """The 95th percentile of the distance between two masks' surfaces, the larger of both ways.

    As in BraTS 2023, a surface is made of the small patches of marching cubes, weighted by area.
    Counting the boundary's voxels alike gives other values.
    """
    if not (found.any() and true.any()):
        return WORST_HD95 if found.any() or true.any() else 0.0
    masks = torch.from_numpy(found), torch.from_numpy(true)
    *surfaces, found_areas, true_areas = get_mask_edges(*masks, spacing=(1, 1, 1))
    both = zip(surfaces, _both_ways(surfaces), (found_areas, true_areas), strict=True)
    return max(
        float(np.percentile(distances, 95, weights=areas[edges].double(), method="inverted_cdf"))
        for edges, distances, areas in both
    )


def _both_ways(surfaces: Sequence[Any]) -> list[np.ndarray]:
    """The distance from each voxel of two surfaces to the other surface.

    MONAI would use a balanced tree, which can overflow the stack on a lattice (scipy issue 14074).
    """
    one, other = (np.argwhere(np.asarray(surface)) for surface in surfaces)
    ways = ((one, other), (other, one))
    return [KDTree(ends, 32, balanced_tree=False).query(starts)[0] for starts, ends in ways]


def lesion_wise(found: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """BraTS 2023's Dice and HD95 for gliomas: means over the true lesions and the false ones.

    Each true lesion is compared with all found parts that come near it. A found part that is near
    none scores the worst. A true lesion of 50 voxels or fewer is not scored.

    >>> true = np.pad(np.ones((4, 4, 4), bool), 8)
    >>> found = true.copy()
    >>> found[0, 0, 0] = True
    >>> lesion_wise(found, true)
    {'lesion_dice': 0.5, 'lesion_hd95': 187.0}
    """
    touching = np.ones((3, 3, 3))
    reach = ndimage.binary_dilation(true, ndimage.generate_binary_structure(3, 2), LESION_REACH)
    (zones, lesions), (parts, count) = (
        ndimage.label(reach, touching),
        ndimage.label(found, touching),
    )
    scores = []
    for zone in (zones == n + 1 for n in range(lesions)):
        if np.count_nonzero(lesion := true & zone) >= MIN_LESION_VOXELS:
            match = found & np.isin(parts, np.unique(parts[zone]))
            distance = hd95(match, lesion) if match.any() else WORST_LESION_HD95
            scores.append((dice(match, lesion), distance))
    scores += [(0, WORST_LESION_HD95)] * (count - len(np.unique(parts[reach & found])))
    means = np.mean(scores or [(1, 0)], axis=0).tolist()
    return dict(zip(("lesion_dice", "lesion_hd95"), means, strict=True))


def calibration(prediction: Prediction, truth: np.ndarray) -> dict[str, float]:
    """Calibration, and uncertainty against error, over the voxels that either side calls tumor.

    Over the whole brain, easy background would make every model look calibrated.
    """
    region = (truth > 0) | (prediction.chances[0] < 0.5) & (prediction.chances.sum(axis=0) > 0)
    if not region.any():
        return {}
    chances, classes = prediction.chances[:, region], truth[region]
    confidence, wrong = chances.max(axis=0), chances.argmax(axis=0) != classes
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    one_hot = np.eye(len(chances), dtype=np.float32)[:, classes]
    scores = {
        "ece": np.abs(np.bincount(bins, confidence - ~wrong, BINS)).sum() / len(wrong),
        "brier": np.square(chances - one_hot).sum(axis=0).mean(),
        "nll": -np.log(np.maximum((chances * one_hot).sum(axis=0), 1e-7)).mean(),
    }
    uncertainty = Prediction(chances).uncertainty
    if 0 < wrong.sum() < len(wrong) and np.ptp(uncertainty) > 0:
        top = uncertainty >= np.quantile(uncertainty, 0.9)
        scores["error_auroc"] = roc_auc_score(wrong, uncertainty)
        scores["error_correlation"] = np.corrcoef(wrong, uncertainty)[0, 1]
        scores["errors_in_top_10_percent"] = wrong[top].sum() / wrong.sum()
    return {name: float(value) for name, value in scores.items()}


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
