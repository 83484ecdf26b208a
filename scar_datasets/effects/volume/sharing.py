"""Share the volumes of groups among their members."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

from scar_datasets.errors import RecipeError, UnreachableError

Members = Mapping[str, Sequence[str]]
"""For each structure, the regions and pieces of cortex that it is made of."""


def check_nesting(members: Members) -> None:
    """Refuse structures with equations whose volumes could contradict one another."""
    parts = {name: set(own) for name, own in members.items()}
    for one, other in combinations(parts, 2):
        if parts[one] == parts[other]:
            raise RecipeError(f"{one} and {other} are the same, so only one can have an equation.")
        if parts[one] & parts[other] not in (set(), parts[one], parts[other]):
            raise RecipeError(
                f"{one} and {other} overlap, and neither holds the other, so they cannot both have"
                " an equation. Name groups that do not overlap under `groups`."
            )
    for name, own in parts.items():
        inner = [other for other in parts if parts[other] < own]
        if own == set().union(*(parts[other] for other in inner)):
            raise RecipeError(
                f"{name} is the sum of {', '.join(inner)}, so it cannot have an equation as well."
                " Other equations can still read it."
            )


def share(
    volumes: Mapping[str, float], members: Members, baseline: Callable[[str], float]
) -> dict[str, float]:
    """The volume of each member. Those without one of their own share the rest by their baselines.

    Raises:
        UnreachableError: Nothing is left for some members, or they have no voxel.

    >>> members = {"all": ["a", "b", "c"], "a": ["a"]}
    >>> share({"all": 9, "a": 1}, members, {"a": 2, "b": 1, "c": 3}.get)
    {'a': 1.0, 'b': 2.0, 'c': 6.0}
    """
    shares: dict[str, float] = {}
    for name in sorted(volumes, key=lambda name: len(members[name])):
        rest = volumes[name] - sum(shares.get(member, 0) for member in members[name])
        weights = {member: baseline(member) for member in members[name] if member not in shares}
        if not all(weights.values()):
            raise UnreachableError(
                f"{min(weights, key=weights.__getitem__)} has no voxel to grow from."
            )
        if rest <= 0:
            raise UnreachableError(f"{name} is smaller than its members that have equations.")
        shares |= {member: rest * (w / sum(weights.values())) for member, w in weights.items()}
    return shares
