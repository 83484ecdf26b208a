"""The true graph of a recipe, in networkx's node-link form."""

from collections.abc import Mapping
from typing import Any

from scar_datasets.simulate.recipe import Recipe

SPILLOVER_ML_PER_ML = 0.005
SPILLOVER_RELATIVE = 0.005
"""A neighbour is listed if it takes up 0.5% of a change, or moves by 0.1% for a change of 20%."""


def node_link(
    recipe: Recipe, spillover: Mapping[tuple[str, str], tuple[float, float]]
) -> dict[str, Any]:
    """The declared edges, and the two truths that the equations do not tell.

    `latent` and `spillover` stand beside `edges`, and again under `graph`, where networkx keeps
    them.
    """
    model = recipe.model
    natural = [r for r in model.regions if r not in model or model[r].uses_baseline]
    names = [*model, *(r for r in natural if r not in model and model.parents(r))]
    latent = {
        "anatomy": recipe.spread > 0,
        "tumor.position": model.has_mass and "tumor.x" not in model,
    }
    truths = {
        "latent": [{"id": cause, "children": natural} for cause, acts in latent.items() if acts],
        "spillover": [
            {"source": source, "target": target, "ml_per_ml": round(absolute, 4)}
            for (source, target), (absolute, relative) in spillover.items()
            if abs(absolute) > SPILLOVER_ML_PER_ML or abs(relative) > SPILLOVER_RELATIVE
        ],
    }
    return {
        "directed": True,
        "multigraph": False,
        "graph": {"name": recipe.name, "do": recipe.interventions, **truths},
        "nodes": [
            {
                "id": name,
                "kind": model[name].kind if name in model else "region",
                "equation": model[name].equation.text if name in model else "",
                "hidden": name in recipe.hidden,
            }
            for name in names
        ],
        "edges": [{"source": p, "target": name} for name in names for p in model.parents(name)],
        **truths,
    }
