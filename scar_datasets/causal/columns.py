"""Evaluate an equation for many subjects at once, to the same bits as for each alone."""

import ast
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import repeat
from typing import Any

import numpy as np

from scar_datasets.causal.draws import DRAWS
from scar_datasets.causal.functions import FUNCTIONS, OPERATORS
from scar_datasets.causal.syntax import previous_name, variable_name

Columns = Mapping[str, np.ndarray]
"""`[N]` values for each name."""
ColumnNoise = Callable[[int], np.ndarray]
"""Gives `[N, n]`: the first `n` uniform numbers of a variable's stream, for each subject."""


def whole_column(
    tree: ast.expr, places: Mapping[ast.expr, int], values: Columns, noise: np.ndarray
) -> np.ndarray:
    """Evaluate a formula's tree. `places` gives each draw's column of `noise`.

    NumPy does only the arithmetic in which it agrees with Python; functions are called row by row.

    Raises:
        ValueError, ArithmeticError: Some part fails for some subject, perhaps in a branch that the
            subject does not take, or is not handled here. `row_by_row` then has the answer.
    """
    size = len(noise)

    def column(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return np.float64(number)
            case ast.Name() | ast.Attribute() if (name := variable_name(node)) in values:
                return _finite(values[str(name)])
            case ast.UnaryOp(op=ast.USub()):
                return -column(node.operand)
            case ast.UnaryOp(op=ast.Not()):
                return 1.0 * (column(node.operand) == 0)
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as op):
                return OPERATORS[type(op)](column(node.left), column(node.right))
            case ast.BinOp(op=op):
                return _apply(OPERATORS[type(op)], [column(node.left), column(node.right)], size)
            case ast.BoolOp(op=op):
                truths = np.broadcast_arrays(*map(column, node.values))
                return 1.0 * (np.all if isinstance(op, ast.And) else np.any)(truths, axis=0)
            case ast.Compare(ops=[op], comparators=[other]):
                return 1.0 * OPERATORS[type(op)](column(node.left), column(other))
            case ast.IfExp():
                test = column(node.test) != 0
                if test.all() or not test.any():
                    return column(node.body if test.all() else node.orelse)
                return np.where(test, column(node.body), column(node.orelse))
            case ast.Call(func=ast.Name(id="previous"), args=[_, *default]):
                earlier = values[previous_name(node)]
                return (
                    column(default[0]) if default and np.isnan(earlier).all() else _finite(earlier)
                )
            case ast.Call(func=ast.Name(id=function), keywords=[]):
                drawn = [noise[:, places[node]]] if node in places else []
                scalar = (DRAWS if drawn else FUNCTIONS)[function.lower()]
                return _apply(scalar, [*drawn, *map(column, node.args)], size)
        raise ValueError

    with np.errstate(all="raise", under="ignore"):
        return np.broadcast_to(column(tree), size)


def row_by_row(
    equation: Callable[[Mapping[str, float], Callable[[int], Sequence[float]]], float],
    values: Columns,
    noise: ColumnNoise,
    size: int,
) -> np.ndarray:
    """Call an equation for each subject. The result is NaN where it or one of its parents fails."""
    lists = {name: column.tolist() for name, column in values.items()}
    parents = [column for name, column in values.items() if not name.startswith("previous")]
    streams, result = cache(lambda count: noise(count).tolist()), np.full(size, np.nan)

    def stream(row: int, count: int) -> list[float]:
        return streams(count)[row]

    for row in np.flatnonzero(~np.isnan([np.zeros(size), *parents]).any(axis=0)).tolist():
        with suppress(ValueError, ArithmeticError):
            result[row] = equation({name: lists[name][row] for name in lists}, partial(stream, row))
    return result


def _apply(function: Callable[..., float], arguments: list[Any], size: int) -> np.ndarray:
    """Call a function of numbers on each row of some columns and constants."""
    rows = (a.tolist() if np.ndim(a) else repeat(float(a), size) for a in arguments)
    return _finite(np.fromiter(map(function, *rows), float, size))


def _finite(column: np.ndarray) -> np.ndarray:
    if not np.isfinite(column).all():
        raise ValueError
    return column
