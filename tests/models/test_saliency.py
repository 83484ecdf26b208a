import json

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import cohort_of
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import scar_datasets as scar
from scar_models.scoring import score_saliency
from scar_models.scoring.saliency import compare_saliency, summarise

VARIABLES = {
    "group": "bernoulli(0.5)",
    "disease": "group",
    "age": "uniform(60, 80)",
    "intensity.left_thalamus": "1 + 0.2 * disease",
    "shape.right_putamen": "2 * group",
}


@pytest.fixture(scope="module")
def cohort():
    return cohort_of(VARIABLES, size=2, resolution=4)


def thalamus(cohort):
    return lambda sample: ndimage.binary_dilation(cohort[sample["id"]]["labels"][0] == 10)


def test_a_map_of_the_disease_scores_on_it_and_not_on_the_group_that_causes_it(cohort):
    means = summarise(score_saliency(thalamus(cohort), cohort)).set_index(["cause", "map"])
    assert means.loc[("disease", "model"), "auc"] > 0.98
    assert means.loc[("group", "model"), "share"] == 0
    for cause in ("disease", "group"):
        truth, chance = means.loc[cause].loc["truth"], means.loc[cause].loc["chance"]
        assert [truth["share"], truth["auc"], truth["hit"]] == pytest.approx([0.9, 1, 1], abs=0.01)
        assert [chance["enrichment"], chance["auc"]] == pytest.approx([1, 0.5], abs=0.01)


def test_the_auc_is_scikit_learns():
    rng = np.random.default_rng(0)
    region, brain = np.arange(500) < 60, np.arange(500) < 400
    found = rng.poisson(2 + region).astype(float)
    assert compare_saliency(found, region, brain)["auc"] == pytest.approx(
        roc_auc_score(region[brain], found[brain])
    )


def test_files_and_signed_tensors_score_alike(cohort, cli, tmp_path):
    (tmp_path / "recipe.yaml").write_text(cohort.recipe.to_yaml())
    (tmp_path / "maps").mkdir()
    first, second = (thalamus(cohort)({"id": n}) for n in range(2))
    np.save(tmp_path / "maps/0.npy", first)
    image = nib.Nifti1Image(255 * second.astype(np.uint8), cohort[1]["affine"])
    flipped = image.as_reoriented(nib.orientations.axcodes2ornt("LPS"))
    flipped.to_filename(tmp_path / "maps/sub-00001_saliency.nii.gz")
    options = "--size 2 --resolution 4 --cause disease --cause group=0,1 --maps"
    cli(
        "score saliency",
        tmp_path / "recipe.yaml",
        options,
        tmp_path / "maps",
        "-o",
        tmp_path / "out",
    )
    scores = score_saliency(
        lambda s: -torch.tensor(thalamus(cohort)(s)).float()[None, None], cohort
    )
    reported = json.loads((tmp_path / "out/report.json").read_text())["scores"]
    assert [row["share"] for row in reported] == pytest.approx(list(summarise(scores)["share"]))


@pytest.mark.parametrize(
    ("explain", "causes", "message"),
    [
        (lambda sample: np.ones((3, 3, 3)), ["group"], "subject 0 has the shape"),
        (lambda sample: sample["image"] * np.nan, ["group"], "finite"),
        (lambda sample: sample["image"], ["diseas"], "disease"),
        (lambda sample: sample["image"], ["age"], "two values"),
        (lambda sample: sample["image"], {"age": (60, 80)}, "age changes no subject's image"),
    ],
)
def test_bad_maps_and_causes_are_refused(cohort, explain, causes, message):
    with pytest.raises(scar.ScarError, match=message):
        score_saliency(explain, cohort, causes)


def test_the_shortcut_is_there_in_training_alone():
    tables = (
        scar.Cohort("shortcut", s).table(columns=["group", "disease"]) for s in ("train", "test")
    )
    links = [table["group"].corr(table["disease"]) for table in tables]
    assert links == pytest.approx([0.8, 0], abs=0.08)
