"""An atlas: one template brain, its regions, and how real brains vary around it."""

import json
import zipfile
import zlib
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from scar_datasets.anatomy.regions import Regions
from scar_datasets.errors import AtlasError
from scar_datasets.inputs.checks import check_format_version
from scar_datasets.outputs.claims import Outputs
from scar_datasets.outputs.files import atomic, sha256
from scar_datasets.render.label_map import LabelMap

FORMAT_VERSION = 1
BUNDLED = Path(__file__).with_name("default.npz")
NODE_SPACING = 4
"""Distance between the nodes of a velocity field, in template mm."""
MAX_BYTES = 2**31
ATLAS_FILES = Outputs("atlas", beside=["-check.png"])


@dataclass(frozen=True, eq=False, repr=False)
class Atlas:
    """A template and a linear model of anatomy with `K` modes.

    Template space is measured in voxels of `template`, which are 1 mm and in RAS order. A subject
    has `K` standard normal scores `c`; with `w = [1, *(spread * c)]`, its velocity field is
    `(w * gains) @ velocities` and its head is `exp(w @ log_scales)` times the template's size.
    """

    regions: Regions
    credits: str
    template: np.ndarray
    """uint8 `[X, Y, Z]`, where 255 is intensity 1. Its faces are background."""
    labels: LabelMap
    velocities: np.ndarray
    """int8 `[1 + K, 3, x, y, z]`: the mean field, then the modes."""
    gains: np.ndarray
    """`[1 + K]`: mm per step of `velocities`."""
    log_scales: np.ndarray
    """`[1 + K, 3]`."""
    log_volumes: np.ndarray
    """`[1 + K, regions]`: a linear estimate of log ml, good enough to screen a recipe."""
    origin: np.ndarray
    """`[3]`: the position of a velocity field's first node."""
    centre: np.ndarray
    """`[3]`: the point of the deformed template that lies in the middle of every image."""
    field_of_view: np.ndarray
    """`[3]`: the sides of the image grid in mm."""
    path: Path | None = None

    def __repr__(self) -> str:
        return f"Atlas({len(self.regions)} regions, {self.modes} modes)"

    @property
    def modes(self) -> int:
        return len(self.gains) - 1

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the atlas's file."""
        assert self.path is not None
        return sha256(self.path)

    def estimate_volumes(self, scores: np.ndarray) -> np.ndarray:
        """From `[N, K]` scores to rough `[N, regions]` volumes in ml."""
        return np.exp(self.log_volumes[0] + scores @ self.log_volumes[1:])

    def save(self, path: Path, *, force: bool = False) -> None:
        """Write one NumPy archive. `force` replaces any file but a different atlas."""
        header = {"format": FORMAT_VERSION, "regions": self.regions, "credits": self.credits}
        arrays = {name: getattr(self, name) for name in _ARRAYS} | self.labels._asdict()
        with ATLAS_FILES.claim(path, force=force), atomic(path) as scratch:
            with scratch.open("wb") as file:
                np.savez_compressed(file, header=json.dumps(header), **arrays)
            if path.is_file() and sha256(path) != sha256(scratch):
                check_not_an_atlas(path)


_ARRAYS = [field.name for field in fields(Atlas) if field.type is np.ndarray]


def load_atlas(source: str | Path = "default") -> Atlas:
    """Open the bundled atlas, or a file that `scar atlas build` wrote. Each is read only once."""
    path = BUNDLED if source == "default" else Path(source).expanduser().resolve()
    if not path.is_file():
        raise AtlasError(f"There is no atlas at {path}. Use 'default', or run `scar atlas build`.")
    return _read(path, path.stat().st_mtime_ns)


def check_not_an_atlas(path: Path) -> None:
    """Refuse to write another atlas to `path` if it holds one."""
    try:
        load_atlas(path)
    except AtlasError:
        return
    raise AtlasError(
        f"{path} holds another atlas, and datasets that were made with it need it. Not even"
        " --force replaces it: choose another output, or move it away."
    )


@lru_cache(maxsize=4)
def _read(path: Path, _modified: int) -> Atlas:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES} bytes")
        with np.load(path) as arrays:
            header = json.loads(arrays["header"].item())
            check_format_version(header["format"], FORMAT_VERSION)
            content = {name: arrays[name] for name in _ARRAYS}
            labels = LabelMap(arrays["cells"], arrays["patterns"])
        regions, credits = Regions(header["regions"]), str(header["credits"])
        atlas = Atlas(regions, credits, labels=labels, path=path, **content)
        _check_consistent(atlas)
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise AtlasError(f"{path} is not a usable atlas: {error}") from error
    return atlas


def _check_consistent(atlas: Atlas) -> None:
    """The kernels do not check bounds, so arrays from a file must agree with one another."""
    rows = len(atlas.gains)
    expected = {
        "template": (np.uint8, [max(side, 2) for side in atlas.template.shape[:3]]),
        "cells": (np.unsignedinteger, list(atlas.template.shape)),
        "patterns": (np.uint8, [len(atlas.labels.patterns), 8]),
        "velocities": (np.int8, [rows, 3, *(max(side, 3) for side in atlas.velocities.shape[-3:])]),
        "gains": (np.floating, [rows]),
        "log_scales": (np.floating, [rows, 3]),
        "log_volumes": (np.floating, [rows, len(atlas.regions)]),
        "origin": (np.floating, [3]),
        "centre": (np.floating, [3]),
        "field_of_view": (np.integer, [3]),
    }
    for name, (kind, shape) in expected.items():
        array = getattr(atlas.labels if name in LabelMap._fields else atlas, name)
        if not np.issubdtype(array.dtype, kind) or list(array.shape) != shape:
            raise ValueError(f"{name} is {array.dtype} {array.shape}")
        if kind is np.floating and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
    if atlas.template.ndim != 3 or not all(16 <= side <= 512 for side in atlas.field_of_view):
        raise ValueError("its grid is out of range")
    if atlas.labels.cells.max() >= len(atlas.labels.patterns):
        raise ValueError("its label map is damaged")
    if not all(name.isidentifier() and 0 < label < 256 for name, label in atlas.regions.items()):
        raise ValueError("its table of regions is invalid")
