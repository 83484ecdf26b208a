"""An atlas: one file with a template brain, and how real brains vary around it."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from propcache import cached_property

from scar_datasets.anatomy.brain import Brain
from scar_datasets.anatomy.freesurfer import REGIONS, SYNTHSEG, from_words
from scar_datasets.anatomy.label_map import LabelMap
from scar_datasets.anatomy.regions import MAX_ID, MAX_REGIONS, SIDES, TISSUES, Region, Regions
from scar_datasets.anatomy.variation import Variation
from scar_datasets.errors import AtlasError
from scar_datasets.inputs.checks import check_format_version
from scar_datasets.outputs.claims import Outputs
from scar_datasets.outputs.files import atomic, sha256

FORMAT_VERSION = 2
BUNDLED = Path(__file__).with_name("default.npz")
BUNDLED_PARCELS = BUNDLED.with_name("default_parcels.npz")
MAX_BYTES = 2**31
ATLAS_FILES = Outputs("atlas", beside=["-check.png"])
_VARIATION = [field.name for field in fields(Variation) if field.name != "frame"]


@dataclass(frozen=True, eq=False, repr=False)
class Atlas:
    """A brain, the variation around it, and the terms on which data made from them is shared."""

    brain: Brain
    variation: Variation
    credits: str = ""
    path: Path | None = None

    def __repr__(self) -> str:
        return f"Atlas({len(self.brain.regions)} regions, {self.variation.modes} modes)"

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the atlas's file."""
        assert self.path is not None
        return sha256(self.path)

    def save(self, path: Path, *, force: bool = False) -> None:
        """Write one NumPy archive. `force` replaces any file but a different atlas."""
        rows = [*map(asdict, self.brain.regions.table.values())]
        header = {"format": FORMAT_VERSION, "regions": rows, "credits": self.credits}
        arrays: dict[str, Any] = {name: getattr(self.variation, name) for name in _VARIATION}
        arrays |= {"template": self.brain.image, **self.brain.labels._asdict()}
        with ATLAS_FILES.claim(path, force=force), atomic(path) as scratch:
            with scratch.open("wb") as file:
                np.savez_compressed(file, header=json.dumps(header), **arrays)
            if path.is_file() and sha256(path) != sha256(scratch):
                check_not_an_atlas(path)


def load_atlas(source: str | Path = "default") -> Atlas:
    """Open the bundled atlas, or a file that `scar atlas build` wrote. Each is read only once.

    Raises:
        AtlasError: The file is missing, damaged, or of a newer format.

    >>> load_atlas()
    Atlas(32 regions, 64 modes)
    """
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
        with np.load(path) as file:
            header = json.loads(file["header"].item())
            check_format_version(header["format"], FORMAT_VERSION)
            arrays = {name: file[name] for name in ("template", *LabelMap._fields, *_VARIATION)}
        regions = _regions(header)
        _check_consistent(arrays, len(regions))
        labels = LabelMap(arrays["cells"], arrays["patterns"])
        variation = Variation(**{name: arrays[name] for name in _VARIATION})
        brain = Brain(arrays["template"], labels, regions, _parcels() if path == BUNDLED else None)
        return Atlas(brain, variation, str(header["credits"]), path)
    except (
        *(OSError, ValueError, KeyError, TypeError, AttributeError),
        *(zipfile.BadZipFile, zlib.error),
    ) as error:
        raise AtlasError(f"{path} is not a usable atlas: {error}") from error


def _parcels() -> np.ndarray:
    with np.load(BUNDLED_PARCELS) as file:
        return file["muse"]


def _regions(header: dict[str, Any]) -> Regions:
    if header["format"] > 1:
        rows = [Region(**row | {"groups": tuple(row["groups"])}) for row in header["regions"]]
    else:
        rows = [
            REGIONS.table[name] if SYNTHSEG.get(name) == id_ else from_words(name, id_)
            for name, id_ in header["regions"].items()
        ]
    if len(rows) > MAX_REGIONS or not all(
        row.name.isidentifier()
        and row.id in range(1, MAX_ID + 1)
        and row.label in range(256)
        and row.tissue in TISSUES
        and row.side in SIDES
        for row in rows
    ):
        raise ValueError("its table of regions is invalid")
    return Regions(rows)


def _check_consistent(arrays: dict[str, np.ndarray], regions: int) -> None:
    """The kernels do not check bounds, so arrays from a file must agree with one another."""
    rows, template = len(arrays["gains"]), arrays["template"]
    nodes = [max(side, 3) for side in arrays["velocities"].shape[-3:]]
    expected = {
        "template": (np.uint8, [max(side, 2) for side in template.shape[:3]]),
        "cells": (np.unsignedinteger, list(template.shape)),
        "patterns": (np.uint8, [len(arrays["patterns"]), 8]),
        "velocities": (np.int8, [rows, 3, *nodes]),
        "gains": (np.floating, [rows]),
        "log_scales": (np.floating, [rows, 3]),
        "log_volumes": (np.floating, [rows, regions]),
        "origin": (np.floating, [3]),
        "centre": (np.floating, [3]),
        "field_of_view": (np.integer, [3]),
    }
    for name, (kind, shape) in expected.items():
        array = arrays[name]
        if not np.issubdtype(array.dtype, kind) or list(array.shape) != shape:
            raise ValueError(f"{name} is {array.dtype} {array.shape}")
        if kind is np.floating and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
    if template.ndim != 3 or not all(16 <= side <= 512 for side in arrays["field_of_view"]):
        raise ValueError("its grid is out of range")
    if arrays["cells"].max() >= len(arrays["patterns"]):
        raise ValueError("its label map is damaged")
