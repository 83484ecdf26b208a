"""Measure volumes from delivered label maps, by counting voxels."""

import numpy as np

from scar_datasets.sample import LazySample


def counted_volumes(sample: LazySample) -> dict[str, float]:
    """The ml of each region and group in a sample's `labels`, and of each map as `MAP.volume`.

    Structures that take part of a cortex are counted only if the sample has `parcels`.
    """
    schema = sample.schema
    ml = schema.resolution**3 / 1000

    def count(key: str, ids: dict[str, int]) -> dict[str, float]:
        voxels = sample[key]
        counts = np.bincount(voxels[voxels > 0], minlength=max(ids.values()) + 1) * ml
        return {name: float(counts[id_]) for name, id_ in ids.items()}

    regions = count("labels", schema.regions)
    parts = regions | (count("parcels", schema.maps["parcels"]) if "parcels" in schema.maps else {})
    structures = {
        name: sum(parts[member] for member in members)
        for name, members in schema.structures.items()
        if parts.keys() >= set(members)
    }
    maps = {f"{key}.volume": np.count_nonzero(sample[key]) * ml for key in schema.maps}
    return regions | structures | maps
