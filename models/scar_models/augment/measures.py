"""Measures of a classifier, and of synthetic images' quality and diversity."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from monai.metrics import SSIMMetric
from scipy import linalg, stats
from scipy.spatial import distance
from sklearn import metrics
from sklearn.cluster import KMeans
from torch.nn import functional

from scar_loaders.image_table import ImageTable

Embedding = Callable[[torch.Tensor], "torch.Tensor | list[torch.Tensor]"]
"""From `[B, C, ...]` images to `[B, D]` vectors, or to feature maps that end with such vectors."""
MAX_IMAGES, CLUSTERS = 1000, 10


def classification(
    truth: np.ndarray, scores: np.ndarray, groupings: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """AUC, accuracy and F1 in percent, and each grouping's best AUC minus its worst."""
    result = {
        "auc": metrics.roc_auc_score(truth, scores),
        "accuracy": metrics.accuracy_score(truth, scores > 0),
        "f1": metrics.f1_score(truth, scores > 0, zero_division=0),
    }
    for name, groups in groupings.items():
        members = (groups == group for group in np.unique(groups))
        mixed = (rows for rows in members if len(set(truth[rows])) == 2)
        aucs = [metrics.roc_auc_score(truth[rows], scores[rows]) for rows in mixed]
        result[f"auc_gap_by_{name}"] = np.ptp(aucs) if len(aucs) > 1 else math.nan
    return {name: 100 * float(value) for name, value in result.items()}


@torch.no_grad()
def quality_and_diversity(
    real: ImageTable, synthetic: ImageTable, reference: ImageTable, embed: Embedding
) -> dict[str, float]:
    """Compare synthetic images with `reference` ones as sets, and with the `real` ones row by row.

    The Fréchet and perceptual distances are those of FID and LPIPS, but in the given embedding.
    """
    similarity = SSIMMetric(len(real.shape) - 1, win_size=min(7, *real.shape[1:]))
    perceptual, vectors = 0.0, []
    for old, new in zip(_first_images(real), _first_images(synthetic), strict=True):
        before, after = _layers(embed(old)), _layers(embed(new))
        perceptual += len(old) * float(np.mean([*map(_unit_distance, before, after)]))
        similarity(new, old)
        vectors.append(after[-1])
    references = [_layers(embed(images))[-1] for images in _first_images(reference)]
    made, wanted = (torch.cat(parts).cpu().double().numpy() for parts in (vectors, references))
    return {
        "frechet_distance": frechet_distance(made, wanted),
        "mmd": maximum_mean_discrepancy(made, wanted),
        "ssim": float(similarity.aggregate()),  # type: ignore[arg-type]
        "perceptual_distance": perceptual / len(made),
        **diversity(made, wanted),
    }


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Between Gaussians fitted to two `[n, D]` sets."""
    one, other = np.cov(a, rowvar=False), np.cov(b, rowvar=False)
    shared = np.sqrt(np.maximum(linalg.eigvals(one @ other).real, 0)).sum()
    return float(np.square(a.mean(0) - b.mean(0)).sum() + np.trace(one + other) - 2 * shared)


def maximum_mean_discrepancy(a: np.ndarray, b: np.ndarray) -> float:
    """The unbiased squared MMD. The Gaussian kernel's width is the median distance in `b`."""
    within = [distance.pdist(points, "sqeuclidean") for points in (a, b)]
    squares, width = [*within, distance.cdist(a, b, "sqeuclidean")], np.median(within[1])
    aa, bb, ab = (np.exp(-values / width).mean() for values in squares)
    return float(aa + bb - 2 * ab)


def diversity(made: np.ndarray, wanted: np.ndarray) -> dict[str, float]:
    """The paper's four measures of how varied the `made` vectors are, beside the real `wanted`.

    A point is isolated if its nearest neighbour is further than is usual among real ones.
    """

    def nearest(points: np.ndarray) -> np.ndarray:
        return np.partition(distance.cdist(points, points), 1, axis=1)[:, 1]

    means = KMeans(min(CLUSTERS, len(wanted)), n_init=1, random_state=0)
    clusters = means.fit(wanted).predict(made)
    size = min(len(made), len(wanted))
    return {
        "mean_distance": float(distance.pdist(made).mean()),
        "total_variance": float(made.var(axis=0).sum()),
        "isolated_share": float((nearest(made[:size]) > np.median(nearest(wanted[:size]))).mean()),
        "cluster_entropy": float(stats.entropy(np.bincount(clusters))),
    }


def _layers(output: "torch.Tensor | list[torch.Tensor]") -> list[torch.Tensor]:
    return output if isinstance(output, list) else [output.flatten(1)]


def _first_images(table: ImageTable) -> Iterator[torch.Tensor]:
    return (images for images, _ in table.take(slice(MAX_IMAGES)).chunks())


def _unit_distance(a: torch.Tensor, b: torch.Tensor) -> float:
    return float((functional.normalize(a) - functional.normalize(b)).square().sum(1).mean())
