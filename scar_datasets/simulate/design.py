"""A recipe's study design: who is in it, when they are scanned, and what goes unrecorded.

Each of those is a variable of the model like any other, which is 0 or 1: `select`, `attend`, and
`missing.NAME`. With visits, the model is solved once for each, and its variables are of two kinds:
the person's, which come out the same every time, and the visit's, which have new noise.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scar_datasets.causal.model import VISIT, Model, in_variable
from scar_datasets.errors import RecipeError
from scar_datasets.inputs.checks import whole
from scar_datasets.simulate.names import Names
from scar_datasets.simulate.recipe_keys import check_keys, mapping

SELECT, ATTEND, MISSING = "select", "attend", "missing."
DESIGN_KINDS = {SELECT: "selection", ATTEND: "attendance", MISSING: "missingness"}
MAX_VISITS = 30


@dataclass(frozen=True)
class Design:
    """Which of a recipe's variables play a part in its design."""

    visits: int = 0
    """How many are planned for each person; 0 for a study without visits."""
    of_person: frozenset[str] = frozenset()
    """With visits, the variables that are the person's."""
    kinds: Mapping[str, str] = field(default_factory=dict)
    """The variables that the design adds, each with a value of `DESIGN_KINDS`."""
    split_do: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)
    """The splits that have mechanisms of their own."""

    @property
    def is_plain(self) -> bool:
        return not self.kinds and not self.split_do

    @property
    def missing(self) -> list[str]:
        """The variables that may go unrecorded."""
        return [name.removeprefix(MISSING) for name in self.kinds if name.startswith(MISSING)]

    def is_of_visit(self, name: str) -> bool:
        return bool(self.visits) and name not in self.of_person

    def at_visit(self, name: str, visit: int | None) -> str:
        """A variable's name in the unrolled graph, which also names its noise."""
        return f"{name}@{visit}" if self.is_of_visit(name) else name

    def check(self, model: Model) -> None:
        """Raise `RecipeError` if a variable reads what it cannot know."""
        for name, variable in model.items():
            if SELECT in self.kinds and SELECT in variable.parents:
                raise in_variable(name, "`select` decides who is in the study, and causes nothing")
            for earlier in variable.lagged:
                if not self.is_of_visit(earlier):
                    raise in_variable(
                        name, f"{earlier} is the person's, so it has no previous value"
                    )
            if name not in self.of_person:
                continue
            causes = model.parents(name)
            causes += [c for p in causes if model[p].kind == "reading" for c in model.parents(p)]
            changing = [c for c in causes if model[c].kind not in ("reading", "covariate")]
            changing = [*filter(self.is_of_visit, changing), *variable.lagged]
            if changing or VISIT in variable.inputs.values():
                raise in_variable(
                    name,
                    f"it depends on {[*changing, 'visit'][0]}, which changes between visits; move"
                    " it under `visits`",
                )


def read_design(
    names: Names,
    variables: Any,
    visits: Any,
    select: Any,
    missing: Any,
    split_do: Mapping[str, Mapping[Any, Any]],
) -> tuple[Design, dict[str, Any]]:
    """The design that a recipe's keys describe, and all of the recipe's equations."""
    plan = check_keys(mapping("visits", visits), ("count", "attend", "variables"), "`visits`")
    count = whole("`visits.count`", plan.get("count"), 1, MAX_VISITS) if plan else 0
    person = names.by_canonical_name(mapping("variables", variables))
    each_visit = names.by_canonical_name(mapping("visits.variables", plan.get("variables")))
    added = {ATTEND: plan.get("attend", 1)} if count else {}
    added |= {} if select in (None, "") else {SELECT: select}
    taken = [*person, *added, *(("person", "visit") if count else ())]
    for name in (*each_visit, *added, "person", "visit"):
        if [*each_visit, *taken].count(name) > 1:
            raise RecipeError(f"{name!r} is given twice, or is a name that the design needs.")
    equations = person | each_visit
    # Samples have the same keys in every split, so what one split sets, all have.
    for typed in (typed for do in split_do.values() for typed in do):
        name = names.canonical(str(typed).partition("@")[0])
        if name not in equations and name not in added and names.kind(name) != "variable":
            equations[name] = names.neutral(name)
    for name, equation in names.by_canonical_name(mapping("missing", missing)).items():
        if names.kind(names.look_up(name, equations)) == "region":
            raise RecipeError(f"The region {name!r} cannot be missing: the image shows it.")
        added[MISSING + name] = equation
    of_person = {*person, *(MISSING + name for name in person)} if count else ()
    kinds = {name: DESIGN_KINDS.get(name, DESIGN_KINDS[MISSING]) for name in added}
    return Design(count, frozenset(of_person), kinds, split_do), equations | added


def write_design(design: Design, texts: Mapping[str, str]) -> dict[str, Any]:
    """The inverse of `read_design`: the keys `variables`, `visits`, `select` and `missing`."""
    own = {name: text for name, text in texts.items() if name not in design.kinds}
    each_visit = {name: text for name, text in own.items() if design.is_of_visit(name)}
    visits = {"count": design.visits, "attend": texts.get(ATTEND), "variables": each_visit}
    return {
        "variables": {name: text for name, text in own.items() if name not in each_visit},
        "visits": design.visits and visits,
        "select": SELECT in design.kinds and texts[SELECT],
        "missing": {name: texts[MISSING + name] for name in design.missing},
    }
