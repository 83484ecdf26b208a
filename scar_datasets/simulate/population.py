"""From a subject's id to its spec: draw its anatomy and its noise, and solve its equations."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from propcache import cached_property

from scar_datasets.causal.model import Streams
from scar_datasets.causal.noise import Key, uniform_rows, uniforms
from scar_datasets.errors import RecipeError, UnreachableError
from scar_datasets.simulate.graph import node_link
from scar_datasets.simulate.recipe import Recipe
from scar_datasets.simulate.shaping import baseline_volume


@dataclass(frozen=True)
class Spec:
    """One subject as plain data. With its recipe, this decides every voxel."""

    seed: int
    split: str
    id: int
    variables: dict[str, float]
    """Hidden ones too."""

    @property
    def identity(self) -> Key:
        """What the keys of all its random numbers begin with."""
        return self.seed, self.split, self.id


@dataclass(frozen=True)
class Population:
    """All subjects of one split. It is small, so it is cheap to send to a worker process."""

    recipe: Recipe
    seed: int
    split: str

    @cached_property
    def dag(self) -> str:
        return json.dumps(node_link(self.recipe))

    def spec(
        self, subject: int, noise: Streams | None = None, only: Collection[str] | None = None
    ) -> Spec:
        """Solve a subject's equations. Its anatomy is drawn only if one of them reads `baseline`.

        Args:
            noise: In place of the subject's own.
            only: Solve no more than these variables need.
        """
        identity = self.seed, self.split, subject
        baseline = partial(baseline_volume, self.recipe, identity)
        observed = {name: float(own[0]) for name, own in self.observed([subject]).items()}
        with self.naming(subject):
            values = self.recipe.model.solve(baseline, noise or self.noise(subject), only, observed)
        return Spec(self.seed, self.split, subject, values)

    def scans(self, subjects: Sequence[int]) -> list[int]:
        """With real brains, the place in the bank of each subject's scan."""
        return [self.recipe.scan_of((self.seed, self.split, subject)) for subject in subjects]

    def observed(self, subjects: Sequence[int]) -> dict[str, np.ndarray]:
        """`[subjects]` for each `brain.*` variable, from the table of the real brains."""
        bank, names = self.recipe.bank, self.recipe.covariates
        scans = self.scans(subjects) if names else []
        return {n: np.array([bank.columns[n].values[s] for s in scans]) for n in names if bank}

    def noise(self, subject: int) -> Streams:
        return lambda name, count: uniforms((self.seed, self.split, subject, name), count).tolist()

    def noise_rows(self, subjects: Sequence[int], name: str, count: int) -> np.ndarray:
        """`[subjects, count]`: the first numbers of a variable's stream, for many subjects."""
        return uniform_rows((self.seed, self.split), subjects, (name,), count)

    def needs_anatomy(self, names: Collection[str]) -> bool:
        """Whether the named variables depend on any baseline."""
        model = self.recipe.model
        return any(model[name].uses_baseline for name in model.upstream(names))

    def columns(self, subjects: Sequence[int], names: Collection[str]) -> Mapping[str, np.ndarray]:
        """The values for many subjects at once, of variables that need no anatomy."""
        noise = partial(self.noise_rows, subjects)
        columns = self.recipe.model.solve_columns(
            lambda *_: np.empty(0), noise, len(subjects), names, self.observed(subjects)
        )
        for failed in np.flatnonzero(np.isnan([*columns.values()]).any(axis=0)):
            self.spec(subjects[failed], only=names)  # It raises, and says why.
        return columns

    @contextmanager
    def naming(self, subject: int) -> Iterator[None]:
        """Add the subject to the message of an error that its values cause."""
        try:
            yield
        except (RecipeError, UnreachableError) as error:
            raise type(error)(f"Subject {subject} of split {self.split!r}: {error}") from error
