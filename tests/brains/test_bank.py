import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.brains import shelf
from scar_datasets.brains.bank import Bank, Scan

AGES = {"sub-ann": 61, "sub-bob": 75, "sub-cyd": 83}


def laplacian(image, mask):
    return np.abs(ndimage.laplace(image))[mask].mean()


@given(
    st.lists(st.integers(1, 3), min_size=3, max_size=40),
    st.lists(st.integers(1, 5000), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_nobody_is_in_two_splits_and_everybody_comes_once_a_round(scans_each, sizes, seed):
    scans = [
        Scan(f"p{p}", f"{p}.{n}", [], [], "") for p, k in enumerate(scans_each) for n in range(k)
    ]
    bank, splits = Bank("made up", scans), dict(zip("abc", sizes, strict=False))
    shares = bank.split_people(splits)
    assert sorted(person for own in shares.values() for person in own) == sorted(bank.people)
    for split, own in shares.items():
        assert abs(len(own) - len(bank.people) * splits[split] / sum(sizes)) <= 2
        chosen = [bank.choose(splits, (seed, split, n)) for n in range(3 * len(own))]
        for start in range(0, len(chosen), len(own)):
            assert {scans[n].person for n in chosen[start : start + len(own)]} == set(own)
        assert set(chosen) == {n for person in own for n in bank.people[person]}


def test_more_splits_than_people_are_refused(folder):
    with pytest.raises(scar.RecipeError, match="4 splits need a person each"):
        scar.Recipe(variables={"A": 1}, anatomy={"brains": folder}, splits=dict.fromkeys("abcd", 1))


def test_a_subject_has_its_persons_columns_and_its_true_volume(recipe):
    cohort = scar.Cohort(recipe)
    assert recipe.spread == 0.3
    for index in range(2):
        sample = cohort[index]
        age = AGES[sample["brain"]]
        assert sample["variables"]["brain.age"] == sample["variables"]["age"] == age
        wanted = sample["baseline"]["left_caudate"] * (1 - 0.005 * (age - 50))
        assert (sample["labels"] == 11).sum() / 1000 == pytest.approx(wanted, rel=0.01)
        assert ((sample["image"] > 0) == (sample["labels"] > 0)).all()
    ages = [AGES[cohort.lazy(index)["brain"]] for index in range(6)]
    assert cohort.table(columns=["age"])["age"].tolist() == ages
    assert scar.Cohort(recipe, "test", seed=5).lazy(0)["variables"]["age"] not in ages


def test_without_spread_a_subject_is_its_person_and_as_sharp(folder, people):
    plain = scar.Recipe(variables={"A": 1}, anatomy={"brains": folder, "spread": 0})
    sample = scar.Cohort(plain, size=1)[0]
    image, labels = people[sample["brain"]]
    for region, id_ in (("left_cerebral_cortex", 3), ("right_hippocampus", 53)):
        assert sample["volumes"][region] == pytest.approx((labels == id_).sum() / 1000, rel=0.02)
    source = image * (0.75 / np.median(image[np.isin(labels, (2, 41))]))
    ours, theirs = (
        laplacian(voxels, ndimage.binary_erosion(inside > 0, iterations=3))
        for voxels, inside in ((sample["image"][0], sample["labels"][0]), (source, labels))
    )
    assert ours / theirs > 0.75  # This noise is white, and so the hardest to keep.


def test_a_column_cannot_be_set_and_the_graph_says_so(recipe):
    cohort = scar.Cohort(recipe)
    for do in ({"brain.age": 50}, {"Brain.Sex": 1}, {"brain.age": "observed"}):
        with pytest.raises(scar.RecipeError, match="fact about a real person"):
            cohort.counterfactual(0, do)
    graph = cohort.graph
    assert graph.nodes["brain.age"]["intervenable"] is False
    assert graph.has_edge("brain.age", "age")
    person = next(cause for cause in json.loads(cohort.dag)["latent"] if cause["id"] == "brain")
    assert {"brain.age", "left_caudate", "csf"} <= set(person["children"])
    other = cohort.lazy(0, {"age": 50})
    assert other["brain"] == cohort.lazy(0)["brain"]
    assert other["volumes"]["left_caudate"] == pytest.approx(other["baseline"]["left_caudate"])


@pytest.mark.parametrize(
    ("brains", "variables", "message"),
    [
        ("own", {"brain.age": "normal(70, 5)"}, "fact about a real person"),
        ("own", {"A": "brain.weight"}, "has no brain.weight; it has brain.age, brain.sex"),
        ("own", {"brain": 1}, "rename the variable"),
        ("template", {"A": "brain.age"}, "needs real `brains`"),
        ("colin", {"A": 1}, "Did you mean 'colin27'"),
    ],
)
def test_mistakes_are_named(folder, brains, variables, message):
    with pytest.raises(scar.RecipeError, match=message):
        scar.Recipe(variables=variables, anatomy={"brains": folder if brains == "own" else brains})


def test_brain_age_is_a_plain_name_and_a_callable_can_read_a_column(folder):
    anatomy = {"brains": folder}
    plain = scar.Recipe(variables={"brain_age": 3, "B": "brain_age"}, anatomy=anatomy)
    assert list(plain.model) == ["brain_age", "B"]
    called = scar.Recipe(variables={"B": lambda brain_sex: brain_sex + 1}, anatomy=anatomy)
    sample = scar.Cohort(called, size=1).lazy(0)
    assert sample["variables"]["B"] == 1 + (sample["brain"] == "sub-bob")


def test_words_in_a_table_are_a_named_category_and_a_person_keeps_their_brain(folder):
    recipe = scar.Recipe(
        anatomy={"brains": folder},
        splits={"train": 3},
        variables={"sex": "brain.sex", "A": "choose(brain.sex, f=1, m=2) + (sex == 'M')"},
        visits={"count": 2, "variables": {"age": "brain.age + visit"}},
    )
    cohort = scar.Cohort(recipe)
    table, people = (
        cohort.table(columns=["sex", "A", "age"]),
        [cohort.lazy(n)["brain"] for n in range(6)],
    )
    assert people[::2] == people[1::2]
    assert table["age"].tolist() == [AGES[name] + n % 2 for n, name in enumerate(people)]
    expected = [("M", 3) if name == "sub-bob" else ("F", 1) for name in people]
    assert [*zip(table["sex"], table["A"], strict=True)] == expected


def test_a_worker_without_the_cache_prepares_the_brain_itself(recipe, monkeypatch, tmp_path):
    payload = pickle.dumps(recipe.bank)
    assert len(payload) < 10_000
    expected = recipe.bank.load(0)[0].image
    monkeypatch.setenv("SCAR_CACHE", str(tmp_path))
    bank = pickle.loads(payload)
    assert np.array_equal(bank.packed(bank.scans[0])["image"], expected)


def test_only_some_brains_stay_open_and_they_share_the_modes(recipe, monkeypatch):
    monkeypatch.setattr(shelf, "OPEN_BRAINS", 2)
    monkeypatch.setattr(shelf, "open_brain", shelf._OpenBrains())
    bank = replace(recipe.bank)
    first, second = bank.load(0), bank.load(1)
    assert first[1].moving_nodes is second[1].moving_nodes
    bank.load(2)
    assert bank.load(1) is second
    assert bank.load(0) is not first
