"""Compare the bundled atlas's subjects with real scans.

    python scripts/atlas_quality.py FIT_FOLDER UNSEEN_FOLDER TEMPLATE.nii.gz CACHE

Both folders hold T1 scans with label maps. CACHE keeps the registrations of the unseen ones.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.atlas.images import read_template, read_volume
from scar_datasets.atlas.scans import find_scans, register_scans
from scar_datasets.atlas.variation import node_window
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.grid import Grid
from scar_datasets.render.scene import Scene
from scar_datasets.render.warp import Warp
from scar_models.reports import as_markdown

SUBJECTS = 1000


def compare_volumes(cohort: scar.Cohort, scans: list) -> None:
    atlas, simulated, redrawn, least, clipped = cohort.recipe.atlas, [], 0, np.inf, 0
    for n in range(SUBJECTS):
        sample = cohort.lazy(n)
        anatomy, labels = sample.plan.scene.warp.anatomy, sample["labels"][0]
        simulated.append(sample["volumes"])
        redrawn += not np.array_equal(
            anatomy.nodes, Anatomy.from_scores(atlas, cohort.population.scores(n)).nodes
        )
        slopes = (
            np.stack([np.diff(anatomy.nodes, axis=1 + a)[:, :42, :52, :46] for a in range(3)]) / 4
        )
        least = (
            min(least, np.linalg.det(slopes.reshape(3, 3, -1).T).min()) if n % 10 == 0 else least
        )
        least = min(least, anatomy.least_jacobian())
        clipped += any(labels.take([0, -1], axis).any() for axis in range(3))
    print(
        f"{SUBJECTS} subjects: least Jacobian {least:.4f}, {clipped} clipped, {redrawn} redrawn\n"
    )

    maps = (read_volume(scan.labels) for scan in scans)
    counts = [
        np.bincount(m.voxels.astype(int).ravel(), minlength=256)
        * abs(np.linalg.det(m.affine))
        / 1000
        for m in maps
    ]
    real = np.log(
        pd.DataFrame(np.array(counts)[:, list(atlas.regions.values())], columns=list(atlas.regions))
    )
    ours = np.log(pd.DataFrame(simulated))
    table = pd.DataFrame(
        {
            "real_ml": np.exp(real.median()),
            "median_ratio": np.exp(ours.median() - real.median()),
            "real_sd": real.std(),
            "sd_ratio": ours.std() / real.std(),
        }
    )
    print(as_markdown(table.reset_index(names="region")))
    large = table.index[table.real_ml > 2]
    pairs = np.triu_indices(len(large), 1)
    a, b = (frame[large].corr().to_numpy()[pairs] for frame in (real, ours))
    print(
        f"\nCorrelations of {len(a)} pairs: real mean {a.mean():.2f}, ours {b.mean():.2f}, mean gap"
        f" {np.abs(a - b).mean():.3f}, r {np.corrcoef(a, b)[0, 1]:.3f}"
    )
    print(
        f"SD of log total volume: real {np.log(np.exp(real).sum(axis=1)).std():.3f}, ours"
        f" {np.log(np.exp(ours).sum(axis=1)).std():.3f}"
    )


def fit_unseen(atlas, template, scans: list, cache: Path) -> None:
    """Project each scan's registration on the modes, and see how much of the scan that recovers."""
    fits, window = register_scans(template, scans, cache, 1), node_window(template.voxels)
    fields = (atlas.velocities * atlas.gains[:, None, None, None, None]).reshape(
        len(atlas.gains), -1
    )
    velocities = (
        np.stack([np.moveaxis(fit.velocity, -1, 0) * window for fit in fits]).reshape(len(fits), -1)
        - fields[0]
    )
    projected = np.linalg.solve(fields[1:] @ fields[1:].T, fields[1:] @ velocities.T).T @ fields[1:]
    print(
        "Unseen scans: the modes explain"
        f" {1 - np.square(velocities - projected).sum() / np.square(velocities).sum():.0%} of the"
        " velocity's variance"
    )
    grid, dice = (
        Grid.covering(atlas.field_of_view, 2),
        {"mean shape": [], "modes": [], "registration": []},
    )
    for scan, fit, own, model in zip(scans, fits, velocities, projected, strict=True):
        to_template = np.diag([*(1 / fit.scale), 1])
        to_template[:3, 3] = atlas.centre - atlas.origin
        real = read_volume(scan.labels).resampled(
            grid.shape, fit.affine @ to_template @ grid.affine, 0
        )
        for name, field in zip(dice, (0, model, own), strict=True):
            anatomy = Anatomy.from_velocity(
                atlas, np.float32(fields[0] + field).reshape(atlas.velocities.shape[1:]), fit.scale
            )
            ours, ids = (
                Scene(Warp(atlas, anatomy)).render(grid)["labels"][0],
                list(atlas.regions.values()),
            )
            sizes = (
                ndimage.sum_labels(np.ones_like(real), real, ids)
                + np.bincount(ours.ravel(), minlength=256)[ids]
            )
            dice[name].append(
                (2 * ndimage.sum_labels(ours == real, ours, ids) / sizes)[sizes > 500].mean()
            )
    print(
        "Mean Dice of regions above 2 ml:",
        {name: round(float(np.mean(values)), 3) for name, values in dice.items()},
    )


if __name__ == "__main__":
    fitted, unseen, template_file, cache_folder = map(Path, sys.argv[1:])
    healthy = scar.Cohort(scar.Recipe(variables={"A": 0}), size=SUBJECTS)
    compare_volumes(healthy, find_scans(fitted) + find_scans(unseen))
    fit_unseen(healthy.recipe.atlas, read_template(template_file), find_scans(unseen), cache_folder)
