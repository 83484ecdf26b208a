"""What a scan's file name says: the image's role, its case, and its person.

A case is one visit of one person. The roles are:

    t1, t1ce, t2, flair   the contrasts
    regions               a map of the brain's regions, as from FreeSurfer, SynthSeg or MUSE
    tumor                 a map of a tumor's parts
    labels                a label map of either kind; its name does not say which
    mask                  a mask of the brain
    stack                 several contrasts in one 4D file
    other                 something that we know and do not use, such as a diffusion image
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from scar_datasets.inputs.people import PERSON_IN_A_NAME

CONTRAST_ROLES = ("t1", "t1ce", "t2", "flair")
READABLE = re.compile(r"(?i)(.+?)\.(nii|nii\.gz|mgz|mgh|img|img\.gz)")
UNREADABLE = re.compile(r"(?i)(.+)\.(mha|mhd|nrrd|nhdr|mnc|mif|nii\.zip)")
"""Images in formats that must be converted first."""

_GAP = r"[-_. +]"
_AGENT = r"ce?|gd|gado?|gadolinium|km|contrast|enh|enhanced|post(_?(contrast|gad|gd))?"
_MAP = r"(d?seg|segm|segs|segmentations?|labels?|labelmap|gt|truth|ground_?truth)"
_WORDS = {  # `_` stands for any gap. Where several fit a name, the longest wins.
    "t1ce": rf"t1w?_?({_AGENT})|(ce|gd|gad)_t1w?|(c|ce)t1w?",
    "t1": r"t1[nw]?(_?(pre|native))?(_mprage)?|mprage|spgr",
    "t2": r"t2w?(_?[tf]se)?",
    "flair": r"flair|t2f|t2w?flair|fla",
    "regions": rf"(aparc[\w.]*\+)?aseg|aparcaseg|(synthseg|samseg|(dl)?muse)(_{_MAP})?|glm",
    "tumor": rf"(tumou?r|lesion)_?{_MAP}",
    "labels": _MAP,
    "mask": r"(brain|bet)_?mask",
    "other": r"dwi|dti|adc|fa|bold|asl|swi|pdw?|ct|pet|t2_?starw?|t[12]_?map|mask|roi|lesions?"
    r"|probseg|posteriors|bias_?field|uncertainty|effect_(necrosis|edema|enhancing)",
}
_STRIPPED = r"brain|bet|ss|(skull_?)?strip(ped)?|masked"
_PROCESSED = (
    r"n4|(bias_?)?corrected|unbiased|(co)?reg(istered)?|resampled|norm(ali[sz]ed)?|z_?scored?"
    r"|preproc(essed)?|processed|final|mni\d*|sri\d*|\dmm|ax(ial)?|sag|cor|tra|3d|img|image"
)
_FREESURFER = {  # the best first
    "t1": ("norm", "brain", "brainmask", "orig_nu", "nu", "t1", "orig", "mode01_bias_corrected"),
    "regions": (
        *("aseg", "aseg.auto", "aseg.auto_noccseg", "aparc+aseg", "aparc.dktatlas+aseg.deep"),
        *("aparc.dktatlas+aseg", "aparc.a2009s+aseg", "synthseg.rca"),
    ),
    "mask": ("mask",),
    "other": ("template_coregistered", "mode01_bias_field"),
}
_VISIT = (
    r"(ses(sion)?|visit|time_?point|tp|week|month|day|run|follow_?up|fu)_?\d+[a-z]?"
    r"|(v|mr|study|exam|scan)_?\d\d?"
    r"|ses-[a-z0-9]+|baseline|bl|follow_?up|(pre|post)(_?op)?|rescan|retest|(19|20)\d\d_?\d\d_?\d\d"
)


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("_", _GAP), re.IGNORECASE)


_STEPS = rf"(?P<steps>(_({_STRIPPED}|{_PROCESSED}))*)"
_ROLE_LAST = {r: _compiled(rf"(?:(?P<case>.*?)_+)??({w}){_STEPS}") for r, w in _WORDS.items()}
_ROLE_FIRST = {r: _compiled(rf"({w}){_STEPS}_(?P<case>[a-z]*_?\d.*)") for r, w in _WORDS.items()}
_ONLY_STEPS = _compiled(rf"(?P<case>.*?){_STEPS}")
_VISITS = _compiled(rf"(^|_)({_VISIT})(?=_|$)")


@dataclass(frozen=True)
class ScanName:
    """A file's name, understood."""

    role: str | None
    """None if the name does not say."""
    case: str
    """The rest of the name. It is empty where only the folder names the case."""
    rank: tuple[int, ...] = (0,)
    """Among a case's files of one role, the lowest is used."""


def parse_name(stem: str) -> ScanName:
    """Read a name without its extension, such as BraTS and most people give.

    A skull-stripped image ranks first, and then one whose name tells of any other processing.

    >>> name = parse_name("BraTS-GLI-00001-000-t2f")
    >>> name.role, name.case
    ('flair', 'BraTS-GLI-00001-000')
    >>> [parse_name(stem).role for stem in ("p1_T1_post", "T1_p1", "p1_T1_synthseg", "p1")]
    ['t1ce', 't1', 'regions', None]
    """
    last = [(role, m) for role, pattern in _ROLE_LAST.items() if (m := pattern.fullmatch(stem))]
    first = [(role, m) for role, pattern in _ROLE_FIRST.items() if (m := pattern.fullmatch(stem))]
    role, match = min(
        last or first, key=lambda pair: len(pair[1]["case"] or ""), default=(None, None)
    )
    match = match or _ONLY_STEPS.fullmatch(stem)
    assert match
    is_stripped = _compiled(rf"_({_STRIPPED})(_|$)").search(match["steps"])
    return ScanName(role, match["case"] or "", (not is_stripped, not match["steps"]))


def parse_freesurfer_name(stem: str) -> ScanName | None:
    """Read the name of an `.mgz` file from FreeSurfer, FastSurfer or SAMSEG, if we use it."""
    for role, names in _FREESURFER.items():
        if stem.lower() in names:
            return ScanName(role, "", (-1, names.index(stem.lower())))
    return None


def parse_bids_name(stem: str, *, derived: bool = False) -> ScanName | None:
    """Read a BIDS name, if it is one. `derived` says that the file lies under `derivatives`.

    A skull-stripped image ranks before a preprocessed one, and that before a raw one; the person's
    own space ranks before a template's.

    >>> parse_bids_name("sub-01_ses-2_ce-gad_T1w").role
    't1ce'
    """
    if not (match := re.fullmatch(r"(?i)((?:sub-[a-z0-9+]+_)(?:[a-z]+-[a-z0-9+]+_)*)(.+)", stem)):
        return None
    pairs = [pair.split("-") for pair in match[1].rstrip("_").split("_")]
    entities = {key.lower(): value.lower() for key, value in pairs}
    suffix = parse_name(match[2])
    if suffix.case and parse_name(suffix.case).case:  # more than roles: `sub-01_tp2_T1`
        return None
    role, about = suffix.role, entities.get("desc", "") + entities.get("label", "")
    has_agent = entities.get("ce", "no") not in ("no", "none", "pre", "native", "false")
    if role == "t1" and (has_agent or re.search("gad|gd|post|^ce$", entities.get("acq", ""))):
        role = "t1ce"
    elif role in ("labels", "other") and re.search("tumou?r|lesion", about):
        role = "tumor" if match[2].lower() != "probseg" else "other"
    elif role == "labels" and re.search(
        "aseg|synthseg|samseg|muse", about + entities.get("seg", "")
    ):
        role = "regions"
    elif match[2].lower() == "mask" and about == "brain":
        role = "mask"
    if entities.get("part", "mag") != "mag" or "task" in entities:
        role = "other"
    in_template = entities.get("space", "orig") not in ("orig", "t1w", "anat", "native")
    is_stripped = not suffix.rank[0] or re.fullmatch(_compiled(_STRIPPED), about)
    rank = in_template, not is_stripped, not (derived or about), "aparc" in about
    case = "_".join(f"{key}-{value}" for key, value in pairs if key.lower() in ("sub", "ses"))
    return ScanName(role, case, rank)


def person_of(names: Sequence[str]) -> str:
    """Who a case is of, in lower case, from the names of its folders and then its own name.

    >>> person_of(["BraTS-GLI-00001-001"]), person_of(["sub-07", "ses-2", "sub-07_ses-2"])
    ('brats-gli-00001', 'sub-07')
    >>> person_of(["Ann", "2021-03-04"]), person_of(["p3_visit2"]), person_of(["p3"])
    ('ann', 'p3', 'p3')
    """
    if known := PERSON_IN_A_NAME.findall("/".join(names).lower()):
        return known[-1]
    # FreeSurfer names a visit's longitudinal run VISIT.long.PERSON.
    bare = (_VISITS.sub("", name.rpartition(".long.")[2]).strip("-_. ") for name in names[::-1])
    return next(filter(None, bare), names[-1]).lower()


def names_a_visit(name: str) -> bool:
    """Whether a case's name shows that it is one of a person's visits.

    >>> [names_a_visit(name) for name in ("BraTS-GLI-00001-000", "sub-01_ses-2", "sub-01")]
    [True, True, False]
    """
    return bool(re.match(r"(?i)brats-[a-z]+-\d+-\d", name) or _VISITS.search(name))
