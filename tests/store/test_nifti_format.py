import json
import os
import subprocess
import sys

import pandas as pd
import pytest

import scar_datasets as scar
from scar_datasets.simulate.recipe import built_in_recipes
from scar_datasets.store import nifti_format

SMALL = {"split": "train", "size": 1, "resolution": 8, "formats": "nifti", "workers": 1}
VALIDATOR = [sys.executable, "-c", "import bids_validator_deno; bids_validator_deno.cli()"]


def bids_errors(folder):
    """The codes of the errors that the BIDS validator finds, in the derivatives too."""
    command = [*VALIDATOR, folder, "--recursive", "--format", "json"]
    offline = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    report = json.loads(subprocess.run(command, capture_output=True, env=offline).stdout)
    parts = [report, *report["derivativesSummary"].values()]
    return {i["code"] for p in parts for i in p["issues"]["issues"] if i["severity"] == "error"}


@pytest.mark.parametrize("name", built_in_recipes())
def test_every_recipe_is_valid_bids_and_carries_its_licence(name, tmp_path):
    scar.generate(name, tmp_path, **SMALL)
    assert not bids_errors(tmp_path / "nifti/train")
    for root in (tmp_path / "nifti/train", tmp_path / "nifti/train/derivatives/labels"):
        assert "CC-BY" in json.loads((root / "dataset_description.json").read_text())["License"]
        assert (root / "LICENSE").read_text() == (tmp_path / "NOTICE.txt").read_text()
        assert "has a non-commercial licence" in (root / "LICENSE").read_text()


def test_names_that_bids_knows_keep_their_true_values(tmp_path):
    kept = ["sex", "handedness", "age", "HED_value", "duration", "EchoTime", "größe"]
    renamed = {"HED": "HED_value_value", "participant_id": "participant_id_value"}
    renamed |= {name: f"{name}_value" for name in ("species", "strain", "strain_rrid")}
    variables = dict.fromkeys([*kept, *renamed], "uniform(90, 99)") | {"scan.noise": "1e-12"}
    scar.generate(scar.Recipe(variables=variables), tmp_path, **SMALL)
    folder = tmp_path / "nifti/train"
    assert not bids_errors(folder)
    row = pd.read_csv(folder / "participants.tsv", sep="\t", dtype=str).iloc[0]
    found = {name: float(row[renamed.get(name, name)]) for name in variables}
    assert found == scar.Cohort(tmp_path).lazy(0)["variables"]

    (folder / "participants.json").unlink()
    assert "TSV_VALUE_INCORRECT_TYPE" in bids_errors(folder)


def test_a_missing_value_is_written_as_bids_spells_it():
    assert nifti_format._tsv(["a", "b"], [[float("nan"), 1.5]]) == "a\tb\nn/a\t1.5\n"
