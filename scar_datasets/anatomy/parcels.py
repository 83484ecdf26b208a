"""The parcels of the cerebral cortex, and its lobes.

The template's, called `muse`, are those of the Neuromorphometrics protocol, which MUSE and the
OASIS labels share, and have its ids: an even one on the right, and the next on the left. Real
brains may have FreeSurfer's instead, called `desikan`, with its ids.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scar_datasets.anatomy.brain import Brain, derived
from scar_datasets.anatomy.label_map import LabelMap
from scar_datasets.anatomy.regions import Region, Regions, Side

_LOBES = {
    "frontal": {
        104: "anterior_orbital",
        112: "central_opercular",
        118: "frontal_opercular",
        120: "frontal_pole",
        124: "rectus",
        136: "lateral_orbital",
        140: "medial_frontal",
        142: "middle_frontal",
        146: "medial_orbital",
        150: "medial_precentral",
        152: "medial_superior_frontal",
        162: "pars_opercularis",
        164: "pars_orbitalis",
        178: "posterior_orbital",
        182: "precentral",
        186: "subcallosal",
        190: "superior_frontal",
        192: "supplementary_motor",
        204: "pars_triangularis",
    },
    "parietal": {
        106: "angular",
        148: "medial_postcentral",
        168: "precuneus",
        174: "parietal_opercular",
        176: "postcentral",
        194: "supramarginal",
        198: "superior_parietal",
    },
    "temporal": {
        116: "entorhinal",
        122: "fusiform",
        132: "inferior_temporal",
        154: "middle_temporal",
        170: "parahippocampal",
        180: "planum_polare",
        184: "planum_temporale",
        200: "superior_temporal",
        202: "temporal_pole",
        206: "transverse_temporal",
    },
    "occipital": {
        108: "calcarine",
        114: "cuneus",
        128: "inferior_occipital",
        134: "lingual",
        144: "middle_occipital",
        156: "occipital_pole",
        160: "occipital_fusiform",
        196: "superior_occipital",
    },
    "cingulate": {100: "anterior_cingulate", 138: "middle_cingulate", 166: "posterior_cingulate"},
    "insular": {102: "anterior_insular", 172: "posterior_insular"},
}
_DESIKAN_LOBES = {
    "frontal": {
        3: "caudal_middle_frontal",
        12: "lateral_orbitofrontal",
        14: "medial_orbitofrontal",
        17: "paracentral",
        18: "pars_opercularis",
        19: "pars_orbitalis",
        20: "pars_triangularis",
        24: "precentral",
        27: "rostral_middle_frontal",
        28: "superior_frontal",
        32: "frontal_pole",
    },
    "parietal": {
        8: "inferior_parietal",
        22: "postcentral",
        25: "precuneus",
        29: "superior_parietal",
        31: "supramarginal",
    },
    "temporal": {
        1: "bankssts",
        6: "entorhinal",
        7: "fusiform",
        9: "inferior_temporal",
        15: "middle_temporal",
        16: "parahippocampal",
        30: "superior_temporal",
        33: "temporal_pole",
        34: "transverse_temporal",
    },
    "occipital": {5: "cuneus", 11: "lateral_occipital", 13: "lingual", 21: "pericalcarine"},
    "cingulate": {
        2: "caudal_anterior_cingulate",
        10: "isthmus_cingulate",
        23: "posterior_cingulate",
        26: "rostral_anterior_cingulate",
    },
    "insular": {35: "insula"},
}


def _parcels(lobes: dict[str, dict[int, str]], added: dict[Side, int]) -> dict[str, list[Region]]:
    """The parcels of each region that has any. Each side adds a number to their ids."""
    return {
        f"{side}_cerebral_cortex": [
            Region(
                name=f"{side}_{name}_cortex",
                id=id_ + added[side],
                tissue="cortex",
                side=side,
                groups=(f"{lobe}_cortex", "cerebral_cortex", "cerebrum"),
            )
            for lobe, names in lobes.items()
            for id_, name in names.items()
        ]
        for side in added
    }


PARCELLATIONS = {
    "muse": _parcels(_LOBES, {"left": 1, "right": 0}),
    "desikan": _parcels(_DESIKAN_LOBES, {"left": 1000, "right": 2000}),
}


def parcel_ids(parcellation: str) -> dict[str, int]:
    return {row.name: row.id for rows in PARCELLATIONS[parcellation].values() for row in rows}


def parcel_code(id_: int) -> int:
    """The byte that stands for a parcel, on either side, in `Brain.parcels`."""
    return id_ & ~1 if id_ < 256 else 2 * (id_ % 1000)


PARCEL_IDS = parcel_ids("muse")
Pieces = tuple[tuple[str, ...], ...]
"""Sets of parcels, each of one side, that together make up one cortex or both."""


def piece_name(parcels: Sequence[str]) -> str:
    """What a set of parcels is called as a region."""
    return parcels[0] if len(parcels) == 1 else f"{parcels[0]} with {len(parcels) - 1} more parcels"


def split_cortex(brain: Brain, pieces: Pieces) -> tuple[Brain, np.ndarray]:
    """The same brain with each piece as a region; and `[256]`, each label's one in `brain`."""
    return _split(brain, pieces) if pieces else (brain, np.arange(256))


@derived(keep=4)
def _split(brain: Brain, pieces: Pieces) -> tuple[Brain, np.ndarray]:
    assert brain.parcels is not None
    ids, parcels = parcel_ids(brain.parcellation), PARCELLATIONS[brain.parcellation]
    owner = {row.name: region for region, rows in parcels.items() for row in rows}
    split = {owner[piece[0]] for piece in pieces}
    spare = (label for label in range(1, 256) if label not in brain.regions.values())
    rows = [row for name, row in brain.regions.table.items() if name not in split]
    # For each parcel's code and each label, the label that a voxel with both gets.
    relabel, owners = np.tile(np.arange(256, dtype=np.uint8), (256, 1)), np.arange(256)
    for piece, label in zip(pieces, spare, strict=False):
        whole = brain.regions.table[owner[piece[0]]]
        rows.append(replace(whole, name=piece_name(piece), label=label))
        relabel[[parcel_code(ids[name]) for name in piece], whole.label] = label
        owners[label] = whole.label

    tables, table_of_id = np.unique(relabel, axis=0, return_inverse=True)
    cells, patterns = brain.labels
    table_of_cell = table_of_id.ravel().astype(np.uint8)[brain.parcels] * (cells > 0)
    pairs = cells.astype(np.int32) * len(tables) + table_of_cell
    occurs = np.bincount(pairs.ravel()) > 0
    pattern, table = np.divmod(np.flatnonzero(occurs), len(tables))
    numbers = (occurs.cumsum() - 1).astype(np.uint16 if len(table) <= 2**16 else np.uint32)
    labels = LabelMap(numbers[pairs], tables[table[:, None], patterns[pattern]])
    return Brain(brain.image, labels, Regions(rows)), owners
