import numpy as np
import pytest
from helpers import cohort_of
from scipy import stats

import scar_datasets as scar
from scar_datasets.causal.draws import binomial, poisson

STAGE = {"stage": "categorical(CN=0.5, MCI=0.3, AD=0.2)"}


def table_of(lines, size=300, **keys):
    return cohort_of(STAGE | lines, size, **keys).table(columns=[*STAGE, *lines])


def test_named_levels_are_the_numbered_ones_with_words():
    named = table_of({}, 3000).stage
    plain = cohort_of({"stage": "categorical(0.5, 0.3, 0.2)"}, 3000).table(columns=["stage"]).stage
    assert named.cat.categories.tolist() == ["CN", "MCI", "AD"]
    assert named.cat.codes.tolist() == plain.tolist()
    assert (named == "AD").mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("stage == 'AD'", [0, 0, 1]),
        ("'mci' != stage", [1, 0, 1]),
        ("stage in ('MCI', 'AD')", [0, 1, 1]),
        ("stage not in ['MCI']", [1, 0, 1]),
        ("stage >= 'MCI'", [0, 1, 1]),
        ("choose(stage, AD=3, CN=1, MCI=2)", [1, 2, 3]),
        ("choose(stage, 4, 5, 6)", [4, 5, 6]),
        ("2 * [4, 5, 6][stage]", [8, 10, 12]),
        ("1 * {'MCI': 2, 'AD': 3, 'CN': 1}[stage]", [1, 2, 3]),
        ("'ill' if stage == 'AD' else 'well'", ["well", "well", "ill"]),
        ("'AD' if stage == 'MCI' else stage", ["CN", "AD", "AD"]),
        (
            "categorical({'AD': 0, 'not known': 1}) if stage == 'CN' else stage",
            ["not known", "MCI", "AD"],
        ),
    ],
)
def test_words_mean_their_levels(formula, expected):
    lines = {"x": formula}
    found = table_of(lines)
    assert found.x.tolist() == [expected[code] for code in found.stage.cat.codes]
    assert cohort_of(STAGE | lines).table().x.tolist() == found.x[:3].tolist()


def test_categories_with_other_orders_are_compared_by_word():
    found = table_of({"other": "categorical(AD=0.4, XY=0.2, CN=0.4)", "same": "stage == other"})
    assert found.same.tolist() == (found.stage.astype(str) == found.other.astype(str)).tolist()


def test_a_condition_may_begin_with_a_word_in_yaml():
    text = 'variables:\n  mmse: 20\n  stage: "AD" if mmse < 24 else "CN"  # a comment\n'
    recipe = scar.Recipe.from_yaml(text)
    assert scar.Cohort(recipe, size=1).table().stage.tolist() == ["AD"]
    assert scar.Recipe.from_yaml(recipe.to_yaml()).to_yaml() == recipe.to_yaml()


@pytest.mark.parametrize("value", ["AD", "ad", "'AD'", 2])
def test_do_takes_a_word_and_keeps_the_levels(value):
    cohort = cohort_of(STAGE | {"ill": "stage == 'AD'"})
    assert cohort.lazy(0, {"stage": value})["variables"] == {"stage": 2, "ill": 1}
    effects = cohort.effects({"stage": value}, {"stage": "CN"})
    assert effects[["stage=CN", "stage=MCI", "stage=AD", "ill"]].iloc[0].tolist() == [-1, 0, 1, 1]


@pytest.mark.parametrize(
    ("lines", "do", "message"),
    [
        ({"x": "stage == 'ADD'"}, None, "no level 'ADD'.*Did you mean 'AD'"),
        ({"x": "1", "y": "x == 'AD'"}, None, "is a word"),
        ({"x": "choose(stage, CN=1, AD=2)"}, None, "one value for each"),
        ({"x": "choose(stage + 3, 1, 2, 3)"}, None, "levels 0 to 2"),
        ({"x": "'=1+1' if stage else 'b'"}, None, "beginning with a letter"),
        ({"x": "categorical(0.5, b=0.5)"}, None, "all levels have names"),
        ({"x": f"categorical({', '.join(f'l{n}=0' for n in range(101))})"}, None, "limit"),
        ({"scan.noise": "'a' if stage else 'b'"}, None, "cannot be a word"),
        ({}, {"stage": "Dementia"}, "no level 'Dementia'"),
        ({}, {"stage": 0.5}, "whole"),
        ({}, {"stage": 3}, "between 0 and 2"),
    ],
)
def test_a_mistake_with_words_is_named(lines, do, message):
    with pytest.raises(scar.RecipeError, match=message):
        scar.Cohort(scar.Recipe(variables=STAGE | lines), size=5, do=do)


def test_counts_are_scipys_quantiles():
    ranks = np.linspace(0.001, 0.999, 37)
    assert [binomial(u, 30, 0.3) for u in ranks] == stats.binom.ppf(ranks, 30, 0.3).tolist()
    assert [poisson(u, 1234.5) for u in ranks] == stats.poisson.ppf(ranks, 1234.5).tolist()
    assert (poisson(0.9, 0), binomial(0.1, 4, 1), binomial(0.9, 0, 0.5)) == (0, 4, 0)


def test_a_variables_own_name_is_its_usual_value(tmp_path):
    cohort = cohort_of({"U": "normal(0, 1)", "age": "U + uniform(60, 80)", "Y": "2 * age"}, 50)
    shift = {"age": "age + 5", "scan.noise": "scan.noise + 0.01", "csf": "1.01 * csf"}
    before, after = cohort.lazy(3), cohort.lazy(3, shift)
    assert after["variables"]["Y"] == 2 * (before["variables"]["age"] + 5)
    assert after["variables"]["scan.noise"] == 0.01
    assert after["variables"]["csf"] == pytest.approx(1.01 * before["volumes"]["csf"])
    noisy = cohort.table(columns=["age"], do={"age": "uniform(0, 1) + age + 0 * age"}).age
    added = noisy - cohort.table(columns=["age"]).age
    assert 0 < added.min() < added.max() < 1
    assert abs(added.corr(noisy)) < 0.4
    twice = cohort.recipe.do({"age": "age + 5"}).do({"age": "2 * age"})
    again = scar.Cohort(scar.Recipe.from_yaml(twice.to_yaml()), size=4)
    assert again.lazy(3)["variables"]["age"] == 2 * (before["variables"]["age"] + 5)
    assert again.graph.has_edge("U", "age")
