"""Find the scans in a folder, and register them all, in parallel and resumably."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from scar_datasets.atlas_build.destination import remove_other_registrations
from scar_datasets.atlas_build.register import Registration, register
from scar_datasets.errors import AtlasError
from scar_datasets.inputs.images import Volume, read_volume
from scar_datasets.outputs.files import atomic, sha256
from scar_datasets.simulate.parallel import run_all

_IMAGE = re.compile(r"([^.].*)\.(nii|nii\.gz|mgz)", re.IGNORECASE)
_LABELS = re.compile(r"(.+?)[-_.](aseg|dseg|seg|synthseg|labels?)", re.IGNORECASE)
_CONTRAST = re.compile(r"[-_.]t1w?$", re.IGNORECASE)


@dataclass(frozen=True)
class Scan:
    """A T1 image and, if it has one, its label map."""

    name: str
    image: Path
    labels: Path | None


def find_scans(folder: Path) -> list[Scan]:
    """List the images under `folder`. `X_aseg.nii.gz` is the label map of `X_T1.nii.gz`."""
    if not folder.is_dir():
        raise AtlasError(f"{folder} is not a folder of scans.")
    images: dict[str, Path] = {}
    labels: dict[str, Path] = {}
    for path in sorted(folder.rglob("*")):
        if not (file := _IMAGE.fullmatch(path.name)):
            continue
        label_file = _LABELS.fullmatch(file[1])
        stem = _CONTRAST.sub("", label_file[1] if label_file else file[1])
        name = (path.parent.relative_to(folder) / stem).as_posix()
        other = (labels if label_file else images).setdefault(name, path)
        if other != path:
            raise AtlasError(f"{other} and {path} both belong to scan {name!r}; keep one.")
    if orphans := sorted(labels.keys() - images.keys()):
        raise AtlasError(f"The label map {labels[orphans[0]]} has no T1 image of the same name.")
    if labels and (unlabelled := sorted(images.keys() - labels.keys())):
        raise AtlasError(f"{images[unlabelled[0]]} has no label map, though other scans do.")
    return [Scan(name, path, labels.get(name)) for name, path in images.items()]


def register_scans(
    template: Volume, scans: Sequence[Scan], cache: Path, workers: int | None
) -> list[Registration]:
    """Register each scan, unless `cache` holds the result for the same scan and template."""
    key = hashlib.sha256(template.voxels.tobytes()).hexdigest()[:16]
    paths = [cache / f"{key}-{sha256(scan.image)[:16]}.npz" for scan in scans]
    jobs = [
        (scan.image, path) for scan, path in zip(scans, paths, strict=True) if not path.exists()
    ]
    done = run_all(partial(_register_to_file, template), jobs, workers)
    list(tqdm(done, "Registering", len(scans), initial=len(scans) - len(jobs), unit="scan"))
    remove_other_registrations(cache, paths)
    return [_read_registration(path) for path in paths]


def _register_to_file(template: Volume, job: tuple[Path, Path]) -> None:
    image, path = job
    fit = register(template, read_volume(image))
    with atomic(path) as scratch:
        np.savez(scratch, **asdict(fit))


def _read_registration(path: Path) -> Registration:
    with np.load(path) as arrays:
        return Registration(**{**arrays, "score": float(arrays["score"])})
