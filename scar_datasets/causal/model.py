"""A structural causal model: named equations, the graph that they imply, and its solution."""

import difflib
import graphlib
import keyword
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from scar_datasets.anatomy.regions import Regions, snake_case
from scar_datasets.causal.equations import Equation, PythonEquation, make_equation
from scar_datasets.causal.settings import MASS, POSITION, SETTINGS
from scar_datasets.errors import RecipeError, sentence, suggest

MAX_VARIABLES = 500
MAX_NAME = 64
BASELINE = "baseline"
Kind = Literal["variable", "region", "setting"]
Streams = Callable[[str, int], Sequence[float]]
"""Gives the first `n` uniform numbers of the named variable's stream."""
_RESERVED = (BASELINE, "id", "anatomy", "rng", "true", "false")
_SETTING_SPELLINGS = {
    snake_case(spelling): name
    for name in SETTINGS
    for spelling in (name, name.replace("tumor", "tumour"))
}


@dataclass(frozen=True)
class Variable:
    """One node of the graph."""

    name: str
    kind: Kind
    equation: Equation
    inputs: Mapping[str, str]
    """Each name in the equation, as typed, and the variable or `baseline` that it stands for."""

    @property
    def parents(self) -> list[str]:
        return [name for name in dict.fromkeys(self.inputs.values()) if name != BASELINE]

    @property
    def uses_baseline(self) -> bool:
        return BASELINE in self.inputs.values()


class Model(dict[str, Variable]):
    """The variables by name, in the order in which they were written."""

    def __init__(self, equations: Mapping[Any, Any], regions: Regions) -> None:
        if len(equations) > MAX_VARIABLES:
            raise RecipeError(f"{len(equations)} variables are over the limit of {MAX_VARIABLES}.")
        self.regions = regions
        sources = self._by_canonical_name(equations)
        super().__init__({name: self._variable(name, sources) for name in sources})
        self._check_tumor()
        sorter = graphlib.TopologicalSorter({name: self.parents(name) for name in self})
        try:
            self.order = list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise RecipeError(f"The equations form a cycle: {cycle}.") from None

    @cached_property
    def has_mass(self) -> bool:
        """Whether a tumor can displace tissue."""
        return MASS[0] in self and not any(self[n].equation.is_zero for n in MASS if n in self)

    def parents(self, name: str) -> list[str]:
        """The direct causes of a variable or a free region, those of its baseline included."""
        declared = self[name].parents if name in self else []
        if name in self and not self[name].uses_baseline:
            return declared
        shaping = ["anatomy.size", *((*MASS, *POSITION) if self.has_mass else ())]
        return declared + [cause for cause in shaping if cause in self and cause not in declared]

    def lookup(self, typed: str | int, *, undeclared: bool = False) -> str:
        """The variable that a user means; with `undeclared`, any region or setting will do."""
        name = self._canonical(typed)
        known = [*self, *self.regions, *SETTINGS] if undeclared else list(self)
        if name not in known:
            raise RecipeError(f"There is no variable {typed!r}.{suggest(name, known)}")
        return name

    def replacements(self, do: Mapping[Any, Any]) -> dict[str, Any]:
        """Check an intervention's names, and spell them as the model does."""
        if not isinstance(do, Mapping):
            raise RecipeError(f"`do` maps names to values, as in {{'A': 90}}, but is {do!r:.60}.")
        for typed in do:
            self.lookup(typed, undeclared=True)
        return self._by_canonical_name(do)

    def solve(
        self, baseline: Callable[[str, Mapping[str, float]], float], noise: Streams
    ) -> dict[str, float]:
        """Evaluate every equation. `baseline` gets a region, and the values of its parents."""
        values: dict[str, float] = {}
        for name in self.order:
            variable = self[name]
            known = {parent: values[parent] for parent in self.parents(name)}
            if variable.uses_baseline:
                known[BASELINE] = baseline(name, known)
            inputs = {typed: known[meant] for typed, meant in variable.inputs.items()}
            try:
                values[name] = value = variable.equation(inputs, partial(noise, name))
                _check_range(variable, value)
            except (ValueError, ArithmeticError) as error:
                given = ", ".join(f"{typed} = {value:g}" for typed, value in inputs.items())
                raise _in_variable(name, error, f" with {given}" if given else "") from error
        return {name: values[name] for name in self}

    def _canonical(self, typed: str | int) -> str:
        name = unicodedata.normalize("NFKC", str(typed)).strip()
        return self.regions.find(typed) or _SETTING_SPELLINGS.get(snake_case(name)) or name

    def _check_tumor(self) -> None:
        lesion = [name for name in self if name.startswith("tumor.")]
        if lesion and "tumor.volume" not in self:
            raise RecipeError(f"{lesion[0]} has no effect unless the recipe has a `tumor.volume`.")
        if 0 < sum(name in self for name in POSITION) < 3:
            raise RecipeError(f"A tumor's position needs all of {', '.join(POSITION)}.")

    def _by_canonical_name(self, equations: Mapping[Any, Any]) -> dict[str, Any]:
        spellings: dict[str, Any] = {}
        for typed in equations:
            name = self._canonical(typed)
            if name in spellings:
                raise RecipeError(f"{name!r} is given twice, as {spellings[name]!r} and {typed!r}.")
            spellings[name] = typed
        return {name: equations[typed] for name, typed in spellings.items()}

    def _variable(self, name: str, known: Mapping[str, Any]) -> Variable:
        kind: Kind = "setting" if name in SETTINGS else "variable"
        if name in self.regions:
            kind = "region"
        try:
            if kind == "variable":
                self._check_name(name)
            equation = make_equation(known[name])
            inputs = {typed: self._resolve(typed, name, known) for typed in equation.names}
            if isinstance(equation, PythonEquation):
                _check_defaults(equation.optional, known)
        except (ValueError, ArithmeticError) as error:
            raise _in_variable(name, error) from error
        return Variable(name, kind, equation, inputs)

    def _check_name(self, name: str) -> None:
        if name.lower() in _RESERVED or keyword.iskeyword(name):
            raise ValueError("this name is reserved; choose another")
        if not name.isidentifier() or len(name) > MAX_NAME:
            raise ValueError(
                f"a name is a region, a dotted setting, or up to {MAX_NAME} letters, digits and"
                " underscores that do not begin with a"
                f" digit.{suggest(name, [*self.regions, *SETTINGS])}"
            )
        if near := _misspelt_region(name, self.regions):
            raise ValueError(
                "it looks like a region but is none, so it would not change the image. Did you "
                f"mean {near}? If not, choose a name that is less like it"
            )

    def _resolve(self, typed: str, reader: str, known: Mapping[str, Any]) -> str:
        if typed.lower() == BASELINE:
            if reader not in self.regions:
                raise ValueError(f"only a region has a baseline.{suggest(reader, self.regions)}")
            return BASELINE
        name = self._canonical(typed)
        if name in known:
            return name
        if name in self.regions:
            raise ValueError(f"the region {name} is a parent, so add the line `{name}: baseline`")
        hint = suggest(typed, [*known, BASELINE, *self.regions])
        raise ValueError(f"{typed!r} is unknown.{hint}")


def _check_range(variable: Variable, value: float) -> None:
    if variable.kind == "region" and value <= 0:
        raise ValueError(f"a volume must be above 0 ml, but this is {value:g}")
    if variable.kind == "setting":
        _, low, high = SETTINGS[variable.name]
        if not low <= value <= high:
            raise ValueError(f"it must lie between {low:g} and {high:g}, but is {value:g}")


def _misspelt_region(name: str, regions: Regions) -> str | None:
    """A slip in a region's name would otherwise declare a plain variable, silently."""
    if sides := [found for side in ("left", "right") if (found := regions.find(f"{side}_{name}"))]:
        return " or ".join(sides)
    near = difflib.get_close_matches(name.lower(), regions, n=1, cutoff=0.92)
    return near[0] if near else None


def _check_defaults(optional: Iterable[str], known: Mapping[str, Any]) -> None:
    for name in optional:
        if name in known or name == BASELINE:
            raise ValueError(f"the parameter {name} is a parent, so it must not have a default")


def _in_variable(name: str, error: Exception, context: str = "") -> RecipeError:
    return RecipeError(f"Variable {name!r:.80}{context}: {sentence(error)}")
