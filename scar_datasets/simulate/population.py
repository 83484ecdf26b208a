"""From a subject's id to its plan: every number that defines it, but no voxel."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy.special import ndtri

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.causal.model import Streams
from scar_datasets.causal.noise import Key, uniforms
from scar_datasets.causal.settings import CONTRASTS, DEFAULTS, LESION, MASS, POSITION, SCAN
from scar_datasets.errors import RecipeError, UnreachableError
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.contrast import Contrasts
from scar_datasets.render.control import Control, make_control
from scar_datasets.render.edit import Edit, Survey
from scar_datasets.render.growth import nearest_site, random_site
from scar_datasets.render.lesion import Tumor
from scar_datasets.render.mass import mass_effect
from scar_datasets.render.scan import Scan
from scar_datasets.render.scene import Scene
from scar_datasets.render.tissue import describe_tissue
from scar_datasets.render.warp import Warp
from scar_datasets.simulate.graph import node_link
from scar_datasets.simulate.recipe import Recipe

MIN_JACOBIAN = 0.005
HEADROOM = 1.05
"""Every head still fits in the image when it is this much longer in each direction."""
MAX_ATTEMPTS = 100
RECENT = 3
"""A subject's counterfactuals share its anatomy and its survey, so the last few are kept."""


@dataclass(frozen=True)
class Plan:
    """One subject, ready to be rendered on any grid."""

    variables: dict[str, float]
    """Hidden ones too."""
    volumes: dict[str, float]
    baseline: dict[str, float]
    scene: Scene


@dataclass(frozen=True)
class Population:
    """All subjects of one split. It is small, so it is cheap to send to a worker process."""

    recipe: Recipe
    seed: int
    split: str

    @property
    def control(self) -> Control:
        widths = tuple((region, self.recipe.bands.get(region)) for region in self.recipe.controlled)
        return make_control(self.recipe.atlas, widths)

    @cached_property
    def dag(self) -> str:
        return json.dumps(node_link(self.recipe, self.control.spillover))

    def plan(self, subject: int, noise: Streams | None = None) -> Plan:
        """Draw the anatomy, solve the equations, and find the edit that gives their volumes."""
        try:
            return self._plan(subject, noise or self.noise(subject))
        except (RecipeError, UnreachableError) as error:
            raise type(error)(f"Subject {subject} of split {self.split!r}: {error}") from error

    def scores(self, subject: int, attempt: int = 0) -> np.ndarray:
        """The subject's weights on the atlas's modes."""
        key = self._key(subject, "anatomy", attempt)
        return _scores(self.recipe.atlas, self.recipe.spread, key)

    def noise(self, subject: int) -> Streams:
        return lambda name, count: uniforms(self._key(subject, name), count).tolist()

    def _plan(self, subject: int, noise: Streams) -> Plan:
        control = self.control
        regions = control.atlas.regions
        anatomy = _anatomy(control.atlas, self.recipe.spread, self._key(subject, "anatomy"))

        @cache
        def site(*position: float) -> tuple[int, ...]:
            if not position:
                return tuple(random_site(control.atlas, self._key(subject, "tumor.site")))
            point = anatomy.to_template(np.array(position)[:, None])[:, 0]
            return tuple(nearest_site(control.atlas, point))

        def survey(values: Mapping[str, float]) -> Survey:
            volume, strength = (values.get(name, DEFAULTS[name]) for name in MASS)
            mass = (site(*_position(values)), volume, strength) if volume and strength else None
            return _survey(control, anatomy, mass)

        def ml(counts: np.ndarray, region: str, values: Mapping[str, float]) -> float:
            return int(counts[regions[region]]) / 1000 * values.get("anatomy.size", 1)

        values = self.recipe.model.solve(lambda r, known: ml(survey(known).counts, r, known), noise)
        before, voxels_per_ml = survey(values), 1000 / values.get("anatomy.size", 1)
        edit, after = control.solve(before, {n: voxels_per_ml * values[n] for n in control.bands})
        scene = Scene(self._stretched(before.warp, edit, values), edit)
        if self.recipe.has_tumor:
            numbers = (values.get(name, DEFAULTS[name]) for name in LESION)
            start = np.array(site(*_position(values)))
            scene = replace(scene, tumor=Tumor(self._key(subject, "tumor.shape"), start, *numbers))
        return Plan(
            variables=values,
            volumes={name: values.get(name, ml(after, name, values)) for name in regions},
            baseline={name: ml(before.counts, name, values) for name in regions},
            scene=self._scanned(subject, scene, values),
        )

    def _stretched(self, warp: Warp, edit: Edit, values: Mapping[str, float]) -> Warp:
        """Give the head its size and elongation, and the image its field of view."""
        stretch, sides = head_stretch(values), self.recipe.field_of_view
        if (stretch != 1).any() or sides:
            warp = replace(warp, anatomy=warp.anatomy.stretched(stretch), grid_size=sides)
        if (stretch.max() > HEADROOM or warp.margin or sides) and warp.is_clipped(edit.move):
            shape = [
                f"{name} = {values[name]:.3g}" for name in values if name.startswith("anatomy.")
            ]
            causes = ", ".join(shape or self.recipe.controlled) or "this field_of_view"
            raise UnreachableError(
                f"With {causes}, the brain does not fit in the image. Give the recipe a larger one,"
                " as in `anatomy: {field_of_view: [192, 256, 192]}`."
            )
        return warp

    def _scanned(self, subject: int, scene: Scene, values: Mapping[str, float]) -> Scene:
        """Add the sequences and the scanner's effects."""
        if names := self.recipe.contrasts:
            tissue = describe_tissue(scene.warp.atlas)
            contrasts = Contrasts.draw(tissue, self._key(subject, "scan.sequences"))
            scene = replace(scene, contrasts=contrasts, channels=[*map(CONTRASTS.index, names)])
        scan = [values.get(name, DEFAULTS[name]) for name in SCAN]
        if scan != [DEFAULTS[name] for name in SCAN]:
            scene = replace(scene, scan=Scan(self._key(subject, "scan.patterns"), *scan))
        return scene

    def _key(self, subject: int, *names: str | int) -> Key:
        return self.seed, self.split, subject, *names


def head_stretch(values: Mapping[str, float]) -> np.ndarray:
    """How much longer `anatomy.size` and `anatomy.elongation` make the head along each axis."""
    size, elongation = values.get("anatomy.size", 1), values.get("anatomy.elongation", 1)
    return np.cbrt(size) * elongation ** np.array([-0.5, 1, -0.5])


def _position(values: Mapping[str, float]) -> list[float]:
    return [values[name] for name in POSITION if name in values]


def _scores(atlas: Atlas, spread: float, key: Key) -> np.ndarray:
    return spread * ndtri(uniforms(key, atlas.modes))


@lru_cache(maxsize=RECENT)
def _anatomy(atlas: Atlas, spread: float, key: Key) -> Anatomy:
    """The first draw of anatomy that neither folds nor comes near the image's faces."""
    for attempt in range(MAX_ATTEMPTS):
        anatomy = Anatomy.from_scores(atlas, _scores(atlas, spread, (*key, attempt)))
        larger = Warp(atlas, anatomy.stretched(HEADROOM))
        if anatomy.least_jacobian() > MIN_JACOBIAN and not larger.is_clipped():
            return anatomy
    raise UnreachableError(
        f"{MAX_ATTEMPTS} draws of its anatomy all folded or left the image. "
        f"This atlas needs a spread below {spread:g}."
    )


@lru_cache(maxsize=RECENT)
def _survey(
    control: Control, anatomy: Anatomy, mass: tuple[tuple[int, ...], float, float] | None
) -> Survey:
    """The subject at its natural size, after the site, volume and strength of any tumor's mass."""
    shift = mass_effect(control.atlas, np.array(mass[0]), *mass[1:]) if mass else None
    return control.survey(Warp(control.atlas, anatomy, control.margin, shift))
