"""Equations: text that is parsed and interpreted, never executed, or a Python callable."""

import ast
import inspect
import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise, repeat
from typing import Any, Protocol

import cloudpickle
import numpy as np

from scar_datasets.causal.draws import DRAWS
from scar_datasets.errors import suggest

MAX_CHARACTERS = 4000
MAX_DEPTH = 120
_TYPESET = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{MULTIPLICATION SIGN}", "--*")

Values = Mapping[str, float]
Noise = Callable[[int], Sequence[float]]
"""Gives the first `n` uniform numbers of a variable's own stream."""
Columns = Mapping[str, np.ndarray]
ColumnNoise = Callable[[int], np.ndarray]
"""The same for `N` subjects: `[N]` values, and `[N, n]` numbers."""
_Term = Callable[[Values, Sequence[float]], float]


def _clip(x: float, low: float, high: float) -> float:
    if low > high:
        raise ValueError(f"low must not be above high, but they are {low:g} and {high:g}")
    return min(max(x, low), high)


FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "ceil": math.ceil,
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
_OPERATORS: dict[type, Callable[..., Any]] = {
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


class Equation(Protocol):
    """One variable as a function of others. Mistakes raise `ValueError` or `ArithmeticError`."""

    text: str
    names: tuple[str, ...]
    """The names that it reads, as they were typed."""
    constant: float | None
    """Its value, if it reads no variable and draws nothing."""

    def __call__(self, values: Values, noise: Noise) -> float: ...

    def column(self, values: Columns, noise: ColumnNoise, size: int) -> np.ndarray:
        """The value for `size` subjects, and NaN for those for whom a call would raise."""


def make_equation(source: object) -> Equation:
    """Accept a formula, a number or a callable."""
    if callable(source):
        return PythonEquation(source)
    if hasattr(source, "item") and getattr(source, "shape", None) == ():
        source = source.item()
    if isinstance(source, numbers.Real):
        return Formula(repr(source if type(source) is int else finite(source)))
    if isinstance(source, str):
        return Formula(source)
    raise ValueError(f"expected a formula, a number or a callable, but got {source!r:.60}")


def _compare(
    tests: list[Callable[..., Any]], sides: list[_Term], values: Values, u: Sequence[float]
) -> float:
    """A chain like `0 < x <= 1`, which stops at the first test that fails."""
    pairs = pairwise(side(values, u) for side in sides)
    return float(all(test(*pair) for test, pair in zip(tests, pairs, strict=True)))


def finite(value: Any) -> float:
    """Every step of a formula passes here, so that no comparison or `min` can hide a NaN."""
    value = float(value)
    if not math.isfinite(value):
        raise ValueError(f"the value is {value}")
    return value


class Formula:
    """An equation in the recipe language.

    >>> Formula("2 * A + uniform(0, 10)")({"A": 1}, lambda count: [0.5])
    7.0
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it has {len(text)} characters; the limit is {MAX_CHARACTERS}")
        self.text = " ".join(text.translate(_TYPESET).split())
        self.names: tuple[str, ...] = ()
        self._draws = 0
        self._places: dict[ast.expr, int] = {}
        """The place in the variable's stream of each call that draws."""
        try:
            tree = ast.parse(self.text, mode="eval")
        except SyntaxError as error:
            raise ValueError(f"cannot read {self.text!r:.80}: {error.msg}") from None
        except (RecursionError, MemoryError):
            raise ValueError(f"it is nested deeper than {MAX_DEPTH} levels") from None
        self._tree, self._term = tree.body, self._compile(tree.body, 0)
        self.constant: float | None = None
        if not self.names and not self._draws:
            with suppress(ValueError, ArithmeticError):
                self.constant = self._term({}, ())

    def __call__(self, values: Values, noise: Noise) -> float:
        return self._term(values, noise(self._draws) if self._draws else ())

    def column(self, values: Columns, noise: ColumnNoise, size: int) -> np.ndarray:
        try:
            with np.errstate(all="raise", under="ignore"):
                found = self._whole_column(
                    self._tree, values, noise(self._draws) if self._draws else np.empty((size, 0))
                )
            return np.broadcast_to(found, size)
        except (ValueError, ArithmeticError):
            return _row_by_row(self, values, noise, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Formula, (self.text,)

    def _whole_column(self, node: ast.expr, values: Columns, u: np.ndarray) -> Any:
        """Evaluate a node for all subjects, or raise `ValueError` if that needs `_row_by_row`.

        NumPy does only the arithmetic that gives the same bits as Python's. Branches are left to
        `_row_by_row`, since the one that is not taken may fail.
        """
        column = partial(self._whole_column, values=values, u=u)
        match node:
            case ast.Constant(value=int() | float() as number):
                return np.float64(number)
            case ast.Name(id=name) if name in values:
                return values[name]
            case ast.Attribute():
                return values[ast.unparse(node)]
            case ast.UnaryOp(op=ast.USub()):
                return -column(node.operand)
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as op):
                return _OPERATORS[type(op)](column(node.left), column(node.right))
            case ast.BinOp(op=op):
                return _apply(_OPERATORS[type(op)], [column(node.left), column(node.right)], len(u))
            case ast.Compare(ops=[op], comparators=[other]):
                return 1.0 * _OPERATORS[type(op)](column(node.left), column(other))
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                drawn = [u[:, self._places[node]]] if node in self._places else []
                function = (DRAWS if drawn else FUNCTIONS)[name.lower()]
                return _apply(function, [*drawn, *map(column, node.args)], len(u))
        raise ValueError

    def _compile(self, node: ast.expr, depth: int) -> _Term:
        """Turn a syntax tree into nested closures, refusing all that is not in the language."""
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than {MAX_DEPTH} levels")
        term = partial(self._compile, depth=depth + 1)
        match node:
            case ast.Constant(value=int() | float() as number):
                constant = finite(number)
                return lambda v, u: constant
            case ast.Name(id=name) if name.lower() in ("true", "false"):
                return term(ast.Constant(name.lower() == "true"))
            case ast.Name() | ast.Attribute(value=ast.Name()):
                name = ast.unparse(node)
                self.names = tuple(dict.fromkeys([*self.names, name]))
                return lambda v, u: v[name]
            case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                unary, operand = _OPERATORS[type(op)], term(node.operand)
                return lambda v, u: float(unary(operand(v, u)))
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                binary, left, right = _OPERATORS[type(op)], term(node.left), term(node.right)
                return lambda v, u: finite(binary(left(v, u), right(v, u)))
            case ast.BinOp(op=ast.BitXor()):
                raise ValueError("write a power as **, not ^")
            case ast.BoolOp(op=op):
                combine, parts = all if isinstance(op, ast.And) else any, [*map(term, node.values)]
                return lambda v, u: float(combine(part(v, u) for part in parts))
            case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
                tests = [_OPERATORS[type(op)] for op in ops]
                sides = [*map(term, [node.left, *node.comparators])]
                return partial(_compare, tests, sides)
            case ast.IfExp():
                then, test, otherwise = term(node.body), term(node.test), term(node.orelse)
                return lambda v, u: then(v, u) if test(v, u) else otherwise(v, u)
            case ast.Call(func=ast.Name(id=name)):
                return self._compile_call(name, node, term)
            case ast.Tuple():
                raise ValueError("it has a stray comma; decimals are written with a point")
        raise ValueError(f"{ast.unparse(node)!r:.80} is not part of the recipe language")

    def _compile_call(self, name: str, call: ast.Call, term: Callable[[ast.expr], _Term]) -> _Term:
        function = DRAWS.get(name.lower()) or FUNCTIONS.get(name.lower())
        if function is None:
            raise ValueError(f"there is no function {name!r}.{suggest(name, [*DRAWS, *FUNCTIONS])}")
        arguments: list[_Term] = []
        if name.lower() in DRAWS:
            place, self._draws = self._draws, self._draws + 1
            self._places[call] = place
            arguments.append(lambda v, u: u[place])
        arguments += map(term, call.args)
        keywords = {keyword.arg or "**": term(keyword.value) for keyword in call.keywords}
        try:
            inspect.signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            raise ValueError(f"{name}() is called wrongly: {error}") from None

        def apply(v: Values, u: Sequence[float]) -> float:
            given, named = [a(v, u) for a in arguments], {k: a(v, u) for k, a in keywords.items()}
            try:
                return finite(function(*given, **named))
            except (ValueError, ArithmeticError) as error:
                raise ValueError(f"{name}(): {error}") from None

        return apply


def _apply(function: Callable[..., float], arguments: list[Any], size: int) -> np.ndarray:
    """Call a function of numbers on each row of some columns and constants."""
    rows = (a.tolist() if np.ndim(a) else repeat(float(a), size) for a in arguments)
    result = np.fromiter(map(function, *rows), float, size)
    if not np.isfinite(result).all():
        raise ValueError
    return result


def _row_by_row(equation: Equation, values: Columns, noise: ColumnNoise, size: int) -> np.ndarray:
    lists, result = (
        {name: column.tolist() for name, column in values.items()},
        np.full(size, np.nan),
    )
    streams = cache(lambda count: noise(count).tolist())

    def stream(row: int, count: int) -> list[float]:
        return streams(count)[row]

    for row in np.flatnonzero(~np.isnan([np.zeros(size), *values.values()]).any(axis=0)).tolist():
        with suppress(ValueError, ArithmeticError):
            result[row] = equation({name: lists[name][row] for name in lists}, partial(stream, row))
    return result


class PythonEquation:
    """A function whose parameters are named after its parents.

    A parameter `rng` receives the language's draws, as in `rng.normal(0, 1)`. Parameters that have
    defaults are left to them.
    """

    constant: float | None = None

    def __init__(self, function: Callable[..., float]) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
            raise ValueError("a callable must take its parents as plain, named parameters")
        self.optional = tuple(p.name for p in parameters if p.default is not p.empty)
        self._takes_rng = any(p.name == "rng" for p in parameters)
        self.names = tuple(p.name for p in parameters if p.name not in ("rng", *self.optional))
        self.text = f"python: {getattr(function, '__name__', 'callable')}({', '.join(self.names)})"

    def __call__(self, values: Values, noise: Noise) -> float:
        rng = {"rng": _Draws(noise)} if self._takes_rng else {}
        value = self.function(**values, **rng)
        try:
            return finite(value)
        except TypeError:
            raise ValueError(f"the callable returned {value!r:.60}, not a number") from None

    def column(self, values: Columns, noise: ColumnNoise, size: int) -> np.ndarray:
        return _row_by_row(self, values, noise, size)

    def __reduce__(self) -> tuple[Any, ...]:
        """Lambdas must reach the worker processes that are started by spawning."""
        return _from_worker_payload, (cloudpickle.dumps(self.function),)


def _from_worker_payload(payload: bytes) -> PythonEquation:
    return PythonEquation(cloudpickle.loads(payload))


class _Draws:
    """Each call takes the next place in the variable's stream."""

    def __init__(self, noise: Noise) -> None:
        self._noise, self._used = noise, 0

    def __getattr__(self, name: str) -> Callable[..., float]:
        if name not in DRAWS:
            raise ValueError(f"rng has no {name!r}; it has {', '.join(DRAWS)}")

        def draw(*arguments: float, **keywords: float) -> float:
            self._used += 1
            return DRAWS[name](self._noise(self._used)[-1], *arguments, **keywords)

        return draw
