"""Random causal graphs over plain variables and region volumes."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from scar_datasets.atlas.atlas import load_atlas
from scar_datasets.causal.equations import Formula
from scar_datasets.checks import number, whole
from scar_datasets.errors import RecipeError
from scar_datasets.noise import uniforms

REGIONS = [
    f"{side}_{name}"
    for name in (
        "lateral_ventricle",
        "hippocampus",
        "putamen",
        "thalamus",
        "caudate",
        "amygdala",
        "pallidum",
        "ventral_dc",
    )
    for side in ("left", "right")
]
NOISES = {
    "normal": "normal(0, 1)",
    "uniform": "uniform(-1.732, 1.732)",
    "laplace": "laplace(0, 0.707)",
    "exponential": "(exponential(1) - 1)",
}
"""Each has mean 0 and variance 1."""
BENDS = ("tanh(1.5 * {})", "sin(1.5 * {})", "(abs({}) - 0.8)", "(softplus(2 * {}) - 1)")
EFFECT = 0.07
"""The relative change in a volume for one standard deviation of its causes."""
PILOT = 400


def random_equations(
    variables: Any, regions: Any, density: Any, mechanism: str, noise: str, spread: float, seed: Any
) -> dict[str, str]:
    """Draw an order, an edge for each pair with chance `density`, and a weight for each edge.

    Every variable is scaled to unit variance on a pilot sample, so variance does not give away the
    causal order. A region's factor is kept within 0.72 to 1.28, which all of `REGIONS` reach
    together; with linear mechanisms that bound lies four standard deviations out.
    """
    variables, regions = (
        whole("variables", variables, 0, 100),
        whole("regions", regions, 0, len(REGIONS)),
    )
    density, seed = number("density", density, 0, 1), whole("seed", seed, 0, 2**64)
    if mechanism not in ("linear", "nonlinear") or noise not in NOISES:
        raise RecipeError(
            f"mechanism is linear or nonlinear, and noise is one of {', '.join(NOISES)}."
        )

    def draw(purpose: str, *shape: int) -> np.ndarray:
        return uniforms(("random recipe", seed, purpose), int(np.prod(shape))).reshape(shape)

    names = [f"X{n + 1}" for n in range(variables)] + [
        REGIONS[i] for i in draw("regions", len(REGIONS)).argsort()[:regions]
    ]
    atlas = load_atlas()
    scores = np.column_stack([np.ones(PILOT), spread * ndtri(draw("anatomy", PILOT, atlas.modes))])
    baselines = dict(
        zip(atlas.regions, np.exp(np.einsum("sk,kr->rs", scores, atlas.log_volumes)), strict=True)
    )
    pilot: dict[str, np.ndarray] = {}
    equations: dict[str, str] = {}

    def simulate(name: str, text: str) -> np.ndarray:
        formula, columns = Formula(text), pilot | {"baseline": baselines.get(name, np.ones(PILOT))}
        noise = draw(f"noise {name}", PILOT, 1).tolist()

        def one(n: int) -> float:
            return formula(
                {parent: columns[parent][n] for parent in formula.names}, lambda _: noise[n]
            )

        return np.array([one(n) for n in range(PILOT)])

    for name in (names[i] for i in draw("order", len(names)).argsort()):
        terms = []
        for parent, (present, size, sign, bend) in zip(
            pilot, draw(f"edges {name}", len(pilot), 4), strict=True
        ):
            if present < density:
                score = (
                    f"(({parent} - {pilot[parent].mean():.4g}) / {pilot[parent].std():.3g})"
                    if parent in REGIONS
                    else parent
                )
                shaped = (
                    BENDS[int(bend * len(BENDS))].format(score)
                    if mechanism == "nonlinear"
                    else score
                )
                terms.append(f"{'-' if sign < 0.5 else '+'} {0.5 + size:.2f} * {shaped}")
        total = " ".join([NOISES[noise], *terms])
        scale = 1 / simulate(name, total).std()
        equations[name] = (
            f"baseline * (1 + {EFFECT} * clip({scale:.3g} * ({total}), -4, 4))"
            if name in REGIONS
            else f"{scale:.3g} * ({total})"
        )
        pilot[name] = simulate(name, equations[name])
    return {name: equations[name] for name in names}
