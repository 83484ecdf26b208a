"""The classes of a voxel, and the three nested regions that BraTS scores."""

from collections.abc import Callable
from typing import Any

CLASS_NAMES = ("background", "necrosis", "edema", "enhancing")
REGIONS: dict[str, Callable[[Any], Any]] = {
    "WT": lambda labels: labels > 0,
    "TC": lambda labels: labels & 1 == 1,
    "ET": lambda labels: labels == 3,
}
"""Whole tumor, tumor core and enhancing tumor, as masks of an array or a tensor of labels."""
