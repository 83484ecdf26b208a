"""Give a subject its shape: draw its anatomy, and let the effects deform it.

The effects deform in three rounds. Those that are counted come first, and make the baselines.
Volume control follows, and makes the volumes. The rest come last, and keep them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from propcache import cached_property
from scipy.special import ndtri

from scar_datasets.anatomy.brain import Brain, derived
from scar_datasets.anatomy.variation import Variation
from scar_datasets.causal.noise import Key, uniforms
from scar_datasets.effects.effect import Effect, Subject
from scar_datasets.effects.volume.resizing import Resizing
from scar_datasets.errors import UnreachableError
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.grid import Grid
from scar_datasets.render.warp import Warp
from scar_datasets.simulate.recipe import Recipe

MIN_JACOBIAN = 0.005
HEADROOM = 1.05
"""Every head still fits in the image when it is this much longer in each direction."""
MAX_ATTEMPTS = 100
RECENT = 8
"""A subject's counterfactuals share its anatomy, so this many subjects' are kept."""


@dataclass(frozen=True)
class Shape:
    """One subject's warp at each round, and the volumes that follow from them."""

    subject: Subject
    baseline: Warp
    resized: Warp
    final: Warp

    @property
    def counting_grid(self) -> Grid:
        return Grid.covering(self.subject.variation.field_of_view, 1)

    def count_baselines(self) -> np.ndarray:
        """`[256]`: the voxels of each label before volume control."""
        resizing = self.resized.resizing
        if isinstance(resizing, Resizing) and resizing.baseline_counts is not None:
            return resizing.baseline_counts
        return _count(self.subject.brain, self.baseline, self.counting_grid)

    @cached_property
    def count_change(self) -> np.ndarray | int:
        """The voxels that each label gains by volume control."""
        resizing = self.resized.resizing
        return resizing.count_change() if isinstance(resizing, Resizing) else 0

    def to_ml(self, counts: np.ndarray) -> dict[str, float]:
        regions, scale = self.subject.brain.regions, self.subject.volume_scale
        return {name: _ml(counts[label], scale) for name, label in regions.items()}


def shape_subject(
    recipe: Recipe, identity: Key, variables: Mapping[str, float], visit: int | None = None
) -> Shape:
    """Deform a subject whose equations are solved.

    Raises:
        UnreachableError: A volume is out of reach, or the brain does not fit in the image.
    """
    subject = replace(_subject(recipe, identity, variables), visit=visit)
    causes = {name: variables[name] for name in recipe.model.baseline_causes}
    baseline = _baseline_warp(recipe, identity, causes)
    final = resized = recipe.volume.deform(subject, baseline) if recipe.volume else baseline
    for effect in recipe.effects:
        if not effect.is_counted and effect is not recipe.volume:
            final = effect.deform(subject, final)
    surely_fits = max(final.stretch) <= HEADROOM and not final.margin and not recipe.field_of_view
    if (final.pose or final.bends or not surely_fits) and final.is_clipped(subject.grid):
        moving = (e for e in recipe.effects if type(e).deform is not Effect.deform)
        given = [f"{name} = {variables[name]:.3g}" for e in moving for name in e.variables]
        larger = [min(side + 32, 320) for side in subject.grid.sides]
        raise UnreachableError(
            f"With {', '.join(given[:8]) or 'this field_of_view'}, the brain does not fit in the"
            " image. Give the recipe a larger one, as in"
            f" `anatomy: {{field_of_view: {larger}}}`."
        )
    return Shape(subject, baseline, resized, final)


def baseline_volume(
    recipe: Recipe, identity: Key, region: str, causes: Mapping[str, float]
) -> float:
    """What `baseline` is in a region's equation, in ml, given the variables that cause it.

    For a region that is read but has no equation, it is the volume after volume control.
    """
    assert recipe.volume
    shaping = {name: causes[name] for name in recipe.model.baseline_causes}
    subject, warp = _subject(recipe, identity, causes), _baseline_warp(recipe, identity, shaping)
    count = recipe.volume.read if region in recipe.volume.readings else recipe.volume.count_baseline
    return _ml(count(subject, warp, region), subject.volume_scale)


def draw_scores(variation: Variation, spread: float, identity: Key, attempt: int = 0) -> np.ndarray:
    """A subject's weights on the modes of anatomy."""
    return spread * ndtri(uniforms((*identity, "anatomy", attempt), variation.modes))


def _subject(recipe: Recipe, identity: Key, variables: Mapping[str, float]) -> Subject:
    (brain, variation), values = recipe.brain_of(identity), {**recipe.defaults, **variables}
    grid = Grid.covering(recipe.field_of_view or variation.field_of_view, 1)
    scale = prod(effect.volume_scale(values) for effect in recipe.effects)
    return Subject(brain, variation, grid, identity, values, scale)


def _ml(voxels: float, scale: float) -> float:
    return float(voxels) / 1000 * scale


def _baseline_warp(recipe: Recipe, identity: Key, causes: Mapping[str, float]) -> Warp:
    return _deform_counted(recipe.brain_of(identity)[0], recipe, identity, tuple(causes.items()))


@derived(keep=RECENT, per_subject=True)
def _deform_counted(
    brain: Brain, recipe: Recipe, identity: Key, causes: tuple[tuple[str, float], ...]
) -> Warp:
    subject = _subject(recipe, identity, dict(causes))
    warp = Warp(brain, _draw_anatomy(brain, subject.variation, recipe.spread, identity))
    for effect in recipe.effects:
        if effect.is_counted:
            warp = effect.deform(subject, warp)
    return warp


@derived(keep=RECENT, per_subject=True)
def _draw_anatomy(brain: Brain, variation: Variation, spread: float, identity: Key) -> Anatomy:
    """The first draw that neither folds nor comes near the image's faces."""
    grid = Grid.covering(variation.field_of_view, 1)
    for attempt in range(MAX_ATTEMPTS):
        anatomy = Anatomy.from_scores(variation, draw_scores(variation, spread, identity, attempt))
        larger = Warp(brain, anatomy).stretched(HEADROOM)
        if anatomy.least_jacobian() > MIN_JACOBIAN and not larger.is_clipped(grid):
            return anatomy
    raise UnreachableError(
        f"{MAX_ATTEMPTS} draws of its anatomy all folded or left the image. "
        f"This atlas needs a spread below {spread:g}."
    )


@derived(keep=RECENT, per_subject=True)
def _count(_brain: Brain, warp: Warp, grid: Grid) -> np.ndarray:
    return warp.count(grid)
