"""Measure volumes from delivered label maps, by counting voxels."""

import numpy as np

from scar_datasets.sample import LazySample


def counted_volumes(sample: LazySample) -> dict[str, float]:
    """Each region's ml in a sample's `labels`; and all that is marked in a map, as `MAP.volume`."""
    schema, labels = sample.schema, sample["labels"]
    ml = schema.resolution**3 / 1000
    counts = np.bincount(labels[labels > 0], minlength=max(schema.regions.values()) + 1) * ml
    maps = {f"{key}.volume": np.count_nonzero(sample[key]) * ml for key in schema.maps}
    return {name: float(counts[id_]) for name, id_ in schema.regions.items()} | maps
