import math
import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from scar_datasets.causal.draws import DRAWS
from scar_datasets.causal.equations import Formula, make_equation
from scar_datasets.causal.noise import uniforms


def value(text, u=(0.5, 0.5, 0.5), **values):
    return Formula(text)(values, lambda count: u[:count])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 + 3 * x ** 2 - 7 // 2 + 7 % 4", 14),
        ("1 < x <= 2", 1),
        ("1 < x < 2", 0),
        ("5 if x > 3 or not x else -1", -1),
        ("clip(10, 0, x) + min(4, x, 3) + max(-1, -x)", 3),
        ("sigmoid(0) + sigmoid(-1000) + softplus(1000)", 1000.5),
        ("LOG(exp(x)) + round(1.26, 1)", 3.3),
        ("normal(mean=x, sd=3)", 2),
        ("1 if True else log(-1)", 1),
    ],
)
def test_formulas_have_their_usual_meaning(text, expected):
    assert value(text, x=2.0) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "arguments", "reference"),
    [
        ("normal", (3, 2), stats.norm(3, 2)),
        ("truncnormal", (75, 10, 55, 95), stats.truncnorm(-2, 2, 75, 10)),
        ("truncnormal", (0, 1, 40, 41), stats.truncnorm(40, 41)),
        ("truncnormal", (0, 1, -41, -40), stats.truncnorm(-41, -40)),
        ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=math.e)),
        ("uniform", (-1, 3), stats.uniform(-1, 4)),
        ("laplace", (1, 2), stats.laplace(1, 2)),
        ("exponential", (3,), stats.expon(scale=3)),
        ("bernoulli", (0.3,), stats.bernoulli(0.3)),
        ("categorical", (0.3, 0.5, 0.2), stats.rv_discrete(values=([0, 1, 2], [0.3, 0.5, 0.2]))),
    ],
)
def test_a_draw_is_the_inverse_cdf(name, arguments, reference):
    u = uniforms(("test",), 200)
    np.testing.assert_allclose([DRAWS[name](x, *arguments) for x in u], reference.ppf(u), rtol=1e-8)


def test_streams_are_uniform_and_independent():
    a, b = (np.array([uniforms((0, "train", n, name), 1)[0] for n in range(3000)]) for name in "ab")
    assert stats.kstest(a, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.05


def test_a_draw_keeps_its_place_whichever_branch_runs():
    text = "(uniform(0, 1) if x else 0) + 10 * uniform(0, 1)"
    assert [value(text, (0.1, 0.7), x=x) for x in (0, 1)] == pytest.approx([7, 7.1])


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').system('true')",
        "().__class__.__bases__",
        "[x for x in (1, 2)]",
        "(lambda: 1)()",
        "'a' * 9",
        "(y := 2)",
        "x[0]",
        "open(1)",
        "normal(*x)",
        "normal(**x)",
        "normal(1, 2, 3)",
        "2 ^ 3",
        "0,5",
        "1e999",
        "1j",
        "",
        "-" * 3000 + "1",
        "(" * 1500 + "1" + ")" * 1500,
        "1+" * 3000 + "1",
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_in_the_language_is_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        Formula(text)


@pytest.mark.parametrize(
    "text", ["9 ** 9 ** 9 ** 9", "(-8) ** 0.5", "1 / 0", "min(1, 1e308 * 10)", "normal(0, -1)"]
)
def test_no_step_may_be_undefined(text):
    with pytest.raises((ValueError, ArithmeticError)):
        value(text)


TOKENS = [*"x10+-*/%(),<.=", ".5", "1e308", "**", " if ", " else ", " and "]
TOKENS += [f"{name}(" for name in [*DRAWS, "log", "round"]]


@given(st.lists(st.lists(st.sampled_from(TOKENS), max_size=7), min_size=40, max_size=40))
def test_any_text_gives_a_number_or_a_clean_error(texts):
    for tokens in texts:
        text = "".join(tokens)
        try:
            formula = Formula(text + ")" * (text.count("(") - text.count(")")))
            result = formula(dict.fromkeys(formula.names, 2.0), lambda count: [0.3] * count)
        except (ValueError, ArithmeticError):
            continue
        assert math.isfinite(result)


def test_equations_survive_the_trip_to_a_worker():
    scale = 3
    for source in ("3 * A + uniform(0, 2)", lambda A, rng: scale * A + rng.uniform(0, 2)):
        copy = pickle.loads(pickle.dumps(make_equation(source)))
        assert copy({"A": 2}, lambda count: [0.5] * count) == 7
