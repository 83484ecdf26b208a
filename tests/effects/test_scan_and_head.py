import numpy as np
import pytest
from helpers import assert_same, cohort_of, counted
from scipy import ndimage

import scar_datasets as scar

ALL = {"scan.noise": 0.03, "scan.bias": 0.1, "scan.gamma": 1.2, "scan.blur": 1}


@pytest.fixture(scope="module")
def clean(chain):
    return chain[0]


def test_the_scan_changes_only_the_image(chain, clean):
    scanned = chain.counterfactual(0, ALL)
    assert np.array_equal(scanned["labels"], clean["labels"])
    assert scanned["volumes"] == clean["volumes"]
    assert not scanned["image"][clean["image"] == 0].any()


def test_noise_is_rician_and_keeps_its_pattern(chain, clean):
    weak, strong = (chain.counterfactual(0, {"scan.noise": sd})["image"] for sd in (0.02, 0.2))
    bright, dark = clean["image"] > 0.7, (clean["image"] > 0) & (clean["image"] < 0.01)
    noise = weak - clean["image"]
    assert noise[bright].std() == pytest.approx(0.02, rel=0.01)
    assert strong[dark].mean() == pytest.approx(0.2 * np.sqrt(np.pi / 2), rel=0.02)
    assert np.corrcoef(noise[bright], (strong - clean["image"])[bright])[0, 1] > 0.97
    for axis in (1, 2, 3):
        assert abs(np.corrcoef(noise[bright], np.roll(noise, 1, axis)[bright])[0, 1]) < 0.01
    other = chain.counterfactual(1, {"scan.noise": 0.02})["image"] - chain[1]["image"]
    assert abs(np.corrcoef(noise[bright], other[bright])[0, 1]) < 0.01


def test_bias_gamma_and_blur_are_what_they_say(chain, clean):
    image, brain = clean["image"], clean["labels"] > 0
    lit = brain & (image > 0)
    biased = (chain.counterfactual(0, {"scan.bias": b})["image"] for b in (0.1, 0.2))
    one, two = (np.log(other[lit] / image[lit]) for other in biased)
    np.testing.assert_allclose(two, 2 * one, atol=1e-5)
    assert 0.06 < one.std() < 0.14
    np.testing.assert_allclose(
        chain.counterfactual(0, {"scan.gamma": 1.5})["image"], image**1.5, atol=1e-4
    )
    blurred = chain.counterfactual(0, {"scan.blur": 2})["image"]
    assert np.abs(blurred - ndimage.gaussian_filter(image, (0, 2, 2, 2)))[brain].max() < 0.02


def test_with_a_scan_a_counterfactual_stays_local():
    pair = scar.Cohort("chain", size=1, do=ALL).pair(0, {"A": 95})
    assert 1000 < pair["changed"].sum() < 0.1 * np.count_nonzero(pair["factual"]["labels"])


@pytest.mark.parametrize("source", ["chain", "tumor"])
@pytest.mark.parametrize("blur", [0, 1])
def test_a_window_equals_that_part_of_the_whole(source, blur):
    edits = {"left_putamen": "1.3 * baseline", "right_hippocampus": "0.7 * baseline"}
    sample = scar.Cohort(source, size=1, do=ALL | edits | {"scan.blur": blur}).lazy(0)
    for window in (np.s_[30:71, 100:170, 60:93], np.s_[:, :, 80:81], np.s_[0:50, 111:112, :]):
        for key, part in sample.voxels(window).items():
            assert np.array_equal(part, sample[key][:, *window])


def test_size_scales_every_volume_and_is_in_the_graph(chain, clean):
    cohort = scar.Cohort("chain", size=1, do={"anatomy.size": 1.2})
    larger = cohort[0]
    assert larger["baseline"] == pytest.approx({k: 1.2 * v for k, v in clean["baseline"].items()})
    for region, volume in larger["volumes"].items():
        assert counted(larger, region) == pytest.approx(volume, rel=0.015, abs=0.05)
    assert set(cohort.graph.succ["anatomy.size"]) == set(clean["volumes"])


def test_elongation_changes_shape_and_no_volume(chain, clean):
    longer = chain.counterfactual(0, {"anatomy.elongation": 1.15})
    assert longer["volumes"] == clean["volumes"]
    new, old = (np.nonzero(sample["labels"])[2] for sample in (longer, clean))
    assert len(new) == pytest.approx(len(old), rel=0.002)
    assert np.ptp(new) / np.ptp(old) == pytest.approx(1.15, abs=0.015)
    assert_same(
        chain.counterfactual(0, {"anatomy.elongation": 1}) | {"dag": "", "variables": {}},
        clean | {"dag": "", "variables": {}},
    )


def test_a_head_that_would_be_clipped_is_refused_with_the_remedy():
    huge = {"anatomy.size": 1.5, "anatomy.elongation": 0.8}
    with pytest.raises(scar.UnreachableError, match=r"anatomy.size.*field_of_view"):
        cohort_of(huge)
    sample = cohort_of(huge, resolution=2, anatomy={"field_of_view": [224, 256, 224]})[0]
    assert np.count_nonzero(sample["labels"]) * 0.008 == pytest.approx(
        sum(sample["volumes"].values()), rel=0.005
    )
