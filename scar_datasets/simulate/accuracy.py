"""Measure region volumes from delivered label maps, by counting voxels."""

import numpy as np

from scar_datasets.render.sampling import count_labels
from scar_datasets.sample import LazySample


def counted_volumes(sample: LazySample) -> dict[str, float]:
    """Each region's ml in a sample's `labels`, and any lesion's as `tumor.volume`."""
    schema = sample.schema
    ml = schema.resolution**3 / 1000
    counts = count_labels(sample["labels"].ravel()) * ml
    tumor = {"tumor.volume": np.count_nonzero(sample["tumor"]) * ml} if schema.has_tumor else {}
    return {name: float(counts[label]) for name, label in schema.regions.items()} | tumor
