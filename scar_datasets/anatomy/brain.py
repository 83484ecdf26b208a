"""A brain: an image, its labels, its table of regions, and all that is derived from them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from scar_datasets.anatomy.label_map import LabelMap
from scar_datasets.anatomy.regions import Regions

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False, repr=False)
class Brain:
    """The brain that a subject is deformed from.

    *Brain space* is measured in voxels of `image`, which are 1 mm and in RAS order.
    """

    image: np.ndarray
    """A T1, uint8 `[X, Y, Z]`, where 255 is intensity 1. Its faces are background."""
    labels: LabelMap
    regions: Regions
    parcels: np.ndarray | None = None
    """uint8 `[X, Y, Z]`: wherever a cell of `labels` holds cerebral cortex, the `parcel_code` of
    its parcel. The side is that of the label."""
    parcellation: str = "muse"
    """Which of `anatomy.parcels.PARCELLATIONS` those are."""
    _derived: dict[Callable[..., Any], Any] = field(default_factory=dict, init=False)
    is_scan: bool = field(default=False, kw_only=True)
    """Whether `image` is one real scan, which `render.sharp` reads and whose texture is kept."""

    def forget(self) -> None:
        """Free all that was derived from it. It refers back to the brain, so it would linger."""
        self._derived.clear()

    def __repr__(self) -> str:
        return f"Brain({len(self.regions)} regions, shape={self.image.shape})"


def derived(
    keep: int = 1, *, per_subject: bool = False
) -> Callable[
    [Callable[Concatenate[Brain, _Arguments], _Result]],
    Callable[Concatenate[Brain, _Arguments], _Result],
]:
    """Decorate a function of a brain, so that the brain keeps its last `keep` results.

    The other arguments must be hashable. The results are freed with the brain. Those that are
    `per_subject` are counted over all brains together, since a bank has many brains open.

    >>> @derived()
    ... def brightest(brain):
    ...     return brain.image.max()
    """

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        if per_subject:
            return lru_cache(keep)(function)

        @wraps(function)
        def look_up(brain: Brain, *arguments: Any, **keywords: Any) -> _Result:
            if (kept := brain._derived.get(function)) is None:
                kept = brain._derived[function] = lru_cache(keep)(partial(function, brain))
            return kept(*arguments, **keywords)

        return look_up

    return decorate
