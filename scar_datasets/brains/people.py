"""Tell which scans are of one person, so that no split parts them.

Every sign joins two scans: their names, a table, or their anatomy. Joining two people by mistake
only keeps them in one split, while parting one person leaks.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import networkx as nx
import numpy as np

from scar_datasets.errors import ScanWarning

SAME_PERSON = 0.7
"""Two scans are of one head if their likenesses correlate this well. Strangers' stay below 0.5."""
_BLOCK = 1024


def name_people(
    names: Sequence[str], signs: Sequence[Sequence[Hashable]], likenesses: np.ndarray
) -> list[str]:
    """Each scan's person.

    Args:
        names: What each scan's person would be called if it were their only one.
        signs: For each scan, things that no other person's scan has.
        likenesses: `[scans, n]`, from `alignment.likeness`.
    """
    same, holders = nx.utils.UnionFind(range(len(names))), defaultdict(list)
    for scan, own in enumerate(signs):
        for sign in (names[scan].lower(), *own):
            holders[sign].append(scan)
    for scans in holders.values():
        same.union(*scans)
    joined = []
    for one, other in _alike(likenesses):
        if same[one] != same[other]:
            same.union(one, other)
            joined.append(f"{names[one]} and {names[other]}")
    if joined:
        warnings.warn(
            f"By their anatomy, these are one person, and stay in one split: {'; '.join(joined)}.",
            ScanWarning,
            stacklevel=2,
        )
    people: dict[int, str] = {}
    for scans in same.to_sets():
        counts = Counter(sorted(names[scan] for scan in scans))
        people |= dict.fromkeys(scans, counts.most_common(1)[0][0])
    return [people[scan] for scan in range(len(names))]


def _alike(likenesses: np.ndarray) -> Iterator[tuple[int, int]]:
    """The pairs that are far more alike than strangers are.

    Simulated scans of one template are all alike, so a pair must also stand out from the others.
    """
    unit = likenesses - likenesses.mean(axis=1, keepdims=True, dtype=np.float32)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-9)
    for start in range(0, len(unit), _BLOCK):
        correlations = unit[start : start + _BLOCK] @ unit.T
        if not start:
            threshold = max(SAME_PERSON, (1 + correlations.min()) / 2)
        for one, other in np.argwhere(correlations > threshold).tolist():
            if start + one < other:
                yield start + one, other
