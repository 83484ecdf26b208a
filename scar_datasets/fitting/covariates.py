"""The equation of a variable that is no volume."""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import kurtosis, truncnorm

from scar_datasets.errors import ScarError
from scar_datasets.fitting.distributions import best_draw
from scar_datasets.fitting.formulas import (
    MIN_GROUP,
    bounded_normal,
    by_level,
    number,
    quoted,
    ranks,
    total,
)
from scar_datasets.fitting.observations import Observations
from scar_datasets.fitting.regression import EVIDENCE, Regression, logistic, regress

NOISE_REACH = 3
UNIFORM_KURTOSIS = -0.9
"""Residuals that are flatter than this get uniform noise, whose excess kurtosis is -1.2."""
PILE = 0.03
"""If this share of people have the lowest or highest value, it is a floor or a ceiling."""


def covariate_equation(seen: Observations, name: str) -> str:
    """A draw, or a regression on its parents with bounded noise."""
    values = seen.values[name]
    known, setting = values[~np.isnan(values)], seen.names.settings.get(name)
    limits = (setting.low, setting.high) if setting else (-np.inf, np.inf)
    if known.min() < limits[0] or known.max() > limits[1]:
        raise ScarError(
            f"{name} is a setting of the image, from {limits[0]:g} to {limits[1]:g}, but its column"
            " goes beyond that. Convert the column, or rename it."
        )
    if seen.columns[name].is_discrete:
        return _choices(seen, name) if seen.parents(name) else _shares(seen, name)
    text, piles = _continuous(seen, name, limits), _piles(known)
    if not seen.parents(name):
        text = best_draw(known, limits, also=text if np.isfinite(piles).any() else "")
    return f"round({text})" if (known % 1 == 0).all() else text


def _shares(seen: Observations, name: str) -> str:
    column = seen.columns[name]
    kinds, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    digits = max(2, int(np.ceil(-np.log10(counts.min() / counts.sum()))) + 1)
    shares = np.diff(np.round(np.cumsum([0, *counts]) / counts.sum(), digits))
    chances = [f"{round(share, digits):g}" for share in shares]
    if column.levels:
        return f"categorical({by_level(dict(zip(column.levels, chances, strict=True)))})"
    draw = f"bernoulli({chances[1]})" if len(kinds) == 2 else f"categorical({', '.join(chances)})"
    if np.array_equal(kinds - kinds[0], np.arange(len(kinds))):
        return total([number(kinds[0]), draw])
    return f"choose({draw}, {', '.join(map(number, kinds))})"


def _choices(seen: Observations, name: str) -> str:
    """One logistic regression for each level but the first, among the people not yet placed."""
    column = seen.columns[name]
    left = column.values.copy()
    left[np.isnan([seen.values[parent] for parent in seen.parents(name)]).any(axis=0)] = np.nan
    whole = regress(seen, name, left)
    first, *others = kinds = np.unique(left[whole.rows])
    if not others:
        raise ScarError(f"{name} does not vary among the people of whom its causes are known.")
    if not column.levels and np.allclose(whole.fitted(), left[whole.rows], rtol=0, atol=1e-9):
        return total([number(round(whole.coefficients[0], 9), 1e-9), whole.text(1e-9)])

    def level(value: float) -> str:
        return quoted(column.levels[int(value)]) if column.levels else number(value)

    text = ""
    for value in reversed(others):
        outcome = np.where(np.isnan(left), np.nan, left == value)
        try:
            fit = regress(seen, name, outcome, logistic)
        except ScarError:
            # Those who are left may be too few, or alike in a parent. The prior copes with that.
            rows = ~np.isnan(outcome)
            coefficients, _ = logistic(whole.design(seen.values)[rows], outcome[rows])
            fit = replace(whole, coefficients=coefficients)
        draw = f"bernoulli(sigmoid({total([number(fit.coefficients[0], 0.02), fit.text(0.02)])}))"
        if not column.levels and list(kinds) == [0, 1]:
            return draw
        text += f"{level(value)} if {draw} else "
        left[left == value] = np.nan
    return text + level(first)


def _continuous(seen: Observations, name: str, limits: tuple[float, float]) -> str:
    """A sum with noise, or for a skewed variable its `exp`, within any floor or ceiling."""
    fit, in_logs = _regress_on_best_scale(seen, name)
    real, fitted = seen.values[name][fit.rows], fit.fitted()
    outcome = np.log(real) if in_logs else real
    floor, ceiling = _piles(real)
    low = max(floor, limits[0], 0 if real.min() >= 0 and not in_logs else -np.inf)
    high = min(ceiling, limits[1], 0 if real.max() <= 0 else np.inf)
    is_uniform = kurtosis(outcome - fitted) < UNIFORM_KURTOSIS if outcome.std() else False
    u = ranks(100)
    noise = u - 0.5 if is_uniform else truncnorm.ppf(u, -NOISE_REACH, NOISE_REACH)
    noise /= noise.std()

    # A ceiling, or `exp`, changes the mean, the SD and the slopes, so they are matched anew.
    scale, signal = outcome.std(), fitted - fitted.mean()
    some = np.quantile(signal, ranks(500)) if len(signal) > 500 else signal

    def misfit(guess: np.ndarray) -> list[float]:
        made = fitted.mean() + scale * (guess[0] + guess[2] * noise) + guess[1] * some[:, None]
        made = np.clip(np.exp(made) if in_logs else made, low, high)
        slope = (some @ made.mean(axis=1) / len(some) - signal @ real / len(real)) / scale
        errors = np.array([made.mean() - real.mean(), made.std() - real.std(), slope])
        return [*(errors / real.std()), 1e-3 * (guess[1] - 1)]

    shift, gain, sd = 0, 1, np.std(outcome - fitted) / max(scale, 1e-300)
    if sd > 0.003 and (in_logs or np.isfinite([floor, ceiling]).any()):
        bounds = [-5, 0.3, 0.001], [5, 5, 5]
        shift, gain, sd = least_squares(misfit, [shift, gain, sd], bounds=bounds).x
    sd = scale * np.sqrt(fit.unbiased(sd**2))
    intercept = fitted.mean() + scale * shift + gain * (fit.coefficients[0] - fitted.mean())
    terms = replace(fit, coefficients=gain * fit.coefficients).text(0.01 * scale)
    text = total([number(intercept, 0.01 * scale), terms, _noise(sd, scale, is_uniform)])

    # Simulated parents go a little further than real ones, so there is a margin.
    furthest = gain * np.array(
        [signal.min(), signal.max()]
    ) * 2 + sd * 1.1 * NOISE_REACH * np.array([-1, 1])
    furthest += fitted.mean() + scale * shift
    least, most = np.exp(furthest) if in_logs else furthest
    return _within(
        f"exp({text})" if in_logs else text,
        low if least < low else -np.inf,
        high if most > high else np.inf,
    )


def _regress_on_best_scale(seen: Observations, name: str) -> tuple[Regression, bool]:
    """The regression of a variable, or of its log if that is clearly likelier; and which it is."""
    values = seen.values[name]
    plain = regress(seen, name, values)
    if np.nanmin(values) <= 0:
        return plain, False
    logs, real = regress(seen, name, np.log(values)), values[plain.rows]
    ratio = np.std(np.log(real) - logs.fitted()) / max(np.std(real - plain.fitted()), 1e-300)
    gain = -2 * (len(real) * np.log(max(ratio, 1e-300)) + np.log(real).sum())
    return (logs, True) if gain > 2 * EVIDENCE else (plain, False)


def _piles(values: np.ndarray) -> tuple[float, float]:
    """A score's floor and ceiling, such as MMSE's 30; infinite where it has none."""
    enough = max(MIN_GROUP, PILE * len(values))
    low, high = values.min(), values.max()
    return (
        low if (values == low).sum() >= enough else -np.inf,
        high if (values == high).sum() >= enough else np.inf,
    )


def _noise(sd: float, scale: float, is_uniform: bool) -> str:
    if sd <= 0.003 * scale:
        return ""
    half = number(np.sqrt(3) * sd, 0.03 * sd)
    return f"uniform(-{half}, {half})" if is_uniform else bounded_normal(sd, NOISE_REACH)


def _within(text: str, low: float, high: float) -> str:
    if np.isfinite([low, high]).all():
        return f"clip({text}, {number(low)}, {number(high)})"
    if np.isfinite(low):
        return f"max({text}, {number(low)})"
    return f"min({text}, {number(high)})" if np.isfinite(high) else text
