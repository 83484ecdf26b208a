"""Record a few subjects of each built-in recipe, so that no change to the data goes unnoticed."""

import json
from pathlib import Path

import numpy as np

import scar_datasets as scar
from scar_datasets.causal.noise import uniforms
from scar_datasets.effects.registry import BUILT_IN
from scar_datasets.simulate.recipe import built_in_recipes

PINS = Path(__file__).parents[1] / "tests" / "fixtures" / "pinned.json"


def fingerprint(name: str) -> list[dict]:
    """The numbers of two subjects, and for each channel a sum with weights that vary by voxel."""
    rows = []
    for sample in (
        scar.Cohort(name, size=1)[0],
        scar.Cohort(name, "test", size=8, seed=3, resolution=2)[7],
    ):
        weights = uniforms(("pin",), sample["labels"].size).reshape(sample["labels"].shape) - 0.5
        sums = {
            f"{key} {n}": float(np.sum(channel * weights))
            for key in ("image", "labels", "tumor", "lesions")
            for n, channel in enumerate(sample.get(key, ()))
        }
        rows.append(
            {"variables": sample["variables"], "volumes": sample["volumes"], "voxels": sums}
        )
    return rows


if __name__ == "__main__":
    pins = {name: fingerprint(name) for name in built_in_recipes()}
    versions = {effect.name: effect.version for effect in BUILT_IN}
    PINS.write_text(json.dumps({"effect_versions": versions, "recipes": pins}) + "\n")
