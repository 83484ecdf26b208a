"""Check the numbers that users give, in Python or as text."""

import math
import operator
import re
from typing import Any

from scar_datasets.errors import RecipeError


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
