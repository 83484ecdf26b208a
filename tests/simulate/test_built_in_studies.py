"""In each study, plain least squares is biased, and the right adjustment meets the true effect."""

import numpy as np
import pytest

import scar_datasets as scar


def slopes(outcome, *columns):
    return np.linalg.lstsq(np.column_stack([*columns, np.ones(len(outcome))]), outcome)[0]


def test_selection_makes_age_seem_to_enlarge_the_hippocampus():
    cohort = scar.Cohort("selection", size=150)
    table = cohort.table(columns=["age", "risk", "hippocampus"])
    assert table.age.corr(table.risk) < -0.3
    everyone = scar.Cohort("selection", "test", size=900).table(columns=["age", "risk"])
    assert abs(everyone.age.corr(everyone.risk)) < 0.08

    few = scar.Cohort("selection", size=6)
    by_age, by_risk = (few.average_effect({n: f"{n} + 1"}).hippocampus for n in ("age", "risk"))
    assert by_age == 0
    assert slopes(table.hippocampus, table.age)[0] > 0.025
    adjusted = slopes(table.hippocampus, table.age, table.risk)
    assert adjusted[0] == pytest.approx(by_age, abs=0.012)
    assert adjusted[1] == pytest.approx(by_risk, rel=0.15)
    assert few.everyone().average_effect({"risk": "risk + 1"}).hippocampus != by_risk


@pytest.fixture(scope="module")
def alzheimer():
    return scar.Cohort("alzheimer", size=1000, resolution=4)


def test_the_treatment_seems_harmful_until_the_rate_of_decline_is_allowed_for(alzheimer):
    names = ["treated", "rate", "tau", "lesions.volume", "years", "mmse"]
    table = alzheimer.table(columns=names, complete=True)
    last = table[table.visit == 3]
    arms = (alzheimer.table(columns=["mmse"], ids=last.id, do={"treated": n}).mmse for n in (1, 0))
    true = np.subtract(*arms).mean()
    assert true > 0.4
    assert slopes(last.mmse, last.treated)[0] < -0.5
    decline = last.rate * last.years
    fit = slopes(last.mmse, last.treated * decline, decline, last.tau, last["lesions.volume"])
    assert fit[0] * decline.mean() == pytest.approx(true, abs=0.15)


def test_untreated_hippocampi_shrink_at_the_published_rates(alzheimer):
    table = alzheimer.table(columns=["diagnosis", "years", "loss"], do={"treated": 0})
    people = table.groupby("person")
    yearly = 1 - np.exp(-people.loss.diff() / people.years.diff())
    means = yearly.groupby(table.diagnosis, observed=True).mean()
    assert (means["CN"], means["AD"]) == pytest.approx((0.014, 0.047), rel=0.06)
    first, *_, last = alzheimer.visits(0, {"attend": 1})
    lost = last["variables"]["loss"] - first["variables"]["loss"]
    ratio = last["volumes"]["hippocampus"] / first["volumes"]["hippocampus"]
    assert ratio == pytest.approx(np.exp(-lost))
