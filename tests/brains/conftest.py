"""Scans of made-up people: subjects of the template, with noise, saved as users' files are."""

import nibabel as nib
import numpy as np
import pytest

import scar_datasets as scar

NAMES = ["sub-ann", "sub-bob", "sub-cyd"]
AGES = {"sub-ann": 61, "sub-bob": 75, "sub-cyd": 83}


@pytest.fixture(scope="session")
def people():
    """Each one's int16 image, and uint8 labels, at 1 mm."""
    cohort = scar.Cohort(scar.Recipe(variables={"scan.noise": 0.02}), size=len(NAMES))
    return {
        name: (np.int16(1000 * sample["image"][0]), sample["labels"][0])
        for name, sample in zip(NAMES, cohort, strict=True)
    }


@pytest.fixture(scope="session")
def save():
    def save(path, voxels, affine=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        kind = nib.MGHImage if path.suffix == ".mgz" else nib.Nifti1Image
        kind(voxels, np.eye(4) if affine is None else affine).to_filename(path)
        return path

    return save


@pytest.fixture(scope="session")
def folder(people, save, tmp_path_factory):
    """Three people with a table. Tests that change it link to its files."""
    folder = tmp_path_factory.mktemp("secret-clinic")
    for name, (image, labels) in people.items():
        save(folder / f"{name}_T1w.nii", image)
        save(folder / f"{name}_synthseg.nii", labels)
    rows = [f"{name}\t{age}\t{sex}" for (name, age), sex in zip(AGES.items(), "FMF", strict=True)]
    (folder / "participants.tsv").write_text("\n".join(["participant_id\tage\tsex", *rows]))
    return folder


@pytest.fixture
def linked(folder, tmp_path):
    """Another folder with the same scans, and no table."""
    (copy := tmp_path / "scans").mkdir()
    for path in folder.glob("*.nii"):
        (copy / path.name).symlink_to(path)
    return copy


@pytest.fixture(scope="session")
def recipe(folder):
    return scar.Recipe(
        splits={"train": 6, "test": 2},
        anatomy={"brains": folder},
        variables={"age": "brain.age", "left_caudate": "baseline * (1 - 0.005 * (age - 50))"},
    )
