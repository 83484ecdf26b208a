"""Regions: our own equations come back, and other cohorts are mirrored within reach."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import skew

import scar_datasets as scar
from scar_datasets.anatomy import REGIONS
from scar_datasets.anatomy.atlas import load_atlas
from scar_datasets.fitting import baselines, volumes
from scar_datasets.fitting.recipe import fit_with_notes


def natural(people, spread):
    """A table of all regions with no effect on them, from the atlas's linear estimate."""
    variation = load_atlas().variation
    scores = spread * np.random.default_rng(2).normal(size=(people, variation.modes))
    return pd.DataFrame(variation.estimate_volumes(scores), columns=list(REGIONS))


def true_effect(recipe, name, do, control):
    """The mean log ratio of a variable between two interventions."""
    cohort = scar.Cohort(recipe, size=12)
    first, second = (cohort.table(do=arm, columns=[name])[name] for arm in (do, control))
    return np.log(first / second).mean()


def test_our_own_table_gives_back_its_equations():
    truth = scar.Cohort("mediator", size=300)
    recipe = scar.fit(truth.table(columns=["A", "Y", "left_hippocampus"]), truth.graph)
    assert set(scar.Cohort(recipe, size=1).graph.edges) == set(truth.graph.edges)
    assert recipe.spread == pytest.approx(0.3, abs=0.05)
    for name, do, control in [
        ("left_hippocampus", {"A": 85}, {"A": 65}),
        ("Y", {"A": 85}, {"A": 65}),
        ("Y", {"left_hippocampus": 4.2}, {"left_hippocampus": 3.2}),
    ]:
        found, true = (true_effect(r, name, do, control) for r in (recipe, truth.recipe))
        assert found == pytest.approx(true, rel=0.2 if "A" not in do else 0.07)


def test_wide_baselines_follow_the_counts_and_not_the_linear_estimate(monkeypatch):
    monkeypatch.setattr(baselines, "COUNTED_WIDE", 60)
    name, mock = "left_lateral_ventricle", baselines.Baselines("default", [])
    counted, estimate = np.log(mock.volumes(name, 1)), np.log(mock.estimate(name, 1))
    assert np.corrcoef(counted, estimate)[0, 1] > 0.95
    assert skew(counted) < skew(estimate) - 0.1
    assert counted.mean() == pytest.approx(estimate.mean(), abs=0.1)


def test_shared_anatomy_is_not_taken_for_an_effect_between_regions():
    table = natural(2000, 0.6)
    table["left_caudate"] *= (table["left_putamen"] / 4) ** 0.3
    logs = np.log(table)
    assert np.polyfit(logs["left_putamen"], logs["left_caudate"], 1)[0] > 0.8
    recipe = scar.fit(table, [("left_putamen", "left_caudate")])
    effect = true_effect(recipe, "left_caudate", {"left_putamen": 4.4}, {"left_putamen": 3.6})
    assert effect / np.log(4.4 / 3.6) == pytest.approx(0.3, abs=0.06)


def test_regions_that_vary_less_and_more_than_anatomy_get_their_own_sds():
    table, rng = natural(1000, 0.7), np.random.default_rng(0)
    table["dose"] = rng.uniform(0, 1, 1000)
    table["left_putamen"] = 3.7 * np.exp(0.1 * table["dose"] + rng.normal(0, 0.04, 1000))
    table["right_caudate"] *= np.exp(-0.15 * table["dose"] + rng.normal(0, 0.09, 1000))
    names = ["dose", "left_putamen", "right_caudate"]
    recipe = scar.fit(table, [("dose", name) for name in names[1:]])
    assert recipe.spread == pytest.approx(0.7, abs=0.03)
    real, simulated = table[names], scar.Cohort(recipe, size=300).table(columns=names)[names]
    assert list(simulated.mean())[1:] == pytest.approx(list(real.mean())[1:], rel=0.03)
    assert list(simulated.std()) == pytest.approx(list(real.std()), rel=0.13)
    effects = [true_effect(recipe, name, {"dose": 1}, {"dose": 0}) for name in names[1:]]
    assert effects == pytest.approx([0.1, -0.15], abs=0.025)


@pytest.mark.parametrize("head", ["anatomy.size", "eTIV"])
def test_head_size_carries_what_all_regions_share(head):
    table = natural(600, 0.6)
    male = np.arange(600) % 2
    table = table.mul(0.97 * np.exp(0.12 * male), axis=0)
    if head == "eTIV":
        table["eTIV"] = 1300 * table.sum(axis=1)
    recipe = scar.fit(table.assign(male=male), f"male -> {head}; {head} -> left_hippocampus")
    assert list(recipe.model) == ["male", "anatomy.size"]
    assert recipe.spread == pytest.approx(0.6, abs=0.04)
    sizes = scar.Cohort(recipe, size=200).table(columns=list(recipe.model)).groupby("male").mean()
    assert list(sizes["anatomy.size"]) == pytest.approx([0.97, 1.094], rel=0.025)


def test_a_cohort_of_small_heads_gets_a_size():
    table = (0.85 * natural(100, 1)).assign(x=np.arange(100), y=np.arange(100) % 7)
    size = scar.fit(table, "x -> y").model["anatomy.size"].equation.constant
    assert size == pytest.approx(0.85, rel=0.03)


def test_a_group_is_the_sum_of_its_sides(people):
    recipe = scar.fit(people, "age -> hippocampus; sex -> hippocampus")
    real = people["left_hippocampus"] + people["right_hippocampus"]
    simulated = scar.Cohort(recipe, size=100).table(columns=["hippocampus"])["hippocampus"]
    assert simulated.mean() == pytest.approx(real.mean(), rel=0.03)
    effect = true_effect(recipe, "hippocampus", {"age": 80}, {"age": 60})
    assert effect == pytest.approx(-0.1, abs=0.02)


def test_a_parcel_is_fitted_like_a_region(people, monkeypatch):
    monkeypatch.setattr(baselines, "COUNTED", 40)
    name = "left_entorhinal_cortex"
    people[name] = (
        people["left_hippocampus"]
        / 3.6
        * baselines.Baselines("default", [name]).typical(name)
        * 0.92
    )
    recipe = scar.fit(people, [("age", name)])
    simulated = scar.Cohort(recipe, size=60).table(columns=[name])[name]
    assert simulated.mean() == pytest.approx(people[name].mean(), rel=0.04)
    assert simulated.std() == pytest.approx(people[name].std(), rel=0.25)


def test_a_volume_out_of_reach_keeps_its_causes_and_is_reported(people):
    people["left_hippocampus"] *= 1.9
    fitted = fit_with_notes(people, "age -> left_hippocampus")
    (note,) = fitted.notes
    simulated = scar.Cohort(fitted.recipe, size=60).table(columns=["left_hippocampus"])
    ratio = simulated["left_hippocampus"].mean() / people["left_hippocampus"].mean()
    assert float(note.split()[-4]) == pytest.approx(ratio, abs=0.04)
    assert ratio < 0.9
    assert true_effect(fitted.recipe, "left_hippocampus", {"age": 80}, {"age": 60}) < -0.06


def test_limits_narrow_until_screening_passes(people, monkeypatch):
    monkeypatch.setitem(volumes._REACH, "deep_grey", (0.01, 1.6))
    people["left_hippocampus"] *= np.exp(-0.05 * (people["age"] - 50))
    recipe = fit_with_notes(people, "age -> left_hippocampus").recipe
    assert float(recipe.model["left_hippocampus"].equation.text.split(", ")[-2]) > 0.01
    scar.Cohort(recipe, size=100_000)
