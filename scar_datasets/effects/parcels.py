"""The map of cortical parcels, for recipes that ask for it. It changes no voxel of the image."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from scar_datasets.anatomy.parcels import PARCEL_IDS, parcel_ids, split_cortex
from scar_datasets.effects.effect import Effect, Output, Reach, Setup, Subject
from scar_datasets.render.sampling import nearest_labels
from scar_datasets.render.scene import Painter, Voxels
from scar_datasets.render.warp import Warp


class ParcelMap(Effect):
    """Labels each voxel of the cerebral cortex with its parcel."""

    name = "parcels"
    outputs: Mapping[str, Output] = MappingProxyType(
        {"parcels": Output("the cerebral cortex's parcels", PARCEL_IDS)}
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._ids = parcel_ids(setup.structures.parcellation)
        self.outputs = {"parcels": self.outputs["parcels"]._replace(classes=self._ids)}

    @classmethod
    def is_used(cls, setup: Setup) -> bool:
        return setup.wants_parcels

    def paint(self, subject: Subject, warp: Warp) -> Painter:
        brain, _ = split_cortex(subject.brain, tuple((name,) for name in self._ids))
        ids = np.zeros(256, np.uint16)
        ids[[brain.regions[name] for name in self._ids]] = list(self._ids.values())

        def label(voxels: Voxels) -> None:
            voxels.maps["parcels"][:] = ids[nearest_labels(brain.labels, voxels.points)]

        return label

    def reach(self, subject: Subject) -> Reach:
        return Reach(0)
