"""Random causal graphs over plain variables and region volumes."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from scar_datasets.anatomy.atlas import load_atlas
from scar_datasets.causal.equations import Formula
from scar_datasets.causal.noise import uniforms
from scar_datasets.errors import RecipeError
from scar_datasets.inputs.checks import number, one_of, whole

_PAIRS = "lateral_ventricle hippocampus putamen thalamus caudate amygdala pallidum ventral_dc"
REGIONS = [f"{side}_{name}" for name in _PAIRS.split() for side in ("left", "right")]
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
    variables = whole("variables", variables, 0, 100)
    regions = whole("regions", regions, 0, len(REGIONS))
    density, seed = number("density", density, 0, 1), whole("seed", seed, 0, 2**64)
    mechanism = one_of("mechanism", mechanism, ("linear", "nonlinear"), RecipeError)
    noise = one_of("noise", noise, NOISES, RecipeError)

    def draw(purpose: str, *shape: int) -> np.ndarray:
        return uniforms(("random recipe", seed, purpose), int(np.prod(shape))).reshape(shape)

    names = [f"X{n + 1}" for n in range(variables)]
    names += [REGIONS[i] for i in draw("regions", len(REGIONS)).argsort()[:regions]]
    atlas = load_atlas()
    variation = atlas.variation
    estimates = variation.estimate_volumes(spread * ndtri(draw("anatomy", PILOT, variation.modes)))
    baselines = dict(zip(atlas.brain.regions, estimates.T, strict=True))
    pilot: dict[str, np.ndarray] = {}
    equations: dict[str, str] = {}

    def simulate(name: str, text: str) -> np.ndarray:
        columns = pilot | {"baseline": baselines.get(name, np.ones(PILOT))}
        return Formula(text).column(columns, lambda _: draw(f"noise {name}", PILOT, 1), PILOT)

    def term(parent: str, size: float, sign: float, bend: float) -> str:
        score = parent
        if parent in REGIONS:
            score = f"(({parent} - {pilot[parent].mean():.4g}) / {pilot[parent].std():.3g})"
        if mechanism == "nonlinear":
            score = BENDS[int(bend * len(BENDS))].format(score)
        return f"{'-' if sign < 0.5 else '+'} {0.5 + size:.2f} * {score}"

    for name in (names[i] for i in draw("order", len(names)).argsort()):
        edges = zip(pilot, draw(f"edges {name}", len(pilot), 4), strict=True)
        terms = [term(parent, *form) for parent, (present, *form) in edges if present < density]
        total = " ".join([NOISES[noise], *terms])
        equations[name] = f"{1 / simulate(name, total).std():.3g} * ({total})"
        if name in REGIONS:
            equations[name] = f"baseline * (1 + {EFFECT} * clip({equations[name]}, -4, 4))"
        pilot[name] = simulate(name, equations[name])
    return {name: equations[name] for name in names}
