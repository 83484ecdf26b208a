"""A recipe: everything that defines a population, apart from its seed."""

import copy
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from scar_datasets.anatomy.atlas import Atlas, load_atlas
from scar_datasets.anatomy.brain import Brain
from scar_datasets.anatomy.freesurfer import REGIONS
from scar_datasets.anatomy.structures import Structures
from scar_datasets.anatomy.variation import Variation
from scar_datasets.brains.sources import DEFAULT_SPREAD, TEMPLATE, open_bank, relative_to
from scar_datasets.causal.equations import PythonEquation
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
from scar_datasets.simulate.lookalikes import check_lookalikes
from scar_datasets.simulate.names import Names
from scar_datasets.simulate.random_recipe import random_equations

Do = Mapping[Any, Any]
"""An intervention: names, and the numbers, formulas or callables that replace their equations."""
BUILT_IN = Path(__file__).parents[1] / "recipes"
DEFAULT_SPLITS = {"train": 1000, "validation": 100, "test": 200}
MAX_SIZE = 10**12
MAX_VARIABLES = 500
MAX_SPLITS = 20
MAX_SPREAD = 1.5
BAND_RANGE = (1, 12)
_KEYS = (
    "name",
    "description",
    "splits",
    "anatomy",
    "variables",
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
        variables: Mapping[Any, Any],
        name: str = "recipe",
        description: str = "",
        splits: Mapping[str, int] | None = None,
        anatomy: Mapping[str, Any] | None = None,
        hidden: Iterable[str] = (),
        groups: Mapping[str, Iterable[str | int]] | None = None,
        bands: Mapping[Any, float] | None = None,
        contrasts: Iterable[str] = (),
        _plain: Collection[str] = (),
    ) -> None:
        if not isinstance(name, str) or not isinstance(description, str):
            raise RecipeError("`name` and `description` must be text.")
        self.name, self.description = name.strip(), description.strip()
        self.splits = _splits(_mapping("splits", splits) or DEFAULT_SPLITS)
        anatomy = _keys(_mapping("anatomy", anatomy), _ANATOMY_KEYS, "`anatomy`")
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
        self.field_of_view = _field_of_view(anatomy.get("field_of_view"))
        regions = REGIONS if self.atlas_source == "default" else self.atlas.brain.regions
        neighbours = str(anatomy.get("neighbours", "held"))
        self.neighbours = one_of("neighbours", neighbours, ("held", "free"), RecipeError)
        own = {str(n): _members(n, members) for n, members in _mapping("groups", groups).items()}
        parcellation = (
            self.bank.parcellation if self.bank else "muse" * (self.atlas_source == "default")
        )
        structures = Structures(regions, parcellation=parcellation, groups=own)
        self.wants_parcels = _wants_parcels(anatomy.get("parcels", False), structures)
        self.names = Names(
            structures, all_effects(), _plain, self.bank.columns if self.bank else ()
        )
        self.bands = {
            self._region(typed): number(f"The band of {typed}", width, *BAND_RANGE)
            for typed, width in _mapping("bands", bands).items()
        }
        if self.bands and self.neighbours == "held":
            warnings.warn(
                "`bands` has no effect without `neighbours: free`; remove it.", stacklevel=2
            )
            self.bands = {}
        self.contrasts = _contrasts(contrasts)
        """The synthesised channels. Without any, the image is the brain's own T1."""
        self._set_equations({}, self.names.by_canonical_name(_mapping("variables", variables)))
        check_lookalikes(self.model, self.names)
        if self.bank:
            self.bank.split_people(self.splits)
        self._settle_field_of_view(may_grow=True)
        self.hidden = self._hidden(hidden)
        self.interventions: dict[str, str] = {}
        """The equations that `do` has put in."""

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
        content = _keys(parse_yaml(text), _KEYS, "A recipe")
        anatomy = _keys(_mapping("anatomy", content.get("anatomy")), _ANATOMY_KEYS, "`anatomy`")
        if anatomy.get("atlas", "default") != "default":
            anatomy["atlas"] = folder / Path(str(anatomy["atlas"])).expanduser()
        anatomy["brains"] = relative_to(folder, anatomy.get("brains"))
        content["name"] = content.get("name") or name
        content.setdefault("variables", {})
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
        if self.field_of_view:
            anatomy["field_of_view"] = list(self.field_of_view)
        content = {
            "name": self.name,
            "description": self.description,
            "splits": self.splits,
            "anatomy": anatomy,
            "groups": self.names.structures.groups,
            "variables": {name: variable.equation.text for name, variable in self.declared.items()},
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
        changed = copy.copy(self)
        changed.bank = self.bank and self.bank.without_names()
        return changed

    @property
    def reported(self) -> list[str]:
        """The variables that are not hidden."""
        return [name for name in self.declared if name not in self.hidden]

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
        return any(isinstance(v.equation, PythonEquation) for v in self.model.values())

    def do(self, interventions: Do | None) -> "Recipe":
        """Replace equations with numbers or other equations. Any region or setting can be set.

        Raises:
            RecipeError: A name or an equation is wrong, or samples would gain a key or a channel.
        """
        if interventions is None:
            return self
        new, changed = self.replacements(interventions), copy.copy(self)
        changed._set_equations(self.declared, new)
        for effect in changed.effects:
            is_new = effect.name not in self.effect_versions
            if (
                is_new
                and effect.variables
                and (effect.outputs or changed.contrasts != self.contrasts)
            ):
                name, setting = next(iter(effect.settings_for(self.names.regions).items()))
                raise RecipeError(
                    f"`do` cannot add the effect {effect.name!r} to this recipe, since its samples"
                    f" would change in form. Add the line `{name}: {setting.default:g}` first."
                )
        changed._settle_field_of_view(may_grow=False)
        texts = {name: changed.model[name].equation.text for name in new}
        changed.interventions = self.interventions | texts
        return changed

    def replacements(self, interventions: Do) -> dict[str, Any]:
        """Check an intervention's names, and spell them as the recipe does."""
        if not isinstance(interventions, Mapping):
            raise RecipeError(
                f"`do` maps names to values, as in {{'A': 90}}, but is {interventions!r:.60}."
            )
        for typed in interventions:
            if (name := self.names.canonical(typed)) in self.names.covariates.values():
                covariate(name, None)  # It raises, and says why.
            self.names.look_up(
                typed, {**self.model, **self.names.structures, **self.names.settings}
            )
        return self.names.by_canonical_name(interventions)

    def with_spread(self, spread: float | None) -> "Recipe":
        """The same recipe with more or less variation in anatomy; None keeps its own."""
        changed = copy.copy(self)
        if spread is not None:
            changed.spread = number("spread", spread, 0, MAX_SPREAD)
        return changed

    def _set_equations(self, kept: Mapping[str, Variable], new: Mapping[str, Any]) -> None:
        """Compile the `new` equations, and work out the effects and the model that follow."""
        declared = {**kept, **new}
        if len(declared) > MAX_VARIABLES:
            raise RecipeError(f"{len(declared)} variables are over the limit of {MAX_VARIABLES}.")
        variables = {**kept, **{n: self.names.variable(n, new[n], declared) for n in new}}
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

    def _settle_field_of_view(self, *, may_grow: bool) -> None:
        """Name one if an effect wants room. Under `do`, samples keep their shape even so."""
        room = [*map(sum, zip(*(effect.room for effect in self.effects), strict=True))]
        if any(room) and not self.field_of_view:
            sides = self.typical_brain[1].field_of_view
            self.field_of_view = tuple((sides + room if may_grow else sides).tolist())

    def _region(self, typed: str | int) -> str:
        regions = self.names.regions
        if not (region := regions.find(typed)):
            hint = suggest(str(typed), regions)
            raise RecipeError(f"`bands`: there is no region {typed!r}.{hint}")
        return region

    def _hidden(self, names: Iterable[str]) -> tuple[str, ...]:
        hidden = tuple(
            dict.fromkeys(self.names.look_up(n, self.model) for n in _items("hidden", names))
        )
        for name in hidden:
            if self.model[name].kind in ("region", "reading"):
                raise RecipeError(f"The region {name!r} cannot be hidden: the image shows it.")
        if len(hidden) == len(self.declared):
            raise RecipeError("A recipe needs at least one variable that is not hidden.")
        return hidden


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


def _mapping(key: str, value: Any) -> Mapping[Any, Any]:
    if value and not isinstance(value, Mapping):
        raise RecipeError(f"`{key}` must map names to values, but is {value!r:.60}.")
    return value or {}


def _items(key: str, value: Any) -> list[str]:
    """A list, which may also be written as `a, b` without its brackets."""
    if value and (isinstance(value, Mapping) or not isinstance(value, Iterable)):
        raise RecipeError(f"`{key}` must be a list, but is {value!r:.60}.")
    return re.findall(r"[^,\s]+", value) if isinstance(value, str) else [*map(str, value or ())]


def _members(group: str, typed: Any) -> list[str]:
    """A group's list. Its names may have spaces, so without brackets only commas part them."""
    if isinstance(typed, str):
        return [name for name in typed.split(",") if name.strip()]
    return _items(f"groups.{group}", typed)


def _wants_parcels(value: Any, structures: Structures) -> bool:
    answer = one_of("parcels", str(value), ("true", "false", "yes", "no"), RecipeError)
    if (wanted := answer in ("true", "yes")) and not structures.parcellation:
        raise RecipeError(
            "`parcels: true` needs the default template, or scans whose labels all have parcels."
        )
    return wanted


def _contrasts(names: Iterable[str]) -> tuple[str, ...]:
    contrasts = tuple(name.lower() for name in _items("contrasts", names))
    if len(set(contrasts) & set(CONTRASTS)) < len(contrasts):
        raise RecipeError(
            f"`contrasts` lists each of {', '.join(CONTRASTS)} at most once, not {contrasts!r:.80}."
        )
    return contrasts


def _field_of_view(sides: Any) -> tuple[int, ...] | None:
    checked = [whole("A side of field_of_view", n, 16, 320) for n in _items("field_of_view", sides)]
    if checked and (len(checked) != 3 or any(side % 2 for side in checked)):
        raise RecipeError(f"`field_of_view` is three even lengths in mm, not {checked}.")
    return tuple(checked) or None


def _keys(mapping: Mapping[Any, Any], known: tuple[str, ...], owner: str) -> dict[str, Any]:
    """Lower-case the keys, and refuse one that is unknown or repeated."""
    content: dict[str, Any] = {}
    for typed, value in mapping.items():
        key = str(typed).strip().lower()
        if key not in known:
            hint = suggest(key, known) or f" It has {', '.join(known)}."
            raise RecipeError(f"{owner} has no key {typed!r:.60}.{hint}")
        if key in content:
            raise RecipeError(f"{key!r} is given twice.")
        content[key] = value
    return content


def _splits(sizes: Mapping[Any, Any]) -> dict[str, int]:
    splits = {
        str(name).lower(): whole(f"The size of {name!r}", n, 1, MAX_SIZE)
        for name, n in sizes.items()
    }
    if len(splits) != len(sizes) or len(splits) > MAX_SPLITS:
        raise RecipeError(f"`splits` takes up to {MAX_SPLITS} different names.")
    for name in splits:
        if not re.fullmatch(r"[a-z0-9_]{1,40}", name) or name == "all":
            raise RecipeError(
                f"A split is named with letters, digits and _, and not 'all': {name!r}."
            )
    return splits
