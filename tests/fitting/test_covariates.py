"""Plain variables: each kind of column comes back from the real generator as it went in."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp

import scar_datasets as scar
from scar_datasets.fitting.recipe import fit_with_notes

N = 1500


def mirrored(columns, graph):
    real = pd.DataFrame({**columns, "brainstem": 21.0})
    recipe = fit_with_notes(real, graph).recipe
    simulated = scar.Cohort(recipe, size=6000).table(columns=list(columns))
    return real, simulated, {name: v.equation.text for name, v in recipe.model.items()}


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(1)
    age = np.clip(rng.normal(70, 8, N), 45, 95)
    site = rng.choice([1, 2, 3, 4], N)
    odds = np.exp(np.outer(age - 70, [0, 0.06, 0.15]) + np.array([0, -0.4, -1]))
    stage = (rng.random((N, 1)) * odds.sum(axis=1, keepdims=True) > odds.cumsum(axis=1)).sum(axis=1)
    roots = {
        "flat": rng.uniform(2, 9, N),
        "skewed": rng.lognormal(1, 0.7, N),
        "two_groups": np.where(rng.random(N) < 0.4, rng.normal(24, 3, N), rng.normal(75, 8, N)),
        "years": rng.normal(14, 3, N).round(),
        "rating": rng.choice([0, 0.5, 2], N, p=[0.6, 0.3, 0.1]),
        "coded": rng.choice([1, 2], N),
        "city": rng.choice(["a", "b", "c", "d", "e"], N),
    }
    children = {
        "stage": np.array(["CN", "MCI", "AD"])[stage],
        "treated": rng.random(N) < expit(0.1 * (age - 70)),
        "mmse": np.minimum(29.5 - 3 * stage + rng.normal(0, 2, N), 30).round(),
        "tau": np.exp(0.04 * (age - 70) + rng.normal(0, 0.5, N)),
        "curved": 0.02 * (age - 70) ** 2 + rng.uniform(-1, 1, N),
        "offset": np.array([0, 3, -2, 1])[site - 1] + rng.normal(0, 0.5, N),
        "score": 2 * (roots["city"] == "c") + 0.5 * roots["flat"] + rng.normal(0, 1, N),
    }
    graph = [("age", name) for name in ("stage", "treated", "tau", "curved")]
    graph += [("stage", "mmse"), ("site", "offset"), *((name, "score") for name in roots)]
    return mirrored({"age": age, "site": site, **roots, **children}, graph)


def test_every_distribution_is_mirrored(study):
    real, simulated, _ = study
    for name in real.columns.drop(["brainstem", "stage", "city"]):
        ours, theirs = simulated[name].astype(float), real[name].astype(float)
        assert abs(ours.mean() - theirs.mean()) < 0.06 * theirs.std(), name
        assert ours.std() == pytest.approx(theirs.std(), rel=0.08), name
        assert ks_2samp(ours, theirs).statistic < 0.06, name
    for name in ("stage", "city"):
        shares = (frame[name].value_counts(normalize=True).to_dict() for frame in (simulated, real))
        assert next(shares) == pytest.approx(next(shares), abs=0.03)


def test_every_dependence_is_mirrored(study):
    def summary(frame):
        return [
            *(frame["age"].corr(frame[name].astype(float)) for name in ("treated", "tau")),
            *(frame["age"].corr((frame["stage"] == word).astype(float)) for word in ("CN", "AD")),
            frame["curved"].corr((frame["age"] - 70) ** 2),
            frame["mmse"].corr((frame["stage"] == "AD").astype(float)),
            frame["score"].corr((frame["city"] == "c").astype(float)),
            *(frame["offset"].corr((frame["site"] == n).astype(float)) for n in (2, 3)),
            (frame["mmse"] == 30).mean(),
        ]

    assert summary(study[1]) == pytest.approx(summary(study[0]), abs=0.04)


def test_the_forms_are_the_plain_ones(study):
    _, simulated, texts = study
    assert texts["flat"].startswith("uniform(")
    assert texts["age"].startswith("truncnormal(")
    assert texts["skewed"].startswith("exp(")
    assert texts["tau"].startswith("exp(")
    assert "uniform(" in texts["curved"]
    assert "choose(city, " in texts["score"]
    assert "**" not in texts["score"] + texts["tau"] + texts["treated"]
    assert set(simulated["rating"]) == {0, 0.5, 2}
    assert simulated["mmse"].max() == 30
    assert (simulated[["mmse", "years"]] % 1 == 0).all(axis=None)


def test_a_perfect_predictor_and_an_exact_formula_are_fitted():
    x = np.random.default_rng(0).uniform(0, 10, 200)
    columns = {"x": x, "high": x > 6, "twice": 2 * x, "gain": 0.03 + 0.02 * (x > 6)}
    _, simulated, texts = mirrored(columns, "x -> high -> gain; x -> twice")
    assert texts["gain"] == "0.03 + 0.02 * high"
    assert ((simulated["x"] > 6) == simulated["high"]).mean() > 0.94
    assert simulated["twice"].to_numpy() == pytest.approx(2 * simulated["x"], abs=0.1)
    assert "normal" not in texts["twice"]


def test_missing_cells_are_as_common_and_bias_no_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 1, N)
    y = np.where(rng.random(N) < expit(2 * x - 1), np.nan, 3 * x + rng.normal(0, 1, N))
    real, simulated, _ = mirrored({"x": x, "y": y}, "x -> y")
    assert simulated["y"].isna().mean() == pytest.approx(real["y"].isna().mean(), abs=0.03)
    known = simulated.dropna()
    assert np.polyfit(known["x"], known["y"], 1) == pytest.approx([3, 0], abs=0.15)
