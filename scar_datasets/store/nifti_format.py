"""NIfTI, for FreeSurfer, FSL and SynthSeg. Each split is one BIDS dataset."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from scar_datasets import __version__
from scar_datasets.outputs.files import atomic, write
from scar_datasets.sample import Sample, Schema

_SUFFIXES = {"t1": "T1w", "t1ce": "ce-gad_T1w", "t2": "T2w", "flair": "FLAIR"}
_MAPS = {"labels": "dseg", "tumor": "desc-tumor_dseg"}
_DERIVED = "derivatives/labels"


def participant(subject: int) -> str:
    return f"sub-{subject:05d}"


class NiftiWriter:
    """Writes each subject's images, and its label maps as a derivative."""

    def __init__(
        self, folder: Path, schema: Schema, size: int, shard_size: int, shard: int
    ) -> None:
        self._folder, self._schema = folder, schema
        self._written: list[Path] = []

    def add(self, sample: Sample) -> None:
        name, affine = participant(sample["id"]), sample["affine"]
        stem = f"{name}/anat/{name}"
        for channel, image in zip(self._schema.channels, sample["image"], strict=True):
            self._save(f"{stem}_{_SUFFIXES[channel]}", np.float32(image), affine)
        for key in _MAPS.keys() & sample.keys():
            self._save(f"{_DERIVED}/{stem}_{_MAPS[key]}", sample[key][0], affine)

    def finish(self) -> list[Path]:
        return self._written

    def _save(self, name: str, voxels: Any, affine: np.ndarray) -> None:
        image = nib.Nifti1Image(voxels, affine)
        image.set_qform(affine, "aligned")
        image.header.set_xyzt_units("mm")
        self._written.append(self._folder / f"{name}.nii.gz")
        with atomic(self._written[-1]) as scratch:
            nib.save(image, scratch)


def write_descriptions(
    folder: Path, schema: Schema, rows: Iterable[Mapping[str, Any]]
) -> list[Path]:
    """Write the files that describe a BIDS dataset, with variables and volumes as participants."""
    participants = ([participant(subject), *cells] for subject, *cells in map(schema.row, rows))

    regions = [(label, name) for name, label in schema.regions.items()]
    texts = {
        "dataset_description.json": _description(schema, "raw"),
        "participants.tsv": _tsv(["participant_id", *schema.columns[1:]], participants),
        f"{_DERIVED}/dataset_description.json": _description(schema, "derivative"),
        f"{_DERIVED}/dseg.tsv": _tsv(["index", "name"], regions),
    }
    if schema.has_tumor:
        parts = enumerate(["necrotic", "edema", "enhancing"], 1)
        texts[f"{_DERIVED}/desc-tumor_dseg.tsv"] = _tsv(["index", "name"], parts)
    for name, text in texts.items():
        write(folder / name, text.encode())
    return [folder / name for name in texts]


def _description(schema: Schema, kind: str) -> str:
    about = {
        "Name": schema.name,
        "BIDSVersion": "1.9.0",
        "GeneratedBy": [{"Name": "scar-datasets", "Version": __version__}],
        "DatasetType": kind,
    }
    return json.dumps(about, indent=2)


def _tsv(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "".join("\t".join(map(str, row)) + "\n" for row in chain([header], rows))
