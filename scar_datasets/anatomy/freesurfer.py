"""What FreeSurfer's ids stand for: the 32 regions of SynthSeg, and the parcels above 255."""

from dataclasses import replace

from scar_datasets.anatomy.regions import Region, Regions, Side, Tissue

_PAIRED: list[tuple[str, int, int, Tissue, tuple[str, ...]]] = [
    # The name, the left and right ids, the tissue, and the larger structures.
    ("cerebral_white_matter", 2, 41, "white_matter", ("cerebrum",)),
    ("cerebral_cortex", 3, 42, "cortex", ("cerebrum",)),
    ("lateral_ventricle", 4, 43, "ventricle", ()),
    ("inferior_lateral_ventricle", 5, 44, "ventricle", ()),
    ("cerebellum_white_matter", 7, 46, "white_matter", ("cerebellum",)),
    ("cerebellum_cortex", 8, 47, "cortex", ("cerebellum",)),
    ("thalamus", 10, 49, "deep_grey", ("cerebrum",)),
    ("caudate", 11, 50, "deep_grey", ("cerebrum",)),
    ("putamen", 12, 51, "deep_grey", ("cerebrum",)),
    ("pallidum", 13, 52, "deep_grey", ("cerebrum",)),
    ("hippocampus", 17, 53, "deep_grey", ("cerebrum",)),
    ("amygdala", 18, 54, "deep_grey", ("cerebrum",)),
    ("accumbens_area", 26, 58, "deep_grey", ("cerebrum",)),
    ("ventral_dc", 28, 60, "deep_grey", ()),
]
_ROWS = [
    Region("third_ventricle", 14, "ventricle"),
    Region("fourth_ventricle", 15, "ventricle"),
    Region("brainstem", 16, "other"),
    Region("csf", 24, "csf"),
    *(Region(f"left_{n}", id_, tissue, "left", (n, *up)) for n, id_, _, tissue, up in _PAIRED),
    *(Region(f"right_{n}", id_, tissue, "right", (n, *up)) for n, _, id_, tissue, up in _PAIRED),
]
REGIONS = Regions(sorted(_ROWS, key=lambda row: row.id))
"""The 32 regions of SynthSeg, in order of id."""
SYNTHSEG: dict[str, int] = REGIONS.ids
"""Their names and ids."""

_PARCELS = {1: 3, 2: 42, 3: 2, 4: 41, 11: 3, 12: 42, 13: 2, 14: 41}
"""By the thousands of a parcel's id, the region that it is part of: 1035 is left cortex."""


def describe_region(name: str, id_: int) -> Region:
    """Fill in the row of a region for which a user gives only a name and an id.

    >>> describe_region("ctx_rh_insula", 2035).side, describe_region("lh_putamen", 7).tissue
    ('right', 'deep_grey')
    """
    known = REGIONS.find(name) or REGIONS.find(_PARCELS.get(id_ // 1000, 0))
    return (
        replace(REGIONS.table[known], name=name, id=id_, label=0)
        if known
        else from_words(name, id_)
    )


def from_words(name: str, id_: int) -> Region:
    """The row of a region that FreeSurfer does not know, from the words in its name.

    Atlases of format 1 hold no table, and are read by these rules, so they must not change.
    """

    def has(*words: str) -> bool:
        return any(word in name for word in words)

    tissue: Tissue = "ventricle" if has("ventricle", "lat_vent") else "other"
    if tissue == "other" and name in REGIONS:
        tissue = REGIONS.table[name].tissue
    side: Side = "left" if has("left_") else "right" if has("right_") else "middle"
    groups = {
        **{nucleus: has(nucleus) for nucleus in ("putamen", "pallidum", "hippocampus", "amygdala")},
        "lateral_ventricle": has("lateral_ventricle") and not has("inferior"),
        "cerebellum": has("cerebell"),
        "cerebrum": tissue != "ventricle" and not has("cerebell", "stem", "csf", "ventral_dc"),
    }
    return Region(name, id_, tissue, side, tuple(group for group in groups if groups[group]))
