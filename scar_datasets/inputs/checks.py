"""Check the numbers and names that users give, in Python or as text."""

import math
import operator
import re
from collections.abc import Iterable
from typing import Any

from scar_datasets.errors import RecipeError, ScarError, suggest

MAX_LISTED = 12
"""An error lists the names to choose from, if there are no more than this."""


def number(name: str, value: Any, low: float, high: float) -> float:
    """Return `value` as a float in `low..high`."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not low <= result <= high:
        raise RecipeError(f"{name} must be a number from {low:g} to {high:g}, not {value!r:.40}.")
    return result


def whole(name: str, value: Any, low: int, high: int) -> int:
    """Return `value` as an int in `low..high`.

    >>> [whole("size", value, 1, 10**6) for value in (1000, 1e3, "1_000", "1e3")]
    [1000, 1000, 1000, 1000]
    """
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}\.000", value):
        raise RecipeError(f"{name} is {value}, which may mean thousands; write it without a point.")
    try:
        result = operator.index(value) if hasattr(value, "__index__") else float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not low <= result <= high or result != int(result):
        raise RecipeError(f"{name} must be a whole number from {low} to {high}, not {value!r:.40}.")
    return int(result)


def index_of(
    kind: str, name: object, known: Iterable[str], error: type[ScarError] = ScarError
) -> int:
    """The place of `name` among `known`. Letter case matters only where it tells names apart.

    >>> index_of("variable", "AGE", ["sex", "age"]), index_of("variable", "a", ["A", "a"])
    (1, 1)
    """
    names, typed = list(known), str(name)
    if name in names:
        return names.index(name)
    places = [n for n, other in enumerate(names) if str(other).lower() == typed.lower()]
    if len(places) != 1:
        choices = f", only {', '.join(map(str, names))}" if len(names) <= MAX_LISTED else ""
        hint = suggest(typed, map(str, names))
        raise error(f"There is no {kind} {name!r:.60}{choices}.{hint}")
    return places[0]


def one_of(
    kind: str, name: object, known: Iterable[str], error: type[ScarError] = ScarError
) -> str:
    """`name` as `known` spells it."""
    names = list(known)
    return names[index_of(kind, name, names, error)]


def check_format_version(found: object, newest: int) -> None:
    """For readers, which catch the `ValueError` and name their file."""
    if found not in range(1, newest + 1):
        raise ValueError(f"its format {found} needs a newer scar-datasets")
