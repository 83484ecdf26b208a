"""Tables and graphs as users have them, and what must not reach the recipe."""

import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import scar_datasets as scar
from scar_datasets.fitting.observations import observe
from scar_datasets.fitting.recipe import fit_with_notes

GRAPH = "age -> left_hippocampus; sex -> left_hippocampus"


def read(table, graph=GRAPH, person=None):
    notes = []
    seen = observe(table, graph, "default", person, notes)
    return pd.DataFrame(seen.values)[seen.order], seen, " ".join(notes)


def with_last(people, **cells):
    return pd.concat([people, pd.DataFrame([cells])])


def in_mm3(people):
    volumes = people.filter(like="hippocampus") * 1000
    return people.assign(**volumes).rename(columns={"left_hippocampus": "Left-Hippocampus"})


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (in_mm3, ""),
        (lambda t: t.assign(sex=t["sex"].mask(t.index % 9 == 0, t["sex"].str.lower())), ""),
        (lambda t: with_last(t, subject="Total", **t.sum(numeric_only=True)), "line 302"),
        (lambda t: with_last(t, subject="Mean:", **t.mean(numeric_only=True)), "line 302"),
        (lambda t: with_last(t, **t.sum(numeric_only=True)), "line 302"),
        (
            lambda t: pd.concat([t, t[:80].assign(age=99, subject=t["subject"] + "_ses-2")]),
            "380 rows are of 300 people",
        ),
    ],
)
def test_other_forms_of_a_table_read_the_same(people, tmp_path, change, note):
    change(people).to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    found, _, notes = read(tmp_path / "t.csv")
    pd.testing.assert_frame_equal(found, read(people)[0])
    assert note in notes
    assert bool(notes) == bool(note)


def test_every_form_of_a_graph_reads_the_same(people, tmp_path):
    pairs = [("Age", "Left-Hippocampus"), ("sex", "left hippocampus")]
    (tmp_path / "g.txt").write_text(GRAPH)
    for graph in (pairs, nx.DiGraph(pairs), tmp_path / "g.txt", str(tmp_path / "g.txt")):
        assert read(people, graph)[1].parents("left_hippocampus") == ["age", "sex"]


def test_the_column_of_people_can_be_named(people):
    twice = pd.concat([people, people]).drop(columns="subject").assign(who=[*range(300)] * 2)
    assert [len(read(twice, person=person)[0]) for person in (None, "who")] == [600, 300]


def test_failed_measurements_are_left_out(people):
    people.loc[:2, "left_hippocampus"] = [0, 37, np.nan]
    found, _, notes = read(people)
    assert found["left_hippocampus"].isna().sum() == 3
    assert "2 of the volumes" in notes


@pytest.mark.parametrize(
    ("change", "graph", "message"),
    [
        (None, "age -> sex -> left_hippocampus -> age", "cycle"),
        (None, "age -- left_hippocampus", "no certain direction"),
        (None, nx.Graph([("age", "sex")]), "no certain direction"),
        (None, "agee -> left_hippocampus", "Did you mean 'age'"),
        (None, "absent.txt", "should be a text file"),
        (None, "age -> left_caudate", "no volumes of it"),
        (None, "age -> hippocampus; age -> left_hippocampus", "overlap"),
        (None, "sex -> anatomy.size", "intracranial"),
        (None, "left_hippocampus -> anatomy.size", "cannot be a cause"),
        (None, "subject -> left_hippocampus", "two levels with 5 people"),
        (lambda t: t[:19], GRAPH, "at least 20 people"),
        (lambda t: t.assign(age=t["age"][:12]), GRAPH, "but there are 12"),
        (lambda t: t.assign(age=t["age"].mask(t.index == 3, -999)), GRAPH, "Line 5 .* a code"),
        (lambda t: t.assign(age=[">89", *t["age"][1:]]), GRAPH, "Line 2 .* not a number"),
        (lambda t: t.assign(b=2 * t["age"]), f"{GRAPH}; b -> left_hippocampus", "told apart"),
        (
            lambda t: t.assign(left_hippocampus=t["left_hippocampus"] * 1000.0 ** (t.index < 90)),
            GRAPH,
            "one unit",
        ),
    ],
)
def test_a_mistake_gets_a_clear_error(people, change, graph, message):
    with pytest.raises(scar.ScarError, match=message):
        scar.fit(change(people) if change else people, graph)


def test_names_and_levels_stay_text(people):
    words = ["None", 'a") + normal(0, 1) + ("', "60\N{EN DASH}69: #1", "it's \\ é"]
    table = people.rename(columns={"age": "Age (years)"}).assign(
        **{"class": np.resize(words, 300), "exp(1) # x": np.arange(300) % 11}
    )
    graph = [("age", "class"), ("class", "exp(1) # x")]
    recipe = scar.Recipe.from_yaml(scar.fit(table, graph).to_yaml())
    assert list(recipe.model) == ["Age_years", "x_class", "exp_1_x"]
    found = set(scar.Cohort(recipe, size=100).table(columns=["x_class"])["x_class"])
    assert found == {"None", "a + normal 0 1 +", "60-69 1", "it s é"}


def test_the_recipe_holds_nobodys_row(people):
    people["group"] = ["Ada Example", "rare", "rare", *np.resize(["a", "b"], 297)]
    people.loc[0, "age"] = 103.37
    fitted = fit_with_notes(people, "group -> left_hippocampus; age -> left_hippocampus")
    text = fitted.recipe.to_yaml()
    assert not re.search("Ada|rare|sub-", text)
    cells = people.select_dtypes("number").to_numpy().ravel()
    assert not {float(n) for n in re.findall(r"\d+\.\d+", text)} & set(cells)
    assert "(3 in all)" in fitted.notes[0]


def test_python_warns_of_what_it_leaves_out(people):
    with pytest.warns(UserWarning, match="600 rows are of 300 people"):
        scar.fit(pd.concat([people, people]), "sex -> age")
