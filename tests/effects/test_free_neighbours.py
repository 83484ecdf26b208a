"""Free neighbours: the paper's band around each target."""

import json
from functools import partial

import helpers
import numpy as np
import pytest
from helpers import assert_same, counted
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.anatomy.freesurfer import SYNTHSEG

cohort_of = partial(helpers.cohort_of, anatomy={"neighbours": "free"})


@pytest.mark.parametrize(
    ("region", "limit"),
    [
        ("left_lateral_ventricle", 0.005),
        ("left_hippocampus", 0.005),
        ("right_putamen", 0.005),
        ("left_cerebral_cortex", 0.005),
        ("right_amygdala", 0.01),
    ],
)
@pytest.mark.parametrize("spread", [0, 1])
def test_counted_labels_hit_the_target(region, limit, spread):
    cohort = cohort_of(
        {region: "baseline * uniform(0.8, 1.2)"}, 3 if "cortex" in region else 10, spread
    )
    samples = [cohort.lazy(n) for n in range(len(cohort))]
    assert np.mean([abs(counted(s, region) / s["variables"][region] - 1) for s in samples]) < limit
    assert max(s.shape.resized.resizing.residual for s in samples) <= 1e-4


@pytest.mark.parametrize("region", [name for name in SYNTHSEG if not name.startswith("left")])
def test_every_region_can_shrink_and_grow(chain, region):
    deep = "cerebral" not in region and region != "csf"
    for factor in (
        (0.6, 2.5 if region == "right_lateral_ventricle" else 1.6) if deep else (0.85, 1.15)
    ):
        sample = chain.counterfactual(1, {region: f"{factor} * baseline"})
        assert counted(sample, region) == pytest.approx(
            factor * sample["baseline"][region], rel=0.005, abs=0.015
        )


@pytest.mark.parametrize(
    "factors",
    [
        {"left_hippocampus": 1.4, "left_amygdala": 1.4},
        {"left_hippocampus": 0.6, "left_amygdala": 1.6},
        {"left_lateral_ventricle": 2.5, "left_caudate": 1, "right_lateral_ventricle": 0.7},
    ],
)
def test_touching_targets_all_arrive(factors):
    for sample in cohort_of({region: f"{factor} * baseline" for region, factor in factors.items()}):
        for region, factor in factors.items():
            assert counted(sample, region) == pytest.approx(
                factor * sample["baseline"][region], rel=0.012
            )


def test_volumes_and_baselines_are_what_the_labels_show(chain):
    sample, untouched = chain[3], chain.counterfactual(3, {"left_lateral_ventricle": "baseline"})
    assert {region: counted(untouched, region) for region in SYNTHSEG} == sample["baseline"]
    for region in SYNTHSEG.keys() - {"left_lateral_ventricle"}:
        assert counted(sample, region) == sample["volumes"][region]


@pytest.mark.parametrize(("resolution", "reach"), [(1, 0), (2, 2)])
def test_outside_the_band_a_counterfactual_has_the_same_bits(resolution, reach):
    cohort = scar.Cohort("scar/chain", size=1, resolution=resolution)
    factual, other = (
        cohort[0],
        cohort.counterfactual(0, {"left_hippocampus": "0.7 * baseline", "A": 55}),
    )
    distance = ndimage.distance_transform_edt(~np.isin(factual["labels"][0], [4, 17]), resolution)
    changed = (factual["image"] != other["image"])[0] | (factual["labels"] != other["labels"])[0]
    assert changed.sum() > 1000
    assert distance[changed].max() <= 6 + 3 + reach


def test_a_distant_target_leaves_the_first_alone(chain):
    factual, other = chain[0], chain.counterfactual(0, {"right_amygdala": "1.3 * baseline"})
    assert np.array_equal(factual["image"][:, :80], other["image"][:, :80])
    assert not np.array_equal(factual["image"], other["image"])


def test_the_band_can_be_set():
    def touched(width):
        cohort = cohort_of({"left_putamen": "baseline"}, 1, bands={"Left-Putamen": width})
        return (
            cohort[0]["image"]
            != cohort.counterfactual(0, {"left_putamen": "1.1 * baseline"})["image"]
        ).sum()

    assert touched(7) > 2 * touched(2)


def test_the_image_follows_the_labels(chain):
    small, large = (
        chain.counterfactual(0, {"left_lateral_ventricle": f"{f} * baseline"}) for f in (0.7, 2)
    )
    gained = (large["labels"] == 4) & (small["labels"] == 2)
    assert large["image"][gained].mean() < 0.55
    assert small["image"][gained].mean() > 0.7


def test_setting_a_variable_to_its_own_value_gives_the_same_subject(chain):
    factual = chain[2]
    for name, own in factual["variables"].items():
        assert_same(chain.counterfactual(2, {name: own}) | {"dag": factual["dag"]}, factual)


def test_an_unreachable_target_names_subject_region_and_factor(chain):
    with pytest.raises(scar.UnreachableError, match=r"Subject 5 .*left_putamen.*factor of 30"):
        chain.counterfactual(5, {"left_putamen": "30 * baseline"})


def test_a_recipe_that_would_fail_late_fails_on_loading():
    rare = {"left_putamen": "baseline * (20 if uniform(0, 1) > 0.995 else 1)"}
    with pytest.raises(scar.UnreachableError, match="left_putamen"):
        cohort_of(rare, 1000)
    tail = {"left_putamen": "baseline * normal(1, 0.22)"}
    assert len(cohort_of(tail, 100)) == 100
    with pytest.raises(scar.ScarError, match=r"likely to fail.*left_putamen"):
        cohort_of(tail, 10**8)


@pytest.mark.parametrize("pinned", [{}, {"left_caudate": "baseline"}])
def test_spillover_lists_the_regions_that_move(pinned):
    source = "left_lateral_ventricle"
    cohort = cohort_of({source: "baseline"} | pinned, 24)
    effects = cohort.average_effect({source: "1.2 * baseline"}, {source: "0.8 * baseline"})
    listed = {
        e["target"]: e["ml_per_ml"]
        for e in json.loads(cohort.dag)["spillover"]
        if e["source"] == source
    }
    assert not listed.keys() & pinned.keys()
    assert len(listed) > 4
    for region in SYNTHSEG.keys() - {source}:
        tolerance = 0.03 if region in listed else 0
        assert effects[region] / effects[source] == pytest.approx(
            listed.get(region, 0), abs=tolerance
        )
