"""The functions and operators of the recipe language."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any


def finite(value: Any) -> float:
    """Every step of a formula passes here, so that no comparison or `min` can hide a NaN."""
    value = float(value)
    if not math.isfinite(value):
        raise ValueError(f"the value is {value}")
    return value


def _choose(level: float, first: float, *more: float) -> float:
    """The value that is listed for a level, which counts from 0."""
    if level not in range(1 + len(more)):
        raise ValueError(f"it lists values for the levels 0 to {len(more)}, but not {level:g}")
    return (first, *more)[int(level)]


def _clip(x: float, low: float, high: float) -> float:
    if low > high:
        raise ValueError(f"low must not be above high, but they are {low:g} and {high:g}")
    return min(max(x, low), high)


FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "ceil": math.ceil,
    "choose": _choose,
    "clip": _clip,
    "cos": math.cos,
    "exp": math.exp,
    "floor": math.floor,
    "log": lambda x: math.log(x),
    "log10": math.log10,
    "log1p": math.log1p,
    "log2": math.log2,
    "max": lambda a, b, *more: max(a, b, *more),
    "min": lambda a, b, *more: min(a, b, *more),
    "pow": math.pow,
    "relu": lambda x: max(x, 0),
    "round": lambda x, digits=0: round(x, int(digits)),
    "sigmoid": lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))),
    "sign": lambda x: (x > 0) - (x < 0),
    "sin": math.sin,
    "softplus": lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))),
    "sqrt": math.sqrt,
    "tanh": math.tanh,
}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
