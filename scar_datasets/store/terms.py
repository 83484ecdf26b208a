"""The licence and credits that generated data carries."""

from scar_datasets.anatomy.atlas import Atlas

_LABEL_SOURCE = "DLMUSE) and remapped to FreeSurfer ids.\n"
_LABEL_TERMS = """
   Those label maps were published under the permissive licence that is quoted below. DLMUSE, the
   program that made them, has a non-commercial licence, whose text we could not read. No part of
   DLMUSE is included here. Before commercial use, ask CBICA whether that licence covers
   the label maps.
"""


def terms_of(atlas: Atlas) -> str:
    """The full terms of data that is made from `atlas`.

    The credits inside the bundled atlas omit DLMUSE's licence. It is added here, for copies of
    that file too, because the file must not change: stored datasets name it by its digest.
    """
    if _LABEL_TERMS in atlas.credits:
        return atlas.credits
    terms = atlas.credits.replace(_LABEL_SOURCE, _LABEL_SOURCE + _LABEL_TERMS)
    return terms or "The atlas names no credits.\n"
