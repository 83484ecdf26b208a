"""The CPU time that each effect adds to a subject at 1 mm, in G, beside TorchIO's artefacts."""

import time
from functools import partial

import numpy as np
import torch
import torchio as tio
from yardstick import Table, cpu_seconds

import scar_datasets as scar

SUBJECTS = 15
EFFECTS = [
    ({"shape.right_putamen": 1.5}, 0.1),
    ({"shape.left_cerebral_cortex": 1.5}, 0.1),
    ({"intensity.right_thalamus": 1.1}, 0.1),
    ({"intensity.left_cerebral_cortex": 1.1}, 0.1),
    ({"head.pitch": 4, "head.yaw": 3, "head.x": 2}, 0.1),
    ({"lesions.volume": 2}, 0.5),
    ({"lesions.volume": 15}, 0.5),
    ({"lesions.volume": 80}, 0.5),
    ({"scan.motion": 2}, 1.5),
    ({"scan.ghosting": 0.05}, 1.5),
    ({"scan.thickness": 5}, None),
    ({"scan.misregistration": 1}, None),
]


def added_seconds(variables: dict[str, float]) -> float:
    """The median over subjects of the time with the effect, less that of a recipe without it."""
    contrasts = ["t1", "flair"] if "scan.misregistration" in variables else []
    recipes = (
        scar.Recipe(variables={"A": 1} | own, contrasts=contrasts) for own in ({}, variables)
    )
    # Other seeds, so that neither finds its anatomy in the other's cache.
    cohorts = [scar.Cohort(recipe, size=100, seed=n) for n, recipe in enumerate(recipes)]
    seconds = np.empty((SUBJECTS + 1, 2))
    for subject, arm in np.ndindex(seconds.shape):
        began = time.process_time()
        cohorts[arm][subject]
        seconds[subject, arm] = time.process_time() - began
    return float(np.median(np.diff(seconds[1:])))


if __name__ == "__main__":
    table = Table()
    for variables, budget in EFFECTS:
        name = ", ".join(f"`{name}: {value}`" for name, value in variables.items())
        table.add(name, added_seconds(variables), budget)
    image = torch.from_numpy(scar.Cohort("chain", size=1)[0]["image"])
    for transform in (tio.RandomMotion(), tio.RandomGhosting(), tio.RandomAnisotropy(2, (5, 5))):
        table.add(f"TorchIO `{transform.name}`", cpu_seconds(partial(transform, image), 2))
