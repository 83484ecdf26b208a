"""Realistic 3D brain MRI from a causal graph, with the true graph and exact counterfactuals.

The names below are imported when first used, so that the command line starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

from scar_datasets.errors import (
    AtlasError,
    OutputError,
    RecipeError,
    ScarError,
    StoreError,
    UnreachableError,
)

if TYPE_CHECKING:
    from scar_datasets.causal.noise import uniforms
    from scar_datasets.cohort import Cohort
    from scar_datasets.effects.effect import Effect, Output, Reach, Setting
    from scar_datasets.effects.registry import register_effect
    from scar_datasets.publish.generate import generate
    from scar_datasets.publish.hub import pull, push
    from scar_datasets.render.fields import Field
    from scar_datasets.render.scene import Acquisition
    from scar_datasets.render.shift import Shift
    from scar_datasets.simulate.recipe import Recipe
    from scar_datasets.streaming.dataset import load_dataset

__version__ = "0.1.0"
__all__ = [
    "Acquisition",
    "AtlasError",
    "Cohort",
    "Effect",
    "Field",
    "Output",
    "OutputError",
    "Reach",
    "Recipe",
    "RecipeError",
    "ScarError",
    "Setting",
    "Shift",
    "StoreError",
    "UnreachableError",
    "generate",
    "load_dataset",
    "pull",
    "push",
    "register_effect",
    "uniforms",
]

_MODULES = {
    "Cohort": "cohort",
    "Field": "render.fields",
    "Shift": "render.shift",
    "uniforms": "causal.noise",
    "Acquisition": "render.scene",
    **dict.fromkeys(["Effect", "Output", "Reach", "Setting"], "effects.effect"),
    "register_effect": "effects.registry",
    "Recipe": "simulate.recipe",
    "load_dataset": "streaming.dataset",
    "generate": "publish.generate",
    "pull": "publish.hub",
    "push": "publish.hub",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
