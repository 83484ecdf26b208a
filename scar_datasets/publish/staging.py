"""Build a dataset out of sight, so that an unfinished folder never reads as a finished one."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scar_datasets.errors import StoreError
from scar_datasets.outputs.files import exclusive, remove_partial_files, write
from scar_datasets.store.files import STAGING
from scar_datasets.store.manifest import CARD, MANIFEST, Manifest, unit_of

_JOB = "job.json"


@contextmanager
def staging(folder: Path, job: Mapping[str, Any]) -> Iterator[Path]:
    """Claim `folder` for a job, or for resuming it, and yield the hidden folder to write in."""
    stage = folder / STAGING
    others = [path.name for path in folder.glob("*") if path.name not in (STAGING, ".DS_Store")]
    if others and not (stage / _JOB).exists() and not (folder / MANIFEST).exists():
        raise StoreError(f"{folder} holds other files, like {others[0]}. Choose an empty folder.")
    with exclusive(stage / "lock", StoreError(f"Another process is writing to {folder}.")):
        if (stage / _JOB).exists():
            check_same(folder, json.loads((stage / _JOB).read_bytes()), job)
        else:
            write(stage / _JOB, json.dumps(job).encode())
        remove_partial_files(stage, nested=True)
        yield stage
    shutil.rmtree(stage, ignore_errors=True)


def check_same(folder: Path, found: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse a folder that was made with other settings. `found` was read from JSON."""
    for name, value in json.loads(json.dumps(wanted)).items():
        if found.get(name) != value:
            detail = f": {found.get(name)}, not {value}"
            raise StoreError(
                f"{folder} holds other data (its {name} differs{detail * (len(detail) < 130)})."
                " Choose another folder, or delete this one."
            )


def publish(folder: Path, manifest: Manifest) -> None:
    """Move what is staged into place: first the card, then whole splits, and last the manifest.

    With the card there, stock `datasets` fails on a split that is absent and sees none in part.
    """
    stage = folder / STAGING
    remove_partial_files(stage, nested=True)
    for name in dict.fromkeys([CARD, *map(unit_of, manifest.files)]):
        if (stage / name).exists():
            (folder / name).parent.mkdir(exist_ok=True)
            (stage / name).replace(folder / name)
    write(folder / MANIFEST, manifest.to_bytes())


def unpublish(folder: Path, units: list[str]) -> None:
    """Take back the splits that an interrupted `publish` had moved."""
    for unit in units:
        if (folder / unit).exists() and not (folder / STAGING / unit).exists():
            (folder / STAGING / unit).parent.mkdir(exist_ok=True)
            (folder / unit).replace(folder / STAGING / unit)
