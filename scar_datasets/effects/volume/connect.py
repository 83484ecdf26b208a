"""Split things into the sets that must be solved together."""

from collections.abc import Callable, Collection, Hashable
from itertools import combinations
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)


def connect(items: Collection[_Item], meet: Callable[[_Item, _Item], bool]) -> list[list[_Item]]:
    """The sets of items that meet, directly or through others, in the order of `items`.

    >>> connect([1, 7, 3, 2], lambda a, b: abs(a - b) == 1)
    [[1, 3, 2], [7]]
    """
    groups = {item: frozenset([item]) for item in items}
    for one, other in combinations(items, 2):
        if groups[one] != groups[other] and meet(one, other):
            joined = groups[one] | groups[other]
            groups.update(dict.fromkeys(joined, joined))
    return [[item for item in items if item in group] for group in dict.fromkeys(groups.values())]
