"""Region names: the 32 of SynthSeg, and the many ways in which people spell them."""

import re
import unicodedata
from collections.abc import Mapping

_PAIRED = {
    "cerebral_white_matter": (2, 41),
    "cerebral_cortex": (3, 42),
    "lateral_ventricle": (4, 43),
    "inferior_lateral_ventricle": (5, 44),
    "cerebellum_white_matter": (7, 46),
    "cerebellum_cortex": (8, 47),
    "thalamus": (10, 49),
    "caudate": (11, 50),
    "putamen": (12, 51),
    "pallidum": (13, 52),
    "hippocampus": (17, 53),
    "amygdala": (18, 54),
    "accumbens_area": (26, 58),
    "ventral_dc": (28, 60),
}
_UNSORTED = {"third_ventricle": 14, "fourth_ventricle": 15, "brainstem": 16, "csf": 24} | {
    f"{side}_{name}": label
    for name, labels in _PAIRED.items()
    for side, label in zip(("left", "right"), labels, strict=True)
}

SYNTHSEG: dict[str, int] = dict(sorted(_UNSORTED.items(), key=lambda item: item[1]))
"""Region name to FreeSurfer id, in order of id."""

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


def snake_case(name: str) -> str:
    """Spell a name as an identifier.

    >>> snake_case("Left-Hippocampus")
    'left_hippocampus'
    """
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower()))


def _essence(name: str) -> str:
    return "".join(_SYNONYMS.get(word, word) for word in snake_case(name).split("_"))


class Regions(dict[str, int]):
    """The regions of an atlas, as name to label id."""

    def __init__(self, labels: Mapping[str, int]) -> None:
        super().__init__(labels)
        self._by_essence = {
            spelling: name
            for name, label in labels.items()
            for spelling in (_essence(name), name.replace("_", ""), str(label))
        }

    def find(self, typed: str | int) -> str | None:
        """Return the region that a name or id stands for, if there is one.

        >>> [Regions(SYNTHSEG).find(name) for name in ("Left-Inf-Lat-Vent", 17, "age")]
        ['left_inferior_lateral_ventricle', 'left_hippocampus', None]
        """
        plain = snake_case(str(typed))
        if plain in self:
            return plain
        return self._by_essence.get(plain.replace("_", "")) or self._by_essence.get(_essence(plain))
