"""NIfTI, for FreeSurfer, FSL and SynthSeg. Each split is one BIDS dataset."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from scar_datasets import __version__
from scar_datasets.files import atomic, write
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
        name = participant(sample["id"])
        for channel, image in zip(self._schema.channels, sample["image"], strict=True):
            self._save(
                f"{name}/anat/{name}_{_SUFFIXES[channel]}", np.float32(image), sample["affine"]
            )
        for key in _MAPS.keys() & sample.keys():
            self._save(
                f"{_DERIVED}/{name}/anat/{name}_{_MAPS[key]}", sample[key][0], sample["affine"]
            )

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
    about = {
        "Name": schema.name,
        "BIDSVersion": "1.9.0",
        "GeneratedBy": [{"Name": "scar-datasets", "Version": __version__}],
    }
    texts = {
        "dataset_description.json": json.dumps(about | {"DatasetType": "raw"}, indent=2),
        f"{_DERIVED}/dataset_description.json": json.dumps(
            about | {"DatasetType": "derivative"}, indent=2
        ),
        f"{_DERIVED}/dseg.tsv": (
            "index\tname\n" + "".join(f"{i}\t{name}\n" for name, i in schema.regions.items())
        ),
    }
    if schema.has_tumor:
        texts[f"{_DERIVED}/desc-tumor_dseg.tsv"] = (
            "index\tname\n1\tnecrotic\n2\tedema\n3\tenhancing\n"
        )
    for name, text in texts.items():
        write(folder / name, text.encode())
    columns = list(dict.fromkeys([*schema.variables, *schema.regions]))
    with (
        atomic(folder / "participants.tsv") as scratch,
        scratch.open("w", encoding="utf-8", newline="\n") as table,
    ):
        print("participant_id", *columns, sep="\t", file=table)
        for row in rows:
            print(
                participant(row["id"]),
                *map((row["variables"] | row["volumes"]).get, columns),
                sep="\t",
                file=table,
            )
    return [folder / name for name in [*texts, "participants.tsv"]]
