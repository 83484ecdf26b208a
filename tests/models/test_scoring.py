import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.orientations import axcodes2ornt

import scar_datasets as scar
from scar_loaders import DEMENTIA_SLICES
from scar_models.scoring import score_counterfactuals, score_effects
from scar_models.scoring.audit import Audit
from scar_models.scoring.counterfactuals import summarise

DO = {"A": 95}


@pytest.fixture(scope="module")
def cohort():
    return scar.Cohort("chain", size=2, resolution=4)


@pytest.mark.parametrize("view", [None, DEMENTIA_SLICES])
def test_the_anchors_and_a_model_that_goes_half_way(cohort, view):
    def half(sample, do):
        pair = (cohort.lazy(sample["id"], d) for d in (do, {"A": sample["variables"]["A"]}))
        new, old = ((view.read(s, view.windows(s.schema)) if view else s)["image"] for s in pair)
        return sample["image"] + (new - old) / 2

    scores = summarise(score_counterfactuals(half, cohort, DO, view=view)).set_index("model")
    assert scores.effectiveness.tolist() == pytest.approx([0.5, 1, 0], abs=1e-4)
    assert not scores.loc["truth"].drop("effectiveness").any()
    assert scores.error_inside["model"] == pytest.approx(scores.error_inside["input"] / 2, rel=1e-3)
    assert scores.loc["model"].drop(["error", "error_inside", "effectiveness"]).max() < 1e-3


def test_a_drifting_model_fails_composition_and_reversibility(cohort):
    scores = score_counterfactuals(lambda sample, do: sample["image"] + 0.01, cohort, DO).iloc[0]
    assert scores[["error_outside", "composition", "reversibility"]].tolist() == pytest.approx(
        [0.01, 0.03, 0.02], rel=1e-3
    )


def test_a_folder_of_outputs_in_any_orientation(cohort, tmp_path, cli):
    first, second = (cohort.counterfactual(n, DO) for n in range(2))
    np.save(tmp_path / "0.npy", first["image"])
    command = "score images chain --size 2 --resolution 4 --do A=95"
    command += f" --predictions {tmp_path} -o {tmp_path}/out"
    assert "1.npy" in cli(command, ok=False)
    path = tmp_path / "sub-00001_T1w.nii.gz"
    for voxels, affine, message in (
        (second["image"][0, 1:], second["affine"], "shape"),
        (second["image"][0], np.diag([4, 4, 4, 1]), "misaligned"),
    ):
        nib.Nifti1Image(voxels, affine).to_filename(path)
        with pytest.raises(scar.ScarError, match=f"{path.name}.*{message}"):
            score_counterfactuals(tmp_path, cohort, DO)
    image = nib.Nifti1Image(second["image"][0], second["affine"])
    image.as_reoriented(axcodes2ornt("PIL")).to_filename(path)
    cli(command)
    assert json.loads((tmp_path / "out/report.json").read_text())["scores"][0]["error"] == 0


def test_effects(tmp_path, cli):
    cohort = scar.Cohort("mediator", size=2)
    true = cohort.effects({"A": 85}, {"A": 65}).Y
    (tmp_path / "e.csv").write_text(f"ID,y\n1,{true[1] + 3}\n0,{true[0] - 1}\n")
    command = "score effects mediator --size 2 --do A=85 --control A=65"
    cli(command, "--estimates", tmp_path / "e.csv", "-o", tmp_path)
    scores = pd.read_csv(tmp_path / "scores.csv").iloc[0]
    assert (scores.error, scores.pehe) == pytest.approx((1, 5**0.5))
    average = score_effects({"Y": 0}, cohort, {"A": 85}, {"A": 65})
    assert average.error[0] == pytest.approx(-true.mean())


def test_the_audit_counts_labels_and_finds_the_slope(tmp_path):
    audit = Audit.measure(scar.Cohort("chain", size=12, spread=0))
    row = audit.volume_errors().iloc[0]
    assert 0 < row.relative_error_percent < 0.5
    assert row.non_target_sum_ml == pytest.approx(31 * row.non_target_mean_ml)
    audit.write(tmp_path)
    slopes = pd.read_csv(tmp_path / "slopes.csv").set_index("region").slope
    assert slopes.iloc[0] == pytest.approx(9.1 * audit.baseline.left_lateral_ventricle[0], rel=0.15)
    assert slopes["right_amygdala"] == pytest.approx(-slopes.iloc[0])
    assert (tmp_path / "differences.png").exists()
