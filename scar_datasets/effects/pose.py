"""The pose of the head in the scanner."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from scar_datasets.effects.effect import Effect, Probes, Setting, Setup, Subject
from scar_datasets.render.pose import Pose
from scar_datasets.render.warp import Warp

TURNS = ("head.pitch", "head.roll", "head.yaw")
SHIFTS = ("head.x", "head.y", "head.z")
ROOM_MM = 32
HALF_BRAIN_MM = 75
"""Roughly how far the brain reaches from its middle."""


class HeadPose(Effect):
    """Turns and shifts the head within the one resampling, which changes no volume."""

    name = "pose"
    settings: ClassVar = {
        **dict.fromkeys(TURNS, Setting(0, -45, 45)),
        **dict.fromkeys(SHIFTS, Setting(0, -30, 30)),
    }
    is_counted = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # Turns bring the brain's long axis towards the other faces, and away from its own.
        self.room = (ROOM_MM, ROOM_MM * ("head.y" in self.variables), ROOM_MM)

    def deform(self, subject: Subject, warp: Warp) -> Warp:
        degrees, shift = (tuple(subject[name] for name in names) for names in (TURNS, SHIFTS))
        return replace(warp, pose=Pose(degrees, shift)) if any((*degrees, *shift)) else warp

    def difficulties(self, probes: Probes) -> list[np.ndarray]:
        """For each axis, about how many mm nearer than usual the brain comes to a face."""
        longer = np.expm1(probes.scores @ probes.variation.log_scales[1:]).T
        turns, shifts = (np.abs([probes.values[n] for n in names]) for names in (TURNS, SHIFTS))
        tilts = np.radians(turns.sum(axis=0) - turns)
        return list(shifts + HALF_BRAIN_MM * (longer + 0.3 * tilts))
