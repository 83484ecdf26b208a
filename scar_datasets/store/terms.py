"""The licence and credits that generated data carries."""

import textwrap
from typing import NamedTuple

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.simulate.recipe import Recipe

_LABEL_SOURCE = "DLMUSE) and remapped to FreeSurfer ids.\n"
_LABEL_TERMS = """
   Those label maps were published under the permissive licence that is quoted below. DLMUSE, the
   program that made them, has a non-commercial licence, whose text we could not read. No part of
   DLMUSE is included here. Before commercial use, ask CBICA whether that licence covers
   the label maps.
"""


_PRIVATE = (
    "These images were made from private scans of real people, who may be identifiable from them."
    " No licence is granted, unless the owner of the scans has stated terms in a file LICENSE at"
    " the top of the dataset."
)
_MODES = "The scans are varied by the modes of an atlas, which has the following terms of its own."


class Licence(NamedTuple):
    """What a recipe's data may be used for."""

    id: str
    """The Hub's name for it, or `other`."""
    text: str
    """The full terms, with the credits."""
    brains: str = ""
    """One paragraph on the real scans, if there are any."""


def licence_of(recipe: Recipe) -> Licence:
    """Real scans bring their own terms, and a user's own scans have no licence."""
    atlas = terms_of(recipe.atlas)
    if not recipe.bank:
        return Licence("cc-by-sa-3.0" if recipe.atlas_source == "default" else "other", atlas)
    id_, summary, notice = recipe.bank.terms or ("other", _PRIVATE, "")
    parts = textwrap.fill(summary, 100, break_on_hyphens=False), notice.strip(), _MODES, atlas
    return Licence(id_, "\n\n".join(filter(None, parts)), summary)


def terms_of(atlas: Atlas) -> str:
    """The full terms of data that is made from `atlas`.

    The credits inside the bundled atlas omit DLMUSE's licence. It is added here, for copies of
    that file too, because the file must not change: stored datasets name it by its digest.
    """
    if _LABEL_TERMS in atlas.credits:
        return atlas.credits
    terms = atlas.credits.replace(_LABEL_SOURCE, _LABEL_SOURCE + _LABEL_TERMS)
    return terms or "The atlas names no credits.\n"
