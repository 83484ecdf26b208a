"""Mass effect: a growing tumor pushes the brain aside, inside a skull that does not move.

The velocity is that of a source of radius `R` at `c`, which swells tissue evenly inside `R` and is
free of divergence far outside it:

    v(p) = strength / 3 * (p - c) / (1 + (|p - c| / R)^4)^(3/4)

It fades towards the brain's surface, and the ventricles give way more than tissue does.
"""

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.brain import Brain, derived
from scar_datasets.anatomy.variation import NODE_SPACING, Variation
from scar_datasets.effects.tissue import map_tissue
from scar_datasets.effects.tumor.growth import Site
from scar_datasets.errors import UnreachableError
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.fields import Field
from scar_datasets.render.jit import f32
from scar_datasets.render.shift import Shift

SWOLLEN_SHARE = 0.6
"""The share of a lesion's volume that swells."""


@derived(keep=4, per_subject=True)
def mass_effect(
    brain: Brain, variation: Variation, centre: Site, volume: float, strength: float
) -> Shift:
    """The shift that takes a point back to where its tissue lay before a tumor of `volume` ml."""
    nodes, window, give = _skull(brain, variation)
    radius = np.cbrt(SWOLLEN_SHARE * variation.brain_volume(volume) * 3 / (4 * np.pi))
    offset = nodes - f32(centre)[:, None, None, None]
    square = np.square(offset).sum(axis=0)
    root = np.sqrt(np.sqrt(1 + np.square(square / f32(radius**2))))
    speed = f32(strength / 3) / (root * root * root)
    velocity = (offset + give * np.sqrt(square)) * (speed * window)
    deformed = Anatomy.from_velocity(variation, -velocity, np.ones(3))
    if deformed.least_jacobian() <= 0:
        raise UnreachableError(f"tumor.mass_effect of {strength:g} would fold the brain.")
    return Shift(Field.of(deformed.nodes - nodes, variation.origin, NODE_SPACING))


@derived()
def _skull(brain: Brain, variation: Variation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes, how freely each can move, and a field that points into the ventricles."""
    shape = variation.velocities.shape[2:]
    nodes = f32(np.indices(shape) * NODE_SPACING + variation.origin[:, None, None, None])
    distances = map_tissue(brain).distances.at(nodes.reshape(3, -1))
    depth, to_ventricle, _ = distances.reshape(3, *shape)
    inside = np.clip((depth - 4) / 18, 0, 1)
    window = np.minimum(ndimage.gaussian_filter(inside, 1), inside**2 * (3 - 2 * inside))
    give = np.stack(np.gradient(ndimage.gaussian_filter(f32(to_ventricle < 2), 1.2)))
    return nodes, window, f32(0.6 * give / max(np.abs(give).max(), 1e-6))
