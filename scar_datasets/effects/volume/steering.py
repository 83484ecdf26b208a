"""Bring a subject's regions to their volumes, and hold the others, by steering along the flows.

Each round counts the subject's labels, solves a small linear system for the mix of flows that
would mend every count, and takes a step along it. No step is taken back: the next round mends
what it left. The counts are those of the delivered 1 mm labels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scar_datasets.anatomy.label_map import LabelMap
from scar_datasets.effects.volume.flows import Basin
from scar_datasets.effects.volume.step import Step
from scar_datasets.render.sampling import count_labels, nearest_labels

HELD_WITHIN = 0.005
"""The promised tolerance, for regions of at least `MIN_VOXELS / HELD_WITHIN` voxels."""
MIN_VOXELS = 3
PATIENT_ROUNDS = 16
"""For so many rounds the aim is a tenth of a count's square root, which is near its noise."""
MAX_ROUNDS = 40


class Course(NamedTuple):
    """What `steer` did."""

    steps: list[Step]
    counts: np.ndarray
    """`[256]`: the voxels of each label after them."""
    misses: np.ndarray
    """`[256]`: each label's error, in tolerances. Above 1, the volumes were out of reach."""


def steer(
    basin: Basin,
    slopes: np.ndarray,
    labels: LabelMap,
    slabs: Sequence[np.ndarray],
    baseline: np.ndarray,
    wanted: np.ndarray,
    at_least: np.ndarray,
) -> Course:
    """Move the `[3, n]` points of each slab in place, until their labels have the wanted counts.

    Args:
        slopes: The steepest slope of each of the basin's fields, per mm.
        slabs: All of the subject's voxels that lie in the basin.
        baseline: `[256]`: the voxels of each label in the whole subject.
        wanted: `[256]`: the voxels that each is to have.
        at_least: bool `[256]`: the labels that may also have more.
    """
    tallies = np.array([count_labels(nearest_labels(labels, points)) for points in slabs])
    elsewhere, counts = baseline - tallies.sum(axis=0), baseline
    promised = np.maximum(HELD_WITHIN * wanted, MIN_VOXELS)
    aimed = np.maximum(0.1 * np.sqrt(wanted), 2)
    promised[at_least] = aimed[at_least] = np.maximum(wanted[at_least] / 4, 20)
    rows, steps = basin.labels, []
    # How many voxels each flow has moved for each that was expected, when growing and shrinking.
    gains, responses = basin.gains[rows], np.ones((2, len(rows)))

    for round_ in range(MAX_ROUNDS):
        errors = (wanted - counts)[rows]
        tolerances = (aimed if round_ < PATIENT_ROUNDS else np.maximum(aimed, promised))[rows]
        if (_shortfall(errors, at_least[rows]) <= tolerances).all():
            break
        # Voxels cross a region's wall as densely as they lie behind it. Those that leave lie as
        # the region now has them. Those that enter lie as they did at first, or as they just left.
        leaving = errors < 0
        behind = np.where(leaving, counts[rows], np.minimum(counts, baseline)[rows])
        density = np.maximum(behind, 1) / basin.volumes[rows]
        direction = leaving.astype(int), np.arange(len(rows))
        jacobian = gains * (responses[direction] * density)
        strengths = _mix(jacobian, errors, tolerances / 2, at_least[rows])
        steps.append(step := Step.along(basin, strengths, slopes))
        for points, tally in zip(slabs, tallies, strict=True):
            if step.apply(points):
                tally[:] = count_labels(nearest_labels(labels, points))
        before, counts = counts, elsewhere + tallies.sum(axis=0)
        effects = jacobian * (strengths * step.length * step.repeats)
        responses[direction] *= _correction(effects, (counts - before)[rows], tolerances)
    return Course(steps, counts, _shortfall(wanted - counts, at_least) / promised)


def _shortfall(errors: np.ndarray, at_least: np.ndarray) -> np.ndarray:
    return np.where(at_least, np.maximum(errors, 0), np.abs(errors))


def _mix(
    jacobian: np.ndarray, errors: np.ndarray, slack: np.ndarray, at_least: np.ndarray
) -> np.ndarray:
    """The strengths that leave no error above its slack, using as few flows as will do.

    Every flow that is used costs time, and adds noise to its neighbours' counts.
    """
    strengths, used = np.zeros(len(errors)), np.zeros(len(errors), bool)
    while (more := (_shortfall(errors - jacobian @ strengths, at_least) > slack) & ~used).any():
        used |= more
        strengths[used] = np.linalg.lstsq(jacobian[np.ix_(used, used)], errors[used])[0]
    return strengths


def _correction(effects: np.ndarray, observed: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How much more each region responded than expected, given `[regions, flows]` expected effects.

    A surprise counts only as far as the region's own flow, and not others or noise, can explain it.
    """
    surprise = observed - effects.sum(axis=1)
    blame = np.diag(effects) / (np.abs(effects).sum(axis=1) ** 2 + (4 * noise) ** 2)
    return np.clip(1 + surprise * blame, 0.6, 1.6)
