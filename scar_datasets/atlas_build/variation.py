"""Fit the model of anatomy to registered scans."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.anatomy.variation import NODE_SPACING
from scar_datasets.inputs.boxes import cut_box
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.grid import Grid
from scar_datasets.render.jit import f32
from scar_datasets.render.warp import Warp

VOLUME_WEIGHT = 0.5
"""How much region volumes count in choosing the modes, where the whole velocity field counts 1."""


@dataclass(frozen=True)
class Deformations:
    """How the template deforms into each of `N` registered scans."""

    velocities: np.ndarray
    """float32 `[N, 3, x, y, z]`, in mm."""
    log_scales: np.ndarray
    """`[N, 3]`."""

    @property
    def mean(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean velocity and scale."""
        return self.velocities.mean(axis=0), np.exp(self.log_scales.mean(axis=0))


def log_volumes(atlas: Atlas, anatomy: Anatomy) -> np.ndarray:
    """The log of each region's volume in ml, as the generator measures it."""
    grid = Grid.covering(atlas.variation.field_of_view, 1)
    counts = Warp(atlas.brain, anatomy).count(grid)[list(atlas.brain.regions.values())]
    return np.log(np.maximum(counts, 1) / 1000)


def deformed_volumes(atlas: Atlas, deformations: Deformations) -> np.ndarray:
    """`[N, regions]`: the log volumes of the template as it was deformed to each scan."""
    scans = zip(deformations.velocities, np.exp(deformations.log_scales), strict=True)
    return np.array(
        [log_volumes(atlas, Anatomy.from_velocity(atlas.variation, *scan)) for scan in scans]
    )


def node_window(template: np.ndarray) -> np.ndarray:
    """`[x, y, z]`: 1 in and near the brain, falling to 0 by the faces of the template's grid."""
    outside = ndimage.distance_transform_edt(template[::2, ::2, ::2] == 0, 2)[::2, ::2, ::2]
    window = np.clip((24 - outside) / 16, 0, 1)
    inner = np.pad(np.ones([side - 2 for side in window.shape]), 1)
    return f32(window * np.minimum(ndimage.distance_transform_edt(inner) / 2, 1))


def match_volumes(
    atlas: Atlas, deformations: Deformations, wanted: np.ndarray, window: np.ndarray
) -> Deformations:
    """Correct each velocity until the regions have its scan's `[N, regions]` log volumes.

    Registration is kept smooth, so it falls short on the largest and smallest ventricles, and a
    model fitted to it would vary too little. The correction is a sum of one smooth swelling for
    each region, found by damped Gauss-Newton steps; small regions, whose labels are noisy, count
    less.
    """
    swellings = np.stack(
        [_swelling(atlas, label, window) for label in atlas.brain.regions.values()]
    )
    mean, scale = deformations.mean

    def measure(velocity: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return log_volumes(atlas, Anatomy.from_velocity(atlas.variation, f32(velocity), scale))

    slopes = np.stack([measure(mean + s, scale) - measure(mean - s, scale) for s in swellings], 1)
    trust = np.minimum(np.exp(np.median(wanted, axis=0)) / 2, 1)
    weighted = trust[:, None] * (slopes / 2)
    damping = 0.015**2
    inverse = np.linalg.inv(weighted.T @ weighted + damping * np.eye(len(swellings)))

    def correct(velocity: np.ndarray, scale: np.ndarray, target: np.ndarray) -> np.ndarray:
        amounts, corrected = np.zeros(len(swellings)), velocity
        for _ in range(6):
            error = target - measure(corrected, scale)
            amounts += 0.7 * inverse @ (weighted.T @ (trust * error) - damping * amounts)
            corrected = velocity + np.tensordot(f32(amounts), swellings, 1)
        return corrected

    velocities = tqdm(deformations.velocities, "Matching volumes", unit="scan")
    corrected = list(map(correct, velocities, np.exp(deformations.log_scales), wanted))
    return replace(deformations, velocities=np.stack(corrected))


def fit_modes(atlas: Atlas, deformations: Deformations, modes: int) -> Atlas:
    """Principal components of velocity, head size and region volumes together.

    Volumes take part so that the modes that are kept carry the variation of small regions too.
    """
    count = len(deformations.velocities)
    blocks = [
        deformations.velocities.reshape(count, -1),
        deformations.log_scales,
        deformed_volumes(atlas, deformations),
    ]
    means = [block.mean(axis=0) for block in blocks]
    velocity, scale, volume = (block - mean for block, mean in zip(blocks, means, strict=True))
    standard = volume / (volume.std(axis=0) + 1e-3)
    gram = sum(
        weight * (x @ x.T) / max(np.square(x).sum(dtype=float), 1e-12)
        for weight, x in ((1, velocity), (0.1, scale), (VOLUME_WEIGHT, standard))
    )
    # There are far fewer scans than values, so each mode is found as a mix of the scans.
    mixing = np.linalg.eigh(gram)[1][:, ::-1][:, : min(modes, count - 1)].T / np.sqrt(count - 1)
    # An eigenvector's sign is arbitrary, and a flipped mode would give other subjects for the same
    # seed. So each mode points towards the scan that is most extreme along it.
    mixing *= np.sign(np.take_along_axis(mixing, np.abs(mixing).argmax(axis=1)[:, None], axis=1))
    fields, log_scales, volumes = (
        np.vstack([mean, mixing.astype(x.dtype) @ x])
        for mean, x in zip(means, (velocity, scale, volume), strict=True)
    )
    # Fields are stored as int8, each with a gain in mm.
    gains = np.maximum(np.abs(fields).max(axis=1) / 127, 0.02)
    steps = np.rint(fields / gains[:, None]).astype(np.int8)
    variation = replace(
        atlas.variation,
        velocities=steps.reshape(-1, *deformations.velocities.shape[1:]),
        gains=gains.astype(float),
        log_scales=log_scales,
        log_volumes=volumes,
    )
    return replace(atlas, variation=variation)


def _swelling(atlas: Atlas, label: int, window: np.ndarray) -> np.ndarray:
    """`[3, x, y, z]`: a smooth field, at most 1 mm long, that makes one region larger."""
    corner = np.rint(-atlas.variation.origin).astype(int)
    shape = [NODE_SPACING * (side - 1) + 1 for side in window.shape]
    mask = cut_box(f32(atlas.brain.labels.coarse() == label), -corner, shape)
    coarse = ndimage.uniform_filter(mask, 3)[::2, ::2, ::2]
    field = np.stack(np.gradient(ndimage.gaussian_filter(coarse, 1.5)))[:, ::2, ::2, ::2] * window
    return field / max(np.linalg.norm(field, axis=0).max(), 1e-12)
