"""A recipe: everything that defines a population, apart from its seed."""

import copy
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from scar_datasets.anatomy.atlas import Atlas, load_atlas
from scar_datasets.anatomy.brain import Brain
from scar_datasets.anatomy.freesurfer import REGIONS
from scar_datasets.anatomy.structures import Structures
from scar_datasets.anatomy.variation import Variation
from scar_datasets.brains.sources import DEFAULT_SPREAD, TEMPLATE, open_bank, relative_to
from scar_datasets.causal.categories import find_levels
from scar_datasets.causal.equations import Amended, Sources, is_python, make_equation
from scar_datasets.causal.model import Model, Variable
from scar_datasets.causal.noise import Key
from scar_datasets.effects.effect import Output, Setup
from scar_datasets.effects.registry import all_effects
from scar_datasets.effects.volume.volume import VolumeControl
from scar_datasets.errors import RecipeError, ScarError, suggest
from scar_datasets.inputs.checks import number, one_of, whole
from scar_datasets.inputs.yaml_text import MAX_BYTES, parse_yaml
from scar_datasets.sample import CONTRASTS
from scar_datasets.simulate.covariates import covariate, with_covariates
from scar_datasets.simulate.design import SELECT, read_design, write_design
from scar_datasets.simulate.lookalikes import check_lookalikes
from scar_datasets.simulate.names import Names
from scar_datasets.simulate.random_recipe import random_equations
from scar_datasets.simulate.recipe_keys import (
    check_keys,
    items,
    mapping,
    read_contrasts,
    read_field_of_view,
    read_members,
    read_parcels,
    read_splits,
)

Do = Mapping[Any, Any]
"""An intervention: names, and the numbers, formulas or callables that replace their equations."""
BUILT_IN = Path(__file__).parents[1] / "recipes"
DEFAULT_SPLITS = {"train": 1000, "validation": 100, "test": 200}
MAX_VARIABLES = 500
MAX_SPREAD = 1.5
BAND_RANGE = (1, 12)
_KEYS = (
    "name",
    "description",
    "splits",
    "anatomy",
    "variables",
    "visits",
    "select",
    "missing",
    "do",
    "hidden",
    "groups",
    "bands",
    "contrasts",
)
_ANATOMY_KEYS = ("atlas", "brains", "spread", "field_of_view", "neighbours", "parcels")


class Recipe:
    """A causal model over variables and brain regions. The arguments are the keys of the YAML.

    Raises:
        RecipeError: A key, a name or an equation is malformed, or the equations form a cycle.

    >>> recipe = Recipe(variables={"A": "normal(0, 1)", "Left-Caudate": "baseline * 1.1 ** A"})
    >>> recipe.model["left_caudate"].parents
    ['A']
    >>> recipe.do({"left_caudate": 3}).model["left_caudate"].parents
    []
    """

    def __init__(
        self,
        *,
        variables: Mapping[Any, Any] | None = None,
        name: str = "recipe",
        description: str = "",
        splits: Mapping[str, Any] | None = None,
        anatomy: Mapping[str, Any] | None = None,
        visits: Mapping[str, Any] | None = None,
        select: Any = None,
        missing: Mapping[Any, Any] | None = None,
        do: Do | Sequence[Do] = (),
        hidden: Iterable[str] = (),
        groups: Mapping[str, Iterable[str | int]] | None = None,
        bands: Mapping[Any, float] | None = None,
        contrasts: Iterable[str] = (),
        _plain: Collection[str] = (),
    ) -> None:
        if not isinstance(name, str) or not isinstance(description, str):
            raise RecipeError("`name` and `description` must be text.")
        self.name, self.description = name.strip(), description.strip()
        self.splits, split_do = read_splits(mapping("splits", splits) or DEFAULT_SPLITS)
        anatomy = check_keys(mapping("anatomy", anatomy), _ANATOMY_KEYS, "`anatomy`")
        self.atlas_source = str(anatomy.get("atlas", "default"))
        if self.atlas_source != "default":
            self.atlas_source = str(Path(self.atlas_source).expanduser().resolve())
        brains = anatomy.get("brains") or TEMPLATE
        if self.atlas_source != "default" and str(brains).strip().lower() != TEMPLATE:
            raise RecipeError("Real `brains` vary by the default atlas's modes; leave out `atlas`.")
        self.bank = open_bank(brains)
        """The real brains that subjects start from, or None for the atlas's template."""
        spread = anatomy.get("spread", DEFAULT_SPREAD if self.bank else 1)
        self.spread = number("spread", spread, 0, MAX_SPREAD)
        self.field_of_view = read_field_of_view(anatomy.get("field_of_view"))
        regions = REGIONS if self.atlas_source == "default" else self.atlas.brain.regions
        neighbours = str(anatomy.get("neighbours", "held"))
        self.neighbours = one_of("neighbours", neighbours, ("held", "free"), RecipeError)
        own = {str(n): read_members(n, members) for n, members in mapping("groups", groups).items()}
        parcellation = (
            self.bank.parcellation if self.bank else "muse" * (self.atlas_source == "default")
        )
        structures = Structures(regions, parcellation=parcellation, groups=own)
        self.wants_parcels = read_parcels(anatomy.get("parcels", False), structures)
        self.names = Names(
            structures, all_effects(), _plain, self.bank.columns if self.bank else ()
        )
        self.bands = {
            self._region(typed): number(f"The band of {typed}", width, *BAND_RANGE)
            for typed, width in mapping("bands", bands).items()
        }
        if self.bands and self.neighbours == "held":
            warnings.warn(
                "`bands` has no effect without `neighbours: free`; remove it.", stacklevel=2
            )
            self.bands = {}
        self.contrasts = read_contrasts(contrasts)
        """The synthesised channels. Without any, the image is the brain's own T1."""
        self.design, equations = read_design(
            self.names, variables, visits, select, missing, split_do
        )
        self.names.design_kinds, self.names.has_visits = self.design.kinds, bool(self.design.visits)
        observed = self.bank.levels if self.bank else {}
        self.names.levels = find_levels(equations, self.names.canonical, observed)
        self._set_equations({}, equations)
        check_lookalikes(self.model, self.names)
        if self.bank:
            self.bank.split_people(self.splits)
        self.hidden = self._hidden(hidden)
        self.interventions: dict[str, str] = {}
        """The equations that `do` has put in."""
        self.environment: dict[str, str] = {}
        """Those that a split has put in, once `for_split` has chosen one."""
        self._history: tuple[Do, ...] = ()
        self._written: Recipe | None = None
        """The recipe before any split or `do` changed it, if one has."""
        self._factual: Recipe | None = None
        self._visits: tuple[Recipe, ...] = ()
        """Each visit's recipe, where an intervention starts after the first."""
        rooms = [e.room for own in (self, *map(self.for_split, split_do)) for e in own.effects]
        if any(map(any, rooms)) and not self.field_of_view:
            self.field_of_view = self._usual_field_of_view(map(max, *rooms))
        if steps := [do] if isinstance(do, Mapping) else do:
            written = copy.copy(self)
            vars(self).update(vars(reduce(Recipe.do, steps, written)))

    def __repr__(self) -> str:
        return f"Recipe({self.name!r}, variables={list(self.model)})"

    @classmethod
    def load(cls, source: "str | Path | Recipe") -> "Recipe":
        """Open a built-in recipe (`scar/chain`, or just `chain`) or a YAML file."""
        if isinstance(source, Recipe):
            return source
        path = locate(source)
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            hint = suggest(str(source), built_in_recipes())
            raise RecipeError(f"Cannot read the recipe {path}: {error.strerror}.{hint}") from None
        try:
            return cls.from_yaml(text, folder=path.parent, name=path.stem)
        except ScarError as error:
            raise type(error)(f"{path.name}: {error}") from None

    @classmethod
    def from_yaml(
        cls, text: str | bytes, *, folder: Path = Path(), name: str = "recipe"
    ) -> "Recipe":
        """Parse a recipe. The paths of its atlas and its brains are relative to `folder`."""
        content = check_keys(parse_yaml(text), _KEYS, "A recipe")
        anatomy = check_keys(mapping("anatomy", content.get("anatomy")), _ANATOMY_KEYS, "`anatomy`")
        if anatomy.get("atlas", "default") != "default":
            anatomy["atlas"] = folder / Path(str(anatomy["atlas"])).expanduser()
        anatomy["brains"] = relative_to(folder, anatomy.get("brains"))
        content["name"] = content.get("name") or name
        content["anatomy"] = anatomy
        return cls(**content)

    @classmethod
    def random(
        cls,
        variables: int = 4,
        regions: int = 3,
        *,
        density: float = 0.4,
        mechanism: str = "linear",
        noise: str = "uniform",
        spread: float = 0.3,
        seed: int = 0,
    ) -> "Recipe":
        """A random graph whose volumes are within reach.

        Args:
            variables: How many plain variables, which are named X1, X2, ...
            regions: How many deep regions, up to 16.
            density: The chance that a pair of nodes has an edge.
            mechanism: `linear` or `nonlinear`.
            noise: `uniform`, `normal`, `laplace` or `exponential`.
        """
        spread = number("spread", spread, 0, MAX_SPREAD)
        return cls(
            name=f"random_{seed}",
            description=(
                f"A random graph of density {density}, with {mechanism} mechanisms and {noise}"
                " noise."
            ),
            anatomy={"spread": spread},
            variables=random_equations(variables, regions, density, mechanism, noise, spread, seed),
        )

    def to_yaml(self, *, atlas: str | None = None) -> str:
        """The recipe as text, interventions included. A callable appears by its name alone."""
        anatomy: dict[str, Any] = {"atlas": atlas or self.atlas_source, "spread": self.spread}
        if self.bank:
            anatomy["brains"] = self.bank.source
        anatomy["neighbours"] = self.neighbours
        if self.wants_parcels:
            anatomy["parcels"] = True
        # An effect that `do` brought got no room, and must get none when this is read.
        if self.field_of_view or any(any(effect.room) for effect in self.effects):
            anatomy["field_of_view"] = list(self.field_of_view or self._usual_field_of_view())
        # Most interventions just replace equations. The others must be replayed in order.
        is_simple = self.design.is_plain and not self.names.levels
        is_simple &= not any(isinstance(v.equation, Amended) for v in self.declared.values())
        shown, own = self if is_simple else self._written or self, self.design.split_do
        content = {
            "name": self.name,
            "description": self.description,
            "splits": {
                name: {"size": size, "do": _texts(own[name])} if name in own else size
                for name, size in self.splits.items()
            },
            "anatomy": anatomy,
            "groups": self.names.structures.groups,
            **write_design(self.design, {n: v.equation.text for n, v in shown.declared.items()}),
            "do": [] if shown is self else [*map(_texts, self._history)],
            "hidden": list(self.hidden),
            "bands": self.bands,
            "contrasts": list(self.contrasts),
        }
        content = {key: value for key, value in content.items() if value}
        return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=1000)

    @property
    def atlas(self) -> Atlas:
        return load_atlas(self.atlas_source)

    def scan_of(self, identity: Key) -> int:
        """With real brains, the place in the bank of the scan that a subject starts from."""
        assert self.bank
        return self.bank.choose(self.splits, identity)

    def brain_of(self, identity: Key) -> tuple[Brain, Variation]:
        """The brain that a subject starts from, and the variation around it."""
        return self.bank.load(self.scan_of(identity)) if self.bank else self.typical_brain

    @property
    def typical_brain(self) -> tuple[Brain, Variation]:
        """The template, or the real brain that stands for the others in the graph and schema."""
        if self.bank:
            return self.bank.load(self.bank.typical)
        return self.atlas.brain, self.atlas.variation

    @property
    def covariates(self) -> list[str]:
        """The variables that are columns of the real brains' table."""
        return [name for name in self.model if name in self.bank.columns] if self.bank else []

    def without_names(self) -> "Recipe":
        """The same recipe as it is stored: without a user's path, or their names for people."""
        return self._with(bank=self.bank and self.bank.without_names())

    @property
    def reported(self) -> list[str]:
        """The variables that are not hidden."""
        unreported = {*self.hidden, *self.design.kinds}
        return [name for name in self.at(0).declared if name not in unreported]

    @property
    def factual(self) -> "Recipe":
        """The recipe without what `do` has put in."""
        return self._factual or self

    def at(self, visit: int | None) -> "Recipe":
        """The equations and effects at one visit. A recipe's own are those of the last."""
        return self._visits[visit or 0] if self._visits else self

    def for_split(self, split: str) -> "Recipe":
        """The recipe with a split's own mechanisms, and then the interventions that it had."""
        if not self.design.split_do:
            return self
        written = self._written or self
        new = written.replacements(self.design.split_do.get(split, {}))
        own = written._intervene(new)
        own.environment, own.interventions, own._history = _texts(new), {}, ()
        return reduce(Recipe.do, self._history, own)

    @property
    def controlled(self) -> list[str]:
        """The regions, parcels and groups that have an equation."""
        return self.volume.variables if self.volume else []

    @property
    def structures(self) -> list[str]:
        """The regions, parcels and groups that it names, with an equation or without."""
        return [*self.volume.variables, *self.volume.readings] if self.volume else []

    @property
    def outputs(self) -> dict[str, Output]:
        """The keys that its effects add to a sample."""
        return {key: output for effect in self.effects for key, output in effect.outputs.items()}

    @property
    def effect_versions(self) -> dict[str, int]:
        return {effect.name: effect.version for effect in self.effects}

    @property
    def has_callables(self) -> bool:
        recipes = [self, *self._visits]
        if not self.design.is_plain or self.names.levels:  # Then all of its past is stored.
            recipes.append(self._written or self)
            steps = (*self._history, *self.design.split_do.values())
            if any(callable(source) for step in steps for source in step.values()):
                return True
        return any(is_python(v.equation) for recipe in recipes for v in recipe.model.values())

    def do(self, interventions: Do | None) -> "Recipe":
        """Replace equations with numbers or other equations. Any region or setting can be set.

        In a new equation, the variable's own name is its usual value. With visits, the name
        `dose@2` sets `dose` from visit 2 on.

        Raises:
            RecipeError: A name or an equation is wrong, or samples would gain a key or a channel.
        """
        if interventions is None or interventions == {}:
            return self
        new = self.replacements(interventions)
        if SELECT in self.design.kinds and any(key.partition("@")[0] == SELECT for key in new):
            raise RecipeError(
                "`do` keeps the same people, so it cannot set `select`. Use `cohort.everyone()`, or"
                " a split with a `do` of its own."
            )
        changed = self._intervene(new)
        changed.interventions, changed._history = (
            self.interventions | _texts(new),
            (*self._history, Sources(new)),
        )
        changed.environment, changed._factual = self.environment, self.factual
        return changed

    def replacements(self, interventions: Do) -> dict[str, Any]:
        """Check an intervention's names, and spell them as the recipe does."""
        if not isinstance(interventions, Mapping):
            raise RecipeError(
                f"`do` maps names to values, as in {{'A': 90}}, but is {interventions!r:.60}."
            )
        known, new = {**self.model, **self.names.structures, **self.names.settings}, {}
        for typed, source in interventions.items():
            plain, is_timed, start = str(typed).partition("@")
            if (name := self.names.canonical(plain)) in self.names.covariates.values():
                covariate(name, None)  # It raises, and says why.
            key = self.names.look_up(plain, known)
            if is_timed and not self.design.is_of_visit(name):
                raise RecipeError(
                    f"{name} is not a variable of `visits`, so it cannot start at one."
                )
            if is_timed and (
                first := whole(f"The visit in {typed}", start, 0, self.design.visits - 1)
            ):
                key = f"{name}@{first}"
            if key in new:
                raise RecipeError(f"{key!r} is given twice.")
            new[key] = source
        return new

    def with_spread(self, spread: float | None) -> "Recipe":
        """The same recipe with more or less variation in anatomy; None keeps its own."""
        return (
            self if spread is None else self._with(spread=number("spread", spread, 0, MAX_SPREAD))
        )

    def _with(self, **attributes: Any) -> "Recipe":
        """A copy with other attributes, in the recipes that it stems from too."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        changed._written = self._written and self._written._with(**attributes)
        changed._factual = self._factual and self._factual._with(**attributes)
        changed._visits = tuple(recipe._with(**attributes) for recipe in self._visits)
        return changed

    def _intervene(self, new: Mapping[str, Any]) -> "Recipe":
        """Apply checked replacements, each from its own visit on."""
        starts = sorted((int(key.partition("@")[2] or 0), key) for key in new)
        is_staged = bool(self._visits) or any(start for start, _ in starts)
        stages: dict[Any, Recipe] = {}
        by_visit = []
        for visit in range(self.design.visits if is_staged else 1):
            before, keys = self.at(visit), tuple(key for start, key in starts if start <= visit)
            if (before, keys) not in stages:
                ordered = keys if is_staged else new
                stages[before, keys] = before._replace(
                    {k.partition("@")[0]: new[k] for k in ordered}
                )
            by_visit.append(stages[before, keys])
        changed = copy.copy(by_visit[-1])
        changed._visits, changed._written = tuple(by_visit) * is_staged, self._written or self
        return changed

    def _replace(self, new: Mapping[str, Any]) -> "Recipe":
        changed = copy.copy(self)
        changed._visits, changed._written, changed._factual = (), None, None
        changed._set_equations(self.declared, new)
        for effect in changed.effects:
            changes_form = effect.outputs or changed.contrasts != self.contrasts
            if effect.name not in self.effect_versions and effect.variables and changes_form:
                name, setting = next(iter(effect.settings_for(self.names.regions).items()))
                raise RecipeError(
                    f"`do` cannot add the effect {effect.name!r} to this recipe, since its samples"
                    f" would change in form. Add the line `{name}: {setting.default:g}` first."
                )
        return changed

    def _set_equations(self, kept: Mapping[str, Variable], new: Mapping[str, Any]) -> None:
        """Compile the `new` equations, and work out the effects and the model that follow."""
        declared = {**kept, **new}
        if len(declared) > MAX_VARIABLES:
            raise RecipeError(f"{len(declared)} variables are over the limit of {MAX_VARIABLES}.")
        variables = dict(kept)
        for name, source in new.items():
            usual = kept.get(name)
            if kept and not usual:
                usual = self.names.variable(name, self.names.neutral(name), declared)
            variables[name] = self.names.variable(name, source, declared, usual)
        variables = with_covariates(variables, self.bank)
        self.declared = variables
        """The variables that have an equation. `model` also has the volumes that they read."""
        setup = Setup(
            variables=variables,
            regions=self.names.regions,
            bands=self.bands,
            contrasts=self.contrasts,
            structures=self.names.structures,
            neighbours=self.neighbours,
            wants_parcels=self.wants_parcels,
        )
        if any(effect.needs_contrasts and effect.is_used(setup) for effect in self.names.effects):
            self.contrasts = self.contrasts or CONTRASTS
            setup = replace(setup, contrasts=self.contrasts)
        self.effects = [effect(setup) for effect in self.names.effects if effect.is_used(setup)]
        self.volume = next((e for e in self.effects if isinstance(e, VolumeControl)), None)
        causes = [cause for effect in self.effects for cause in effect.volume_causes()]
        self.model = self._model(variables, causes)
        self.design.check(self.model)
        self.defaults = {n: value for n, value in self.names.defaults.items() if n not in variables}
        """The settings that have no equation."""

    def _model(self, variables: dict[str, Variable], causes: list[str]) -> Model:
        """The equations, with a variable for each volume that is read but has no equation."""
        if not self.volume or not self.volume.readings:
            return Model(variables, causes)
        readings = {
            n: self.names.reading(n, self.volume.read_after(n)) for n in self.volume.readings
        }
        try:
            return Model(variables | readings, causes)
        except RecipeError as error:
            if not (name := next((n for n in readings if f" {n} ->" in str(error)), None)):
                raise
            raise RecipeError(
                f"{error} {name} has no equation, so it can change with the region before it. To"
                f" hold it, add the line `{name}: baseline`."
            ) from None

    def _usual_field_of_view(self, room: Iterable[int] = (0, 0, 0)) -> tuple[int, ...]:
        return tuple((self.typical_brain[1].field_of_view + list(room)).tolist())

    def _region(self, typed: str | int) -> str:
        regions = self.names.regions
        if not (region := regions.find(typed)):
            hint = suggest(str(typed), regions)
            raise RecipeError(f"`bands`: there is no region {typed!r}.{hint}")
        return region

    def _hidden(self, names: Iterable[str]) -> tuple[str, ...]:
        hidden = tuple(
            dict.fromkeys(self.names.look_up(n, self.model) for n in items("hidden", names))
        )
        for name in hidden:
            if self.model[name].kind in ("region", "reading"):
                raise RecipeError(f"The region {name!r} cannot be hidden: the image shows it.")
        if len({*hidden, *self.design.kinds}) >= len(self.declared):
            raise RecipeError("A recipe needs at least one variable that is not hidden.")
        return hidden


def _texts(do: Do) -> dict[str, str]:
    """An intervention as it is shown and stored."""
    return {
        str(name): " ".join(source.split())
        if isinstance(source, str)
        else make_equation(source).text
        for name, source in do.items()
    }


def built_in_recipes() -> list[str]:
    """The names of the recipes that ship with the package."""
    return sorted(f"scar/{path.stem}" for path in BUILT_IN.glob("*.yaml"))


def locate(source: str | Path) -> Path:
    """The path that a source stands for. `scar/NAME` is always built in, and `./...` never is."""
    if not isinstance(source, str | Path):
        raise RecipeError(f"A source is a name, a path or a Recipe, but this is {source!r:.60}.")
    if isinstance(source, str):
        name, known = f"scar/{source.removeprefix('scar/').lower()}", built_in_recipes()
        if name in known:
            return BUILT_IN / f"{name.removeprefix('scar/')}.yaml"
        if source.startswith("scar/"):
            raise RecipeError(
                f"There is no built-in recipe {source!r}.{suggest(name, known)} "
                f"There are {', '.join(known)}; for a path, write ./{source}."
            )
    return Path(source).expanduser()
