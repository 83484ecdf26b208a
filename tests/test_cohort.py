import json

import numpy as np
import pytest
from helpers import assert_same, cohort_of, python
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.anatomy.freesurfer import SYNTHSEG
from scar_datasets.simulate import shaping
from scar_datasets.simulate.recipe import built_in_recipes


@pytest.mark.parametrize("name", built_in_recipes())
def test_every_recipe_keeps_the_contract(name):
    cohort = scar.Cohort(name, size=1, resolution=2)
    sample, schema = cohort[0], cohort.schema
    numbers, maps = ["affine", "variables", "volumes", "baseline"], cohort.recipe.outputs
    assert list(sample) == ["id", *schema.identifiers, "image", "labels", *maps, *numbers, "dag"]
    assert (sample["image"].dtype, sample["labels"].dtype) == (np.float32, np.uint8)
    sides = [side // 2 for side in cohort.recipe.field_of_view or (160, 224, 160)]
    assert sample["image"].shape == (4 if "tumor" in maps else 1, *sides)
    assert sample["image"].min() == 0
    assert 0.5 < sample["image"].max() < 1.6
    assert set(np.unique(sample["labels"])) == {0, *SYNTHSEG.values()}
    assert list(sample["volumes"]) == list(sample["baseline"]) == [*SYNTHSEG, *schema.structures]
    assert set(sample["variables"]) <= set(cohort.graph)
    left = ndimage.center_of_mass(sample["labels"][0] == SYNTHSEG["left_putamen"])
    assert (sample["affine"] @ [*left, 1])[0] < -15


def test_a_subject_depends_on_seed_split_and_id_alone(chain):
    assert_same(scar.Cohort("scar/chain", size=10**9)[7], chain[7])
    assert_same(chain[-1], chain[39])
    others = [scar.Cohort("chain", "test", size=8), scar.Cohort("chain", seed=1, size=8)]
    for other in [*(cohort.lazy(7) for cohort in others), chain.lazy(8)]:
        assert other["variables"]["A"] != chain.lazy(7)["variables"]["A"]
        assert other["baseline"] != chain.lazy(7)["baseline"]
    with pytest.raises(IndexError):
        chain[40]


@pytest.mark.parametrize("resolution", [0.7, 2, 3])
def test_numbers_are_the_same_at_every_resolution(chain, resolution):
    sample, fine = scar.Cohort("scar/chain", size=1, resolution=resolution)[0], chain[0]
    assert (sample["variables"], sample["volumes"]) == (fine["variables"], fine["volumes"])
    brain = np.count_nonzero(sample["labels"]) * resolution**3
    assert brain == pytest.approx(np.count_nonzero(fine["labels"]), rel=0.005)


def test_a_coarse_image_is_close_to_the_average_of_the_fine_one(chain):
    fine = chain[0]["image"][0]
    average = fine.reshape(40, 4, 56, 4, 40, 4).mean(axis=(1, 3, 5))
    point = fine.reshape(40, 4, 56, 4, 40, 4)[:, 1:3, :, 1:3, :, 1:3].mean(axis=(1, 3, 5))
    coarse = scar.Cohort("scar/chain", size=1, resolution=4)[0]["image"][0]
    assert np.abs(coarse - average).mean() < 0.5 * np.abs(point - average).mean()


def test_a_subject_does_not_depend_on_what_was_made_before_it():
    changes = [{}, {"tumor.volume": 80}, {"tumor.mass_effect": 0}, {"left_putamen": 3}]
    changes += [{"tumor.x": 30, "tumor.y": 0, "tumor.z": 25}, {"anatomy.size": 0.9}]
    options = [{"do": do} for do in changes] + [{"spread": 0.5}, {"seed": 1}, {"split": "test"}]
    cohorts = [scar.Cohort("tumor", size=1, resolution=8, **option) for option in options]
    in_turn = [cohort[0] for cohort in cohorts]
    for cohort, sample in zip(cohorts, in_turn, strict=True):
        shaping._draw_anatomy.cache_clear()
        shaping._deform_counted.cache_clear()
        assert_same(cohort[0], sample)


def test_the_table_obeys_the_equations(chain, monkeypatch):
    expected = chain[5]
    monkeypatch.setattr("scar_datasets.render.scene.Scene.render", None)
    table = chain.table()
    assert table.iloc[5].to_dict() == {"id": 5, **expected["variables"], **expected["volumes"]}
    baseline = [chain.lazy(n)["baseline"]["left_lateral_ventricle"] for n in range(40)]
    noise = table.left_lateral_ventricle / baseline - 1 - 0.0091 * (table.A - 75)
    assert 0.015 < noise.abs().max() <= 0.018


def test_children_see_the_volume_and_hidden_variables_act_unreported():
    cohort = cohort_of(
        {
            "U": "uniform(0.9, 1.1)",
            "left_putamen": "baseline * U",
            "right_putamen": "left_putamen",
            "Y": "2 * right_putamen",
        },
        hidden=["U"],
    )
    sample = cohort.lazy(0)
    assert list(sample["variables"]) == ["left_putamen", "right_putamen", "Y"]
    assert (
        sample["variables"]["Y"]
        == 2 * sample["volumes"]["left_putamen"]
        != 2 * sample["baseline"]["left_putamen"]
    )
    assert "U" not in cohort.table()
    assert cohort.graph.nodes["U"]["hidden"]
    assert list(cohort.graph.edges) == [
        ("U", "left_putamen"),
        ("left_putamen", "right_putamen"),
        ("right_putamen", "Y"),
    ]
    assert "right_putamen" not in cohort.graph.graph["latent"][0]["children"]


def test_do_cuts_the_graph_and_is_recorded():
    cohort = scar.Cohort("scar/mediator", size=2, do={"Left-Hippocampus": 3.5})
    assert set(cohort.graph.edges) == {("A", "Y"), ("left_hippocampus", "Y")}
    assert json.loads(cohort.lazy(0)["dag"])["graph"]["do"] == {"left_hippocampus": "3.5"}
    assert cohort.table().left_hippocampus.tolist() == [3.5, 3.5]
    with pytest.raises(scar.RecipeError, match="Did you mean 'A'"):
        cohort.counterfactual(0, {"a": 1})


def test_without_spread_anatomy_is_no_cause():
    cohort = scar.Cohort("scar/chain", size=2, spread=0)
    assert cohort.lazy(0)["baseline"] == cohort.lazy(1)["baseline"]
    assert json.loads(cohort.dag)["latent"] == []


def test_real_variation_is_wide_and_every_brain_is_whole():
    cohort = scar.Cohort("scar/chain", size=80, spread=1, resolution=2, do={"A": 75})
    logs = np.log(cohort.table()[list(SYNTHSEG)])
    assert 0.38 < logs.right_lateral_ventricle.std() < 0.62
    assert 0.09 < logs.left_cerebral_white_matter.std() < 0.15
    assert logs.left_thalamus.corr(logs.right_thalamus) > 0.8
    for sample in map(cohort.lazy, range(20)):
        assert sample["labels"][0, 1:-1, 1:-1, 1:-1].sum() == sample["labels"].sum()


def test_true_effects_follow_the_equations():
    cohort = scar.Cohort("scar/mediator", size=5)
    effects = cohort.effects({"A": 85}, {"A": 65})
    baseline = np.array([cohort.lazy(n)["baseline"]["left_hippocampus"] for n in range(5)])
    np.testing.assert_allclose(effects.left_hippocampus, -0.182 * baseline)
    np.testing.assert_allclose(effects.Y, 4 * effects.left_hippocampus - 2)
    assert not effects.right_putamen.any()
    assert cohort.average_effect({"A": 85}, {"A": 65})["Y"] == pytest.approx(effects.Y.mean())


@pytest.mark.parametrize(
    ("source", "do"),
    [
        ("chain", {"left_lateral_ventricle": "2.2 * baseline"}),
        ("chain", {"anatomy.size": 1.1, "anatomy.elongation": 0.95}),
        ("tumor", {"tumor.volume": 150, "tumor.mass_effect": 1}),
        ("tumor", {"tumor.volume": 0, "left_lateral_ventricle": "0.7 * baseline"}),
    ],
)
def test_the_displacement_carries_the_subject_onto_its_counterfactual(source, do):
    pair = scar.Cohort(source, size=3, do={"scan.noise": 0, "scan.blur": 0}).pair(2, do)
    before, after = pair["factual"]["labels"][0], pair["counterfactual"]["labels"][0]
    healthy = sum(pair[half].get("tumor", [0])[0] for half in ("factual", "counterfactual")) == 0
    moved = np.nonzero(
        (np.abs(pair["displacement"]).max(axis=0) > 0.8)
        & ndimage.minimum_filter(healthy & (after > 0), 9)
    )
    old, new = pair["factual"]["image"][0], pair["counterfactual"]["image"][0]
    carried = ndimage.map_coordinates(old, moved + pair["displacement"][:, *moved], order=1)
    assert np.abs(carried - new[moved]).mean() < 0.3 * np.abs(old - new)[moved].mean()
    assert np.array_equal(
        pair["difference"], pair["counterfactual"]["image"] - pair["factual"]["image"]
    )
    assert not pair["difference"][:, ~pair["changed"][0]].any()
    assert pair["changed"][0][before != after].all()


def test_the_generator_imports_no_torch():
    code = "import sys, scar_datasets as s; s.Cohort('chain')[0]; print('torch' in sys.modules)"
    assert python(code).strip() == "False"
