"""What the numbers in a tumor label map mean. That differs between releases of BraTS.

    Source                          1          2          3          4
    Ours, and BraTS 2023            necrosis   edema      enhancing
    BraTS 2017 to 2021              necrosis   edema                 enhancing
    BraTS 2024, after treatment     necrosis   edema      enhancing  resection cavity
    BraTS-PED 2024                  enhancing  necrosis   cyst       edema
    Decathlon                       edema      necrosis   enhancing

"Necrosis" is all of the core that does not enhance. A cavity is no tumor, as BraTS 2024 scores it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scar_datasets import ScarError
from scar_datasets.effects import EDEMA, ENHANCING, NECROSIS
from scar_datasets.inputs import Volume, as_labels, read_volume
from scar_loaders.brats_files import CaseFiles

Codes = dict[int, int]
"""From a file's labels to ours."""

_SINCE_2023: Codes = {1: NECROSIS, 2: EDEMA, 3: ENHANCING}
_UP_TO_2021: Codes = {1: NECROSIS, 2: EDEMA, 4: ENHANCING}
_WITH_CAVITY: Codes = {**_SINCE_2023, 4: 0}
_CHILDREN_2024: Codes = {1: ENHANCING, 2: NECROSIS, 3: NECROSIS, 4: EDEMA}
_DECATHLON: Codes = {1: EDEMA, 2: NECROSIS, 3: ENHANCING}
_MEANINGS = {  # The first that fits a name decides.
    r"background|empty|cavity|^rc$": 0,
    r"non.?enh|necro|cyst|^(ncr|netc?|cc)\b": NECROSIS,
    r"enhanc|^et$": ENHANCING,
    r"core|^tc$": NECROSIS,
    r"edema|invaded|whole|^(ed|snfh|wt)$": EDEMA,
}


@dataclass(frozen=True)
class LabelSummary:
    """What one pass over a label map found."""

    present: frozenset[int]
    """Its labels above 0."""
    outline: str | None
    """A hash of where they lie, which no renaming or renumbering changes; None if it is empty."""


def read_tumor_labels(files: CaseFiles, beside: Path) -> Volume:
    """A case's label map in its file's own numbers. Channels of nested regions become ours."""
    path = files.parts["seg"]
    volume = read_volume(path, channels=True, allow_empty=True, beside=beside)
    if volume.voxels.shape[3:] == (3,):
        masks = np.moveaxis(volume.voxels > volume.voxels.max() / 2, 3, 0)
        enhancing, core, whole = sorted(masks, key=np.count_nonzero)
        if core.any() and not (enhancing & ~core).any() and not (core & ~whole).any():
            nested = np.select([enhancing, core, whole], [ENHANCING, NECROSIS, EDEMA])
            return Volume(nested.astype(np.int32), volume.affine)
    return as_labels(volume, path)


def summarise(files: CaseFiles) -> LabelSummary:
    labels = read_tumor_labels(files, files.images[0])
    present = frozenset(np.unique(labels.voxels[labels.voxels > 0]).tolist())
    return LabelSummary(present, labels.support.digest if present else None)


def find_codes(
    cases: Sequence[CaseFiles], summaries: Mapping[str, LabelSummary]
) -> tuple[dict[str, Codes], list[str]]:
    """The codes of each labelled case by its name, and warnings for the user.

    One case may lack the label that gives its release away, so all cases are weighed together.

    Raises:
        ScarError: If the labels fit no release, or more than one.
    """
    seen: dict[str, set[int]] = {}
    for case in cases:
        seen.setdefault(_family(case), set()).update(summaries[case.name].present)
    codes, cavities = {}, 0
    for case in cases:
        path, present = case.parts["seg"], summaries[case.name].present
        own = codes[case.name] = _codes(case, present, seen[_family(case)])
        if not present <= own.keys():
            raise ScarError(
                f"{path} has the labels {sorted(present)[:8]}; expected 1, 2 and either 3 or, up to"
                " BraTS 2021, 4. Were they interpolated? If 4 is BraTS 2024's resection cavity,"
                " keep that release's file names."
            )
        cavities += any(own[label] == 0 for label in present)
    if set().union(*seen.values()) == {1}:
        raise ScarError(
            f"The labels, such as {cases[0].parts['seg']}, are all 1. They must tell necrosis,"
            " edema and enhancing tumor apart."
        )
    note = f"{cavities} of {len(cases)} cases have a resection cavity, which counts as no tumor."
    return codes, [note] if cavities else []


def _family(case: CaseFiles) -> str:
    """The kind of names that a case has."""
    if re.match(r"(?i)brats-ped-", case.name):
        return "children"
    names = " ".join(path.name for path in case.images)
    is_recent = re.search(r"(?i)t1n\.|t2f\.|brats-[a-z]+-\d+-\d", names)
    return "since 2023" if is_recent else "other"


def _codes(case: CaseFiles, present: frozenset[int], in_family: set[int]) -> Codes:
    if case.description.labels:
        return _described(case.description.labels, case.parts["seg"])
    if "stack" in case.parts:
        return _DECATHLON
    match _family(case):
        case "children":
            return _CHILDREN_2024 if 4 in in_family else _SINCE_2023
        case "since 2023":
            # The cases after treatment have timepoints from 100.
            if 4 in present and 3 not in in_family and not re.search(r"-\d+-1\d\d$", case.name):
                raise ScarError(
                    f"{case.parts['seg']} has the label 4 and no case has 3. In BraTS 2024, 4 is"
                    " the resection cavity; up to 2021 it is enhancing tumor. Renumber it 0 or 3."
                )
            return _WITH_CAVITY
    return _UP_TO_2021 if 4 in present else _SINCE_2023


def _described(labels: Mapping[str, tuple[int, ...]], path: Path) -> Codes:
    """Codes from the names in a `dataset.json`, which may be those of nested regions."""
    codes: Codes = {}
    # The largest region comes first, so that those within it overwrite their own labels.
    for name, ids in sorted(labels.items(), key=lambda item: -len(item[1])):
        fitting = (code for words, code in _MEANINGS.items() if re.search(words, name, re.I))
        # BraTS 2024 calls edema "surrounding non-enhancing FLAIR hyperintensity".
        code = EDEMA if "flair" in name.lower() else next(fitting, None)
        if code is None and ids != (0,):
            raise ScarError(
                f"The dataset.json of {path} has the label {name!r:.40}; we know necrosis, edema,"
                " enhancing tumor, tumor core, whole tumor and resection cavity."
            )
        codes |= dict.fromkeys(ids, code or 0)
    return codes
