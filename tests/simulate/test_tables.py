import numpy as np
import pytest
from helpers import cohort_of
from hypothesis import given, strategies as st

import scar_datasets as scar
from scar_datasets.render.warp import Warp
from scar_datasets.simulate.population import Population

TERMS = st.recursive(
    st.sampled_from(["A", "B", "0", "2.5", "uniform(-1, 1)", "normal(A, sd=2)", "True"]),
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format, inner, st.sampled_from([*"+-*/%<", "**", "==", "or"]), inner
        ),
        st.builds(
            "{}({})".format, st.sampled_from(["-", "log", "exp", "floor", "bernoulli"]), inner
        ),
        st.builds("({} if {} else {})".format, inner, inner, inner),
    ),
    max_leaves=6,
)


@given(st.lists(TERMS, min_size=5, max_size=5))
def test_many_subjects_at_once_have_the_bits_and_the_failures_of_each_alone(formulas):
    for formula in formulas:
        lines = {"A": "normal(0, 1)", "B": "categorical(0.5, 0.5)", "C": formula, "D": "C > 0"}
        population = Population(scar.Recipe(variables=lines), 3, "test")
        found = population.recipe.model.solve_columns(
            None, lambda name, count, p=population: p.noise_rows(range(8), name, count), 8
        )
        for subject in range(8):
            try:
                expected = population.spec(subject).variables
            except scar.RecipeError:
                assert np.isnan(found["C"][subject])
            else:
                assert {name: column[subject] for name, column in found.items()} == expected


def test_named_columns_are_those_of_the_whole_table_and_count_no_more(monkeypatch):
    cohort = scar.Cohort("mediator", size=4)
    whole = cohort.table()
    assert cohort.table(columns=["Right-Putamen"]).equals(whole[["id", "right_putamen"]])
    monkeypatch.setattr(Warp, "count", None)
    assert cohort.table(columns=["Y", "A"]).equals(whole[["id", "Y", "A"]])
    assert cohort.lazy(1).crop(np.s_[:, :, 80:81], ["image", "variables"])["variables"]
    monkeypatch.setattr(Warp, "slabs", None)
    assert cohort.table(columns=["A"], ids=[3, -4]).A.tolist() == whole.A[[3, 0]].tolist()


def test_a_hidden_or_failing_variable_is_an_error_in_columns_too():
    cohort = cohort_of({"U": "uniform(0, 1)", "A": "U"}, hidden=["U"])
    with pytest.raises(scar.ScarError, match="no column 'U'"):
        cohort.table(columns=["U"])
    with pytest.raises(scar.RecipeError, match=r"Subject 0.*log"):
        cohort.table(columns=["A"], do={"A": "log(-U)"})
