"""A recipe: everything that defines a population, apart from its seed."""

import copy
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from scar_datasets.anatomy.atlas import Atlas, load_atlas
from scar_datasets.anatomy.regions import SYNTHSEG, Regions
from scar_datasets.causal.equations import PythonEquation
from scar_datasets.causal.model import Model
from scar_datasets.causal.settings import CONTRASTS
from scar_datasets.errors import RecipeError, ScarError, suggest
from scar_datasets.inputs.checks import number, whole
from scar_datasets.inputs.yaml_text import MAX_BYTES, parse_yaml
from scar_datasets.simulate.random_recipe import random_equations

BUILT_IN = Path(__file__).parents[1] / "recipes"
DEFAULT_SPLITS = {"train": 1000, "validation": 100, "test": 200}
MAX_SIZE = 10**12
MAX_SPLITS = 20
MAX_SPREAD = 1.5
BAND_RANGE = (1, 12)
_KEYS = ("name", "description", "splits", "anatomy", "variables", "hidden", "bands", "contrasts")
_ANATOMY_KEYS = ("atlas", "spread", "field_of_view")


class Recipe:
    """A causal model over variables and brain regions. The arguments are the keys of the YAML.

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
        bands: Mapping[Any, float] | None = None,
        contrasts: Iterable[str] = (),
    ) -> None:
        if not isinstance(name, str) or not isinstance(description, str):
            raise RecipeError("`name` and `description` must be text.")
        self.name, self.description = name.strip(), description.strip()
        self.splits = _splits(_mapping("splits", splits) or DEFAULT_SPLITS)
        anatomy = _keys(_mapping("anatomy", anatomy), _ANATOMY_KEYS, "`anatomy`")
        self.atlas_source = str(anatomy.get("atlas", "default"))
        if self.atlas_source != "default":
            self.atlas_source = str(Path(self.atlas_source).expanduser().resolve())
        self.spread = number("spread", anatomy.get("spread", 1), 0, MAX_SPREAD)
        self.field_of_view = _field_of_view(anatomy.get("field_of_view"))
        regions = Regions(SYNTHSEG) if self.atlas_source == "default" else self.atlas.regions
        self.model = Model(_mapping("variables", variables), regions)
        self.hidden = self._hidden(hidden)
        self.bands = {
            self._region(typed): number(f"The band of {typed}", width, *BAND_RANGE)
            for typed, width in _mapping("bands", bands).items()
        }
        self.contrasts = _contrasts(contrasts) or (CONTRASTS if self.has_tumor else ())
        """The synthesised channels. Without any, the image is the template's own T1."""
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
        """Parse a recipe. The path of its atlas is relative to `folder`."""
        content = _keys(parse_yaml(text), _KEYS, "A recipe")
        anatomy = _keys(_mapping("anatomy", content.get("anatomy")), _ANATOMY_KEYS, "`anatomy`")
        if anatomy.get("atlas", "default") != "default":
            anatomy["atlas"] = folder / Path(str(anatomy["atlas"])).expanduser()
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
        if self.field_of_view:
            anatomy["field_of_view"] = list(self.field_of_view)
        content = {
            "name": self.name,
            "description": self.description,
            "splits": self.splits,
            "anatomy": anatomy,
            "variables": {name: variable.equation.text for name, variable in self.model.items()},
            "hidden": list(self.hidden),
            "bands": self.bands,
            "contrasts": list(self.contrasts),
        }
        content = {key: value for key, value in content.items() if value}
        return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=1000)

    @property
    def atlas(self) -> Atlas:
        return load_atlas(self.atlas_source)

    @property
    def reported(self) -> list[str]:
        """The variables that are not hidden."""
        return [name for name in self.model if name not in self.hidden]

    @property
    def controlled(self) -> list[str]:
        """The regions that have an equation."""
        return [name for name in self.model.regions if name in self.model]

    @property
    def has_tumor(self) -> bool:
        return "tumor.volume" in self.model

    @property
    def has_callables(self) -> bool:
        return any(isinstance(v.equation, PythonEquation) for v in self.model.values())

    def do(self, interventions: Mapping[Any, Any] | None) -> "Recipe":
        """Replace equations with numbers or other equations. Any region or setting can be set."""
        if interventions is None:
            return self
        new = self.model.replacements(interventions)
        if not self.has_tumor and "tumor.volume" in new:
            raise RecipeError(
                "`do` cannot give this recipe a tumor, since that would change its channels. "
                "Add the line `tumor.volume: 0` to it first."
            )
        old = {
            name: v.equation.function if isinstance(v.equation, PythonEquation) else v.equation.text
            for name, v in self.model.items()
        }
        changed = copy.copy(self)
        changed.model = Model(old | new, self.model.regions)
        texts = {name: changed.model[name].equation.text for name in new}
        changed.interventions = self.interventions | texts
        return changed

    def with_spread(self, spread: float | None) -> "Recipe":
        """The same recipe with more or less variation in anatomy; None keeps its own."""
        changed = copy.copy(self)
        if spread is not None:
            changed.spread = number("spread", spread, 0, MAX_SPREAD)
        return changed

    def _region(self, typed: str | int) -> str:
        regions = self.model.regions
        if not (region := regions.find(typed)):
            hint = suggest(str(typed), regions)
            raise RecipeError(f"`bands`: there is no region {typed!r}.{hint}")
        return region

    def _hidden(self, names: Iterable[str]) -> tuple[str, ...]:
        hidden = tuple(dict.fromkeys(map(self.model.lookup, _items("hidden", names))))
        for name in hidden:
            if name in self.model.regions:
                raise RecipeError(f"The region {name!r} cannot be hidden: the image shows it.")
        if len(hidden) == len(self.model):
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
