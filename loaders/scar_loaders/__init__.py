"""Samples to training batches: PyTorch, TorchIO and MONAI. The views alone need no torch."""

from typing import TYPE_CHECKING, Any

from scar_datasets import require_extra
from scar_loaders.views import DEMENTIA_SLICES, Patches, Slices, Volumes
from scar_loaders.visits import Visits

if TYPE_CHECKING:
    from scar_loaders.loader import Loader, dataloader

__all__ = ["DEMENTIA_SLICES", "Loader", "Patches", "Slices", "Visits", "Volumes", "dataloader"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("torch", "torch")
    from scar_loaders import loader

    return getattr(loader, name)
