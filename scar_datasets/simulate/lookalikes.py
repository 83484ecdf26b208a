"""Refuse a plain variable whose name says that it was meant to change the image.

Such a variable would be a node of the true graph that no voxel depends on, and nobody would notice.
"""

import difflib
import re
from functools import lru_cache

from scar_datasets.anatomy.regions import snake_case
from scar_datasets.causal.model import Model, in_variable
from scar_datasets.simulate.names import Names

_STRUCTURES = """
    accumbens amygdala bankssts brainstem calcarine callosum caudate cerebellar cerebellum choroid
    cingulate claustrum cortex cortical cuneus dentate entorhinal frontal fornix fusiform gm gyrus
    hemisphere hippocampal hippocampi hippocampus hypothalamus icv insula insular lingual lobe
    matter medulla midbrain nigra occipital opercularis operculum orbitalis orbitofrontal pallidum
    paracentral parahippocampal parietal pericalcarine pituitary pons postcentral precentral
    precuneus putamen striatum subiculum sulcus sulci supramarginal temporal thalamic thalamus tiv
    etiv triangularis ventricle ventricular vermis wm wmh
"""
"""Words that name a part of the brain by themselves."""
_SUBJECTS = """
    anatomy brain csf head image img intensity lesion mri scan scanner shape skull tumor tumour
"""
"""Words that name something in the image only beside a property: `tumor_size`, not `tumor`."""
_PROPERTIES = """
    angle artefact artifact atrophy bias blur brightness center centre contrast core count diameter
    distortion edema effect elongation enhancement enhancing field gain gamma ghost ghosting
    inhomogeneity intensity length load location mass ml mm motion movement necrosis noise oedema
    orientation pitch pos pose position radius resolution ringing roll rotation scale shape
    sharpness shift size slice smoothing snr spacing spike thickness tilt translation vol volume
    width x y yaw z
"""
_QUALIFIERS = """
    anterior area basal both caudal cerebral corpus deep dorsal fourth ganglia gray grey inf
    inferior intracranial isthmus l lat lateral left level lh medial middle nucleus pars plexus pole
    posterior r rh right rostral side substantia superior third total transverse ventral white whole
"""
_ACTING = ("region", "setting")
_COEFFICIENTS = {"effect", "gain", "bias", "noise", "scale", "shift", "gamma", "x", "y", "z"}
"""After a structure, these name a term of its equation rather than a property of the image."""
_ROLES = {
    word: role
    for role, words in (
        ("qualifier", _QUALIFIERS),
        ("subject", _SUBJECTS),
        ("property", _PROPERTIES),
        ("structure", _STRUCTURES),
    )
    for word in words.split()
}


def check_lookalikes(model: Model, names: Names) -> None:
    """Raise `RecipeError` for the first such variable. One that does reach the image is fine."""
    acting = set(model.upstream(name for name in model if model[name].kind in _ACTING))
    for name in model:
        is_idle = model[name].kind == "variable" and name not in acting
        if is_idle and name not in names.plain and _looks_visible(name, names):
            known = [*names.structures, *names.settings]
            sides = [names.structures.find(f"{side}_{name}") for side in ("left", "right")]
            near = [*filter(None, sides)] or difflib.get_close_matches(name.lower(), known, n=1)
            hint = f" Did you mean {' or '.join(near)}?" if near else ""
            raise in_variable(
                name,
                "it looks meant for the image, but is no region or setting, so it would change"
                f" nothing.{hint} If it is a plain variable, choose a name that says so, such as"
                f" observed_{name}",
            )


def _looks_visible(name: str, names: Names) -> bool:
    """Whether every word is one of anatomy or imaging, and together they name something."""
    words = snake_case(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name)).split("_")
    settings = [setting for effect in names.effects for setting in effect.settings]
    own = {word for known in (*names.regions, *settings) for word in re.split("[._]", known)}
    roles = [_role(word) or ("own" if word in own else None) for word in words]
    if None in roles:
        return False
    if "structure" in roles:
        return words[-1] not in _COEFFICIENTS or "subject" in roles
    families = {setting.partition(".")[0] for setting in settings}
    is_about_image = "subject" in roles or words[0] in families or "own" in roles
    return len(words) > 1 and is_about_image and bool({"property", "own"} & set(roles))


@lru_cache(maxsize=4096)
def _role(word: str) -> str | None:
    """A plural, or a long word with a slip in it, has the role of the word that it is near."""
    if role := _ROLES.get(word) or _ROLES.get(word.removesuffix("s") if len(word) > 3 else ""):
        return role
    near = difflib.get_close_matches(word, _ROLES, n=1, cutoff=0.85) if len(word) > 3 else []
    return _ROLES[near[0]] if near else None
