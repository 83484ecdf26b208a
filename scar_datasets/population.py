"""From a subject's id to its plan: every number that defines it, but no voxel."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from scar_datasets.causal.graph import node_link
from scar_datasets.causal.recipe import Recipe
from scar_datasets.errors import RecipeError, UnreachableError
from scar_datasets.noise import uniforms
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.control import Control, Edit, make_control
from scar_datasets.render.grid import Grid
from scar_datasets.render.voxels import is_clipped, render

MIN_JACOBIAN = 0.005
MAX_ATTEMPTS = 100


@dataclass(frozen=True)
class Plan:
    """One subject, ready to be rendered on any grid."""

    id: int
    variables: dict[str, float]
    """Hidden ones too."""
    volumes: dict[str, float]
    baseline: dict[str, float]
    anatomy: Anatomy
    edit: Edit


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

    def plan(self, subject: int, noise: Callable[[str, int], Sequence[float]] | None = None) -> Plan:
        """Draw the anatomy, solve the equations, and find the edit that gives their volumes."""
        control = self.control
        regions = control.atlas.regions
        anatomy = self.anatomy(subject)
        survey = control.survey(anatomy)
        baseline = {name: int(survey.counts[label]) / 1000 for name, label in regions.items()}
        try:
            variables = self.recipe.model.solve(baseline, noise or self.noise(subject))
            edit, counts = control.solve(survey, {name: 1000 * variables[name] for name in control.bands})
            if control.margin and is_clipped(control.atlas, anatomy, edit, control.margin):
                raise UnreachableError(f"{', '.join(control.bands)} would grow out of the image.")
        except (RecipeError, UnreachableError) as error:
            raise type(error)(f"Subject {subject} of split {self.split!r}: {error}") from error
        volumes = {name: variables.get(name, int(counts[label]) / 1000) for name, label in regions.items()}
        return Plan(subject, variables, volumes, baseline, anatomy, edit)

    def render(self, plan: Plan, grid: Grid) -> dict[str, np.ndarray]:
        control = self.control
        return render(control.atlas, plan.anatomy, plan.edit, control.margin, grid)

    def anatomy(self, subject: int) -> Anatomy:
        """The subject's first draw of anatomy that neither folds nor leaves the image."""
        atlas = self.recipe.atlas
        for attempt in range(MAX_ATTEMPTS):
            anatomy = Anatomy.from_scores(atlas, self.scores(subject, attempt))
            if anatomy.least_jacobian() > MIN_JACOBIAN and not is_clipped(atlas, anatomy, Edit(), 0):
                return anatomy
        raise UnreachableError(
            f"Subject {subject} of split {self.split!r}: {MAX_ATTEMPTS} draws of its anatomy all "
            f"folded or left the image. This atlas needs a spread below {self.recipe.spread:g}."
        )

    def scores(self, subject: int, attempt: int = 0) -> np.ndarray:
        key = (self.seed, self.split, subject, "anatomy", attempt)
        return self.recipe.spread * ndtri(uniforms(key, self.recipe.atlas.modes))

    def noise(self, subject: int) -> Callable[[str, int], Sequence[float]]:
        return lambda name, count: uniforms((self.seed, self.split, subject, name), count).tolist()
