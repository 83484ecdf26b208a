"""The dotted variables, which drive the parts of an image that are not region volumes."""

from typing import NamedTuple


class Setting(NamedTuple):
    default: float
    low: float
    high: float


SETTINGS = {
    "anatomy.size": Setting(1, 0.5, 1.5),
    "anatomy.elongation": Setting(1, 0.75, 1.33),
    "tumor.volume": Setting(0, 0, 300),
    "tumor.core": Setting(0.4, 0, 1),
    "tumor.necrosis": Setting(0.35, 0, 1),
    "tumor.enhancement": Setting(0.7, 0, 1),
    "tumor.mass_effect": Setting(0.5, 0, 1),
    "tumor.x": Setting(0, -130, 130),
    "tumor.y": Setting(0, -130, 130),
    "tumor.z": Setting(0, -130, 130),
    "scan.noise": Setting(0, 0, 0.5),
    "scan.bias": Setting(0, 0, 1),
    "scan.gamma": Setting(1, 0.2, 5),
    "scan.blur": Setting(0, 0, 5),
}
DEFAULTS = {name: float(setting.default) for name, setting in SETTINGS.items()}
POSITION = ("tumor.x", "tumor.y", "tumor.z")
MASS = ("tumor.volume", "tumor.mass_effect")
"""A tumor displaces tissue when both of these are above zero."""
LESION = ("tumor.volume", "tumor.core", "tumor.necrosis", "tumor.enhancement")
SCAN = ("scan.noise", "scan.bias", "scan.gamma", "scan.blur")
CONTRASTS = ("t1", "t1ce", "t2", "flair")
