"""A brain's table of regions, and the many ways in which people spell their names."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

Tissue = Literal["cortex", "white_matter", "deep_grey", "ventricle", "csf", "other"]
Side = Literal["left", "right", "middle"]
TISSUES: tuple[Tissue, ...] = get_args(Tissue)
FLUIDS: tuple[Tissue, ...] = ("ventricle", "csf")
SIDES: tuple[Side, ...] = get_args(Side)
MAX_REGIONS = 255
MAX_ID = 2**16 - 1

_SYNONYMS = {
    "3rd": "third",
    "4th": "fourth",
    "inf": "inferior",
    "lat": "lateral",
    "vent": "ventricle",
    "wm": "whitematter",
    "lh": "left",
    "rh": "right",
    "cerebellar": "cerebellum",
    "cerebrospinal": "csf",
    "fluid": "",
    "proper": "",
    "area": "",
    "cerebral": "",
}


@dataclass(frozen=True)
class Region:
    """One row of a table of regions."""

    name: str
    id: int
    """Its value in a sample's `labels`: a FreeSurfer id, or the user's own."""
    tissue: Tissue = "other"
    side: Side = "middle"
    groups: tuple[str, ...] = ()
    """The larger structures that it is part of, such as `hippocampus` and `cerebrum`."""
    label: int = 0
    """The byte that stands for it in a brain's label map. With 0, `Regions` chooses one."""


class Regions(dict[str, int]):
    """A table of regions, which as a dict maps each name to its label.

    A region's *label* is the byte that stands for it inside the generator. It is the region's id,
    unless that is above 255; such regions take the bytes that are left.

    >>> regions = Regions([Region("left_hippocampus", 17), Region("left_insula", 1035)])
    >>> regions, regions.ids["left_insula"], regions.find(1035)
    ({'left_hippocampus': 17, 'left_insula': 1}, 1035, 'left_insula')
    """

    def __init__(self, rows: Iterable[Region]) -> None:
        given = {row: row.label or (row.id if row.id < 256 else 0) for row in rows}
        spare = (label for label in range(1, 256) if label not in given.values())
        self.table = {r.name: replace(r, label=label or next(spare)) for r, label in given.items()}
        self.ids = {name: row.id for name, row in self.table.items()}
        super().__init__({name: row.label for name, row in self.table.items()})
        self._spellings = {
            spelling: name
            for name, id_ in self.ids.items()
            for spelling in (_essence(name), name.replace("_", ""), str(id_))
        }

    @classmethod
    def from_ids(cls, ids: Mapping[str, int]) -> "Regions":
        """A table without tissues, which serves to `find` names."""
        return cls(Region(*row) for row in ids.items())

    def find(self, typed: str | int) -> str | None:
        """Return the region that a name or id stands for, if there is one.

        >>> regions = Regions([Region("left_inferior_lateral_ventricle", 5)])
        >>> [regions.find(name) for name in ("Left-Inf-Lat-Vent", 5, "age")]
        ['left_inferior_lateral_ventricle', 'left_inferior_lateral_ventricle', None]
        """
        plain = snake_case(str(typed))
        if plain in self:
            return plain
        return self._spellings.get(plain.replace("_", "")) or self._spellings.get(_essence(plain))

    def where(
        self, *, tissue: Collection[Tissue] = TISSUES, side: Side | None = None, group: str = ""
    ) -> np.ndarray:
        """bool `[256]`: whether each label is a region that meets all the given conditions.

        Index it with a map of labels to get a mask.
        """
        chosen = np.zeros(256, bool)
        for name, row in self.table.items():
            chosen[self[name]] = (
                row.tissue in tissue and side in (None, row.side) and group in ("", *row.groups)
            )
        return chosen

    def to_ids(self, labels: np.ndarray) -> np.ndarray:
        """Turn a map of labels into one of ids. It becomes uint16 if any id is above 255."""
        if self == self.ids:
            return labels
        ids = np.zeros(256, np.uint16)
        ids[list(self.values())] = list(self.ids.values())
        return ids[labels]


def snake_case(name: str) -> str:
    """Spell a name as an identifier.

    >>> snake_case("Left-Hippocampus")
    'left_hippocampus'
    """
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower()))


def _essence(name: str) -> str:
    return "".join(_SYNONYMS.get(word, word) for word in snake_case(name).split("_"))
