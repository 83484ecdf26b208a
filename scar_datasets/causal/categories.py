"""Named categories. A variable's *levels* are the words that it can be, numbered from 0.

A formula's words are replaced by their numbers before it is compiled.
"""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from scar_datasets.causal.syntax import parse, previous_name, variable_name
from scar_datasets.errors import suggest

Levels = tuple[str, ...]
MAX_LEVELS = 100


def find_levels(
    sources: Mapping[str, object],
    meant: Callable[[str], str],
    given: Mapping[str, Levels] | None = None,
) -> dict[str, Levels]:
    """The levels of each equation that gives words, in the order in which they are first written.

    Args:
        meant: Turns a name as typed into a key of `sources`.
        given: The levels of variables that are observed, and so have no equation.

    >>> find_levels({"a": "categorical(CN=0.5, AD=0.5)", "b": "'MCI' if x else a", "x": 1}, str)
    {'a': ('CN', 'AD'), 'b': ('MCI', 'CN', 'AD')}
    """
    results = {}
    for name, source in sources.items():
        with suppress(ValueError):  # It is reported when the equation is compiled.
            nodes = _results(parse(source)[1]) if isinstance(source, str) else []
            results[name] = [(node, _named_chances(node)) for node in nodes]

    def words(name: str, seen: set[str]) -> Iterator[str]:
        seen.add(name)
        yield from (given or {}).get(name, ())
        for node, named in results.get(name, ()):
            if (word := _word(node)) is not None:
                yield word
            elif named:
                yield from named
            elif (typed := _read_name(node)) and meant(typed) not in seen:
                yield from words(meant(typed), seen)

    found = {name: tuple(dict.fromkeys(words(name, set()))) for name in (*results, *(given or ()))}
    return {name: levels for name, levels in found.items() if levels}


def code_of(word: str, levels: Levels) -> int:
    """A level's number. Letter case matters only where it tells levels apart."""
    matches = [word] if word in levels else [w for w in levels if w.lower() == word.lower()]
    if len(matches) != 1:
        known = ", ".join(levels[:12])
        raise ValueError(f"there is no level {word!r:.40}, only {known}.{suggest(word, levels)}")
    return levels.index(matches[0])


def words_to_codes(tree: ast.expr, own: Levels, levels_of: Mapping[str, Levels]) -> ast.expr:
    """Rewrite a formula so that it has only numbers, and gives the number of one of `own`.

    Raises:
        ValueError: A word is no level of the variable that it is used with.
    """
    if len(own) > MAX_LEVELS:
        raise ValueError(f"it has {len(own)} levels; the limit is {MAX_LEVELS}")
    for word in own:
        if not re.fullmatch(r"[^\W_][\w .+/-]{0,39}", word):
            raise ValueError(
                f"the level {word!r:.50} should be up to 40 letters, digits, spaces and . + - / _,"
                " beginning with a letter or a digit"
            )
    rewriter = _Rewriter(levels_of)
    return rewriter.as_level(tree, own) if own else rewriter.visit(tree)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, levels_of: Mapping[str, Levels]) -> None:
        self._levels_of = levels_of

    def as_level(self, node: ast.expr, levels: Levels, *, strict: bool = True) -> ast.expr:
        """Rewrite a node whose value is to be one of `levels`. Unless `strict`, others are -1."""
        if isinstance(node, ast.IfExp):
            then, otherwise = (self.as_level(n, levels) for n in (node.body, node.orelse))
            return ast.IfExp(self.visit(node.test), then, otherwise)
        if (word := _word(node)) is not None:
            return ast.Constant(code_of(word, levels))
        if _is_call(node, "previous") and isinstance(node, ast.Call) and len(node.args) == 2:
            source = self._levels(node)
            if source and _word(node.args[1]) not in (None, *source):
                earlier = self.as_level(_call("previous", node.args[:1]), levels)
                return ast.IfExp(ast.Name("visit"), earlier, self.as_level(node.args[1], levels))
        if named := _named_chances(node):
            source, node = tuple(named), _call("categorical", [*map(self.visit, named.values())])
        else:
            source, node = self._levels(node), self.visit(node)
        if source == levels[: len(source)]:
            return node
        codes = [code_of(w, levels) if strict or w in levels else -1 for w in source]
        return _call("choose", [node, *map(ast.Constant, codes)])

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str):
            raise ValueError(
                f"{node.value!r:.40} is a word. A word is a category's value, or is compared with"
                " a variable that is a named category"
            )
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        match node:
            case ast.Compare(
                ops=[ast.In() | ast.NotIn() as op],
                comparators=[
                    ast.Tuple(elts=options) | ast.List(elts=options) | ast.Set(elts=options)
                ],
            ) if options and _read_name(node.left):
                tests = [self.visit(ast.Compare(node.left, [ast.Eq()], [one])) for one in options]
                is_in = ast.BoolOp(ast.Or(), tests)
                return is_in if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), is_in)
        sides = [node.left, *node.comparators]
        if levels := next(filter(None, map(self._levels, sides)), ()):
            first, *others = (self.as_level(side, levels, strict=False) for side in sides)
        else:
            first, *others = map(self.visit, sides)
        return ast.Compare(first, node.ops, others)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        """`[a, b][site]` and `{"CN": a, "AD": b}[stage]` are other spellings of `choose`."""
        match node.value:
            case ast.List(elts=values) | ast.Tuple(elts=values):
                return self.visit(_call("choose", [node.slice, *values]))
            case ast.Dict():
                return self.visit(_call("choose", [node.slice, node.value]))
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if _is_call(node, "previous"):
            previous_name(node)
            levels = self._levels(node)
            default = [self.as_level(n, levels) if levels else self.visit(n) for n in node.args[1:]]
            return _call("previous", [node.args[0], *default])
        if _named_chances(node):
            raise ValueError("a named category is a variable of its own; compare that with a word")
        if _is_call(node, "choose") and node.args and (named := _by_word(node, skip=1)):
            levels = self._levels(node.args[0])
            by_code = (
                {code_of(word, levels): value for word, value in named.items()} if levels else {}
            )
            if not levels or len(by_code) != len(levels) or len(named) != len(levels):
                wanted = ", ".join(levels) or "a named category"
                raise ValueError(f"choose() needs one value for each level of {wanted}")
            node = _call("choose", [node.args[0], *(by_code[code] for code in sorted(by_code))])
        self.generic_visit(node)
        return node

    def _levels(self, node: ast.expr) -> Levels:
        return self._levels_of.get(_read_name(node) or "", ())


def _results(node: ast.expr) -> Iterator[ast.expr]:
    """The nodes whose value may become the formula's."""
    if isinstance(node, ast.IfExp):
        yield from (*_results(node.body), *_results(node.orelse))
        return
    yield node
    if _is_call(node, "previous") and isinstance(node, ast.Call) and len(node.args) == 2:
        yield from _results(node.args[1])


def _read_name(node: ast.expr) -> str | None:
    """The variable whose present or previous value a node is."""
    if _is_call(node, "previous") and isinstance(node, ast.Call) and node.args:
        return variable_name(node.args[0])
    return variable_name(node)


def _word(node: ast.expr) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _named_chances(node: ast.expr) -> dict[str, ast.expr]:
    return _by_word(node) if _is_call(node, "categorical") and isinstance(node, ast.Call) else {}


def _by_word(call: ast.Call, skip: int = 0) -> dict[str, ast.expr]:
    """The arguments of `f(a=1, b=2)`, or of `f({"a": 1, "b": 2})` for words that are no names."""
    pairs: list[tuple[str | None, ast.expr]] = [(word.arg, word.value) for word in call.keywords]
    match call.args[skip:]:
        case [ast.Dict(keys=keys, values=values)] if not pairs:
            pairs = [
                (_word(key) if key else None, value)
                for key, value in zip(keys, values, strict=True)
            ]
        case [_, *_] if pairs:
            raise ValueError("either all levels have names, or none has")
    named = {word: value for word, value in pairs if word}
    if len(named) < len(pairs):
        raise ValueError("each level needs a word of its own")
    return named


def _is_call(node: ast.expr, function: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "").lower() == function


def _call(function: str, arguments: Sequence[ast.expr]) -> ast.Call:
    return ast.Call(ast.Name(function), list(arguments), [])
