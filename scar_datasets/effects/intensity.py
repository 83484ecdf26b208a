"""A gain in one region."""

from typing import ClassVar

import numpy as np

from scar_datasets.effects.effect import Effect, Probes, Reach, Setting, Subject
from scar_datasets.effects.shares import parts_named, regions_named, share_of
from scar_datasets.render.jit import f32
from scar_datasets.render.scene import Painter, Voxels
from scar_datasets.render.warp import Warp


class Intensity(Effect):
    """Multiplies a region's signal in every contrast. A voxel on its edge gets its share."""

    name = "intensity"
    settings: ClassVar = {"intensity.{region}": Setting(1, 0.2, 3)}

    def paint(self, subject: Subject, warp: Warp) -> Painter | None:
        gains = [
            (parts_named(self.setup.structures, name), subject[name])
            for name in self.variables
            if subject[name] != 1
        ]

        def multiply(voxels: Voxels) -> None:
            for parts, gain in gains:
                share = share_of(subject.brain, parts, max(voxels.resolution, 1))
                if len(picked := share.pick(voxels.points)):
                    factor = 1 + f32(gain - 1) * share.at(voxels.points.take(picked, axis=1))
                    for channel in voxels.image:
                        channel[picked] *= factor

        return multiply if gains else None

    def reach(self, subject: Subject) -> Reach:
        return Reach(4, regions_named(self.setup.structures, self.variables))

    def difficulties(self, probes: Probes) -> list[np.ndarray]:
        return []
