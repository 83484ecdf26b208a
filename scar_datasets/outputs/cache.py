"""Keep arrays that are slow to compute on disk, for later runs and other processes."""

import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from scar_datasets.outputs.files import atomic

MAX_BYTES = 4 * 2**30


def cache_folder() -> Path:
    """`$SCAR_CACHE`, or else `scar-datasets` in the user's cache folder."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("SCAR_CACHE") or shared / "scar-datasets").expanduser()


def cached_arrays(key: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return what `compute` gave for this key before, or call it and keep the result.

    A file appears whole or not at all, so workers need no lock. One that is damaged is computed
    again, and a folder that cannot be written only costs time. Past `MAX_BYTES`, the files that
    were used longest ago are removed. The folder is private, as arrays may come from users' scans.
    """
    path = cache_folder() / "arrays" / f"{key}.scar.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        arrays = dict(np.load(file))
        with suppress(OSError):
            path.touch()
        return arrays
    arrays = compute()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic(path) as scratch:
            np.savez(scratch, **arrays)  # type: ignore[arg-type]
        _trim(path.parent)
    return arrays


def _trim(folder: Path) -> None:
    total = 0
    for path in sorted(folder.glob("*.scar.npz"), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
