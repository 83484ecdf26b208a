"""From a subject's id to its plan: every number that defines it, but no voxel."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtri

from scar_datasets.causal.graph import node_link
from scar_datasets.causal.model import Streams
from scar_datasets.causal.recipe import Recipe
from scar_datasets.causal.settings import CONTRASTS, DEFAULTS, POSITION
from scar_datasets.errors import RecipeError, UnreachableError
from scar_datasets.noise import Key, uniforms
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.contrast import Contrasts
from scar_datasets.render.control import Control, Survey, make_control
from scar_datasets.render.growth import nearest_site, random_site
from scar_datasets.render.lesion import Tumor
from scar_datasets.render.mass import mass_effect
from scar_datasets.render.scan import Scan
from scar_datasets.render.scene import Scene
from scar_datasets.render.tissue import describe_tissue
from scar_datasets.render.warp import Warp

MIN_JACOBIAN = 0.005
HEADROOM = 1.05
"""Every head still fits in the image when it is this much longer in each direction."""
MAX_ATTEMPTS = 100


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
        return self.recipe.spread * ndtri(
            uniforms(self._key(subject, "anatomy", attempt), self.recipe.atlas.modes)
        )

    def noise(self, subject: int) -> Streams:
        return lambda name, count: uniforms(self._key(subject, name), count).tolist()

    def _plan(self, subject: int, noise: Streams) -> Plan:
        control = self.control
        regions, anatomy = control.atlas.regions, self._anatomy(subject)

        @cache
        def survey(volume: float, strength: float, *position: float) -> tuple[Warp, Survey]:
            """The subject at its natural size, after anatomy and tumor."""
            warp = Warp(control.atlas, anatomy, control.margin)
            if volume and strength:
                site = self._site(subject, anatomy, position)
                warp = replace(warp, mass=mass_effect(control.atlas, site, volume, strength))
            return warp, control.survey(warp)

        def measured(values: Mapping[str, float]) -> tuple[Warp, Survey]:
            known = DEFAULTS | dict(values)
            position = [values[name] for name in POSITION if name in values]
            return survey(known["tumor.volume"], known["tumor.mass_effect"], *position)

        def ml(counts: np.ndarray, region: str, values: Mapping[str, float]) -> float:
            return int(counts[regions[region]]) / 1000 * values.get("anatomy.size", 1)

        values = self.recipe.model.solve(
            lambda region, known: ml(measured(known)[1].counts, region, known), noise
        )
        warp, before = measured(values)
        voxels_per_ml = 1000 / values.get("anatomy.size", 1)
        edit, after = control.solve(
            before, {name: voxels_per_ml * values[name] for name in control.bands}
        )
        return Plan(
            variables=values,
            volumes={name: values.get(name, ml(after, name, values)) for name in regions},
            baseline={name: ml(before.counts, name, values) for name in regions},
            scene=self._scene(subject, Scene(warp, edit), values),
        )

    def _anatomy(self, subject: int) -> Anatomy:
        """The first draw of anatomy that neither folds nor comes near the image's faces."""
        atlas = self.recipe.atlas
        for attempt in range(MAX_ATTEMPTS):
            anatomy = Anatomy.from_scores(atlas, self.scores(subject, attempt))
            if (
                anatomy.least_jacobian() > MIN_JACOBIAN
                and not Warp(atlas, anatomy.stretched(HEADROOM)).is_clipped()
            ):
                return anatomy
        raise UnreachableError(
            f"{MAX_ATTEMPTS} draws of its anatomy all folded or left the image. "
            f"This atlas needs a spread below {self.recipe.spread:g}."
        )

    def _site(self, subject: int, anatomy: Anatomy, position: tuple[float, ...]) -> np.ndarray:
        atlas = self.recipe.atlas
        if not position:
            return random_site(atlas, self._key(subject, "tumor.site"))
        return nearest_site(atlas, anatomy.to_template(np.array(position)[:, None])[:, 0])

    def _scene(self, subject: int, scene: Scene, values: Mapping[str, float]) -> Scene:
        """Add the effects that change no volume."""
        recipe, warp, known = self.recipe, scene.warp, DEFAULTS | dict(values)
        if recipe.has_tumor:
            site = self._site(
                subject, warp.anatomy, tuple(values[n] for n in POSITION if n in values)
            )
            shares = (
                known[f"tumor.{name}"] for name in ("volume", "core", "necrosis", "enhancement")
            )
            scene = replace(scene, tumor=Tumor(self._key(subject, "tumor.shape"), site, *shares))
        if recipe.contrasts:
            contrasts = Contrasts.draw(
                describe_tissue(warp.atlas), self._key(subject, "scan.sequences")
            )
            scene = replace(
                scene, contrasts=contrasts, channels=[*map(CONTRASTS.index, recipe.contrasts)]
            )
        names = ("scan.noise", "scan.bias", "scan.gamma", "scan.blur")
        if any(known[name] != DEFAULTS[name] for name in names):
            scene = replace(
                scene,
                scan=Scan(self._key(subject, "scan.patterns"), *(known[name] for name in names)),
            )

        stretch = head_stretch(values)
        if (stretch != 1).any() or recipe.field_of_view:
            warp = replace(
                warp, anatomy=warp.anatomy.stretched(stretch), grid_size=recipe.field_of_view
            )
        if (stretch.max() > HEADROOM or warp.margin or warp.grid_size) and warp.is_clipped(
            scene.edit.move
        ):
            causes = [
                f"{n} = {values[n]:.3g}" for n in values if n.startswith("anatomy.")
            ] or recipe.controlled
            raise UnreachableError(
                f"With {', '.join(causes) or 'this field_of_view'}, the brain does not fit in the"
                " image. Give the recipe a larger one, as in `anatomy: {field_of_view: [192, 256,"
                " 192]}`."
            )
        return replace(scene, warp=warp)

    def _key(self, subject: int, *names: str | int) -> Key:
        return self.seed, self.split, subject, *names


def head_stretch(values: Mapping[str, float]) -> np.ndarray:
    """How much longer `anatomy.size` and `anatomy.elongation` make the head along each axis."""
    size, elongation = values.get("anatomy.size", 1), values.get("anatomy.elongation", 1)
    return np.cbrt(size) * elongation ** np.array([-0.5, 1, -0.5])
