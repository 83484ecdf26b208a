"""Realistic 3D brain MRI from a causal graph, with the true graph and exact counterfactuals.

The names below are imported when first used, so that the command line starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

from scar_datasets.errors import AtlasError, RecipeError, ScarError, StoreError, UnreachableError

if TYPE_CHECKING:
    from scar_datasets.causal.recipe import Recipe
    from scar_datasets.cohort import Cohort
    from scar_datasets.dataset import load_dataset
    from scar_datasets.store.generate import generate
    from scar_datasets.store.hub import pull, push

__version__ = "0.1.0"
__all__ = [
    "AtlasError",
    "Cohort",
    "Recipe",
    "RecipeError",
    "ScarError",
    "StoreError",
    "UnreachableError",
    "generate",
    "load_dataset",
    "pull",
    "push",
]

_MODULES = {
    "Cohort": "cohort",
    "Recipe": "causal.recipe",
    "load_dataset": "dataset",
    "generate": "store.generate",
    "pull": "store.hub",
    "push": "store.hub",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
