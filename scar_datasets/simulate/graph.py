"""The true graph of a recipe, in networkx's node-link form. It follows from its effects."""

from collections.abc import Iterable, Mapping
from typing import Any

from scar_datasets.simulate.covariates import KIND, PERSON
from scar_datasets.simulate.recipe import Recipe

IMAGE = "image"


def node_link(recipe: Recipe) -> dict[str, Any]:
    """The declared edges, and the two truths that the equations do not tell.

    `latent` and `spillover` stand beside `edges`, and again under `graph`, where networkx keeps
    them.
    """
    model, (brain, variation) = recipe.model, recipe.typical_brain
    declared = recipe.declared
    volumes = dict.fromkeys([*brain.regions, *recipe.structures])
    natural = [r for r in volumes if r not in model or model[r].uses_baseline]
    parents = {name: model.parents(name) for name in declared}
    for region in natural:
        if region not in declared and (model.baseline_causes or region in model):
            parents[region] = model.baseline_causes
    latent = ["anatomy"] * (recipe.spread > 0)
    latent += [cause for effect in recipe.effects for cause in effect.latent_causes()]
    is_one_of_many = bool(recipe.bank and len(recipe.bank.scans) > 1)
    spillover = recipe.volume.spillover(brain, variation, is_one_of_many) if recipe.volume else {}
    truths = {
        "latent": [{"id": cause, "children": natural} for cause in latent]
        + _person_as_a_cause(recipe, natural),
        "spillover": [
            {"source": source, "target": target, "ml_per_ml": round(gain, 4) + 0.0}
            for (source, target), gain in spillover.items()
        ],
    }
    dag = {
        "directed": True,
        "multigraph": False,
        "graph": {"name": recipe.name, "do": recipe.interventions, **truths},
        "nodes": [
            {
                "id": name,
                "kind": model[name].kind if name in declared else "region",
                "equation": model[name].equation.text if name in declared else "",
                "hidden": name in recipe.hidden,
            }
            | ({"intervenable": False} if name in recipe.covariates else {})
            for name in parents
        ],
        "edges": [{"source": p, "target": name} for name in parents for p in parents[name]],
        **truths,
    }
    return dag | {"full_graph": full_node_link(dag, brain.regions)}


def full_node_link(dag: Mapping[str, Any], regions: Iterable[str]) -> dict[str, Any]:
    """Every real dependence as an edge, each with its `kind`.

    The nodes are the variables, all regions, the latent causes, and `image`.
    """
    nodes = {node["id"]: node for node in dag["nodes"]}
    added = dict.fromkeys(regions, "region") | {cause["id"]: "latent" for cause in dag["latent"]}
    for name, kind in added.items():
        nodes.setdefault(
            name, {"id": name, "kind": kind, "equation": "", "hidden": kind == "latent"}
        )
    visible = [name for name, node in nodes.items() if node["kind"] not in ("variable", KIND)]
    image = IMAGE if IMAGE not in nodes else f"{IMAGE}.voxels"  # A variable may have the name.
    nodes[image] = {"id": image, "kind": "image", "equation": "", "hidden": False}
    edges = [
        *(edge | {"kind": "declared"} for edge in dag["edges"]),
        *(edge | {"kind": "spillover"} for edge in dag["spillover"]),
        *(
            {"source": cause["id"], "target": child, "kind": "latent"}
            for cause in dag["latent"]
            for child in cause["children"]
        ),
        *({"source": name, "target": image, "kind": "image"} for name in visible),
    ]
    form = {"directed": True, "multigraph": False, "graph": {"name": dag["graph"]["name"]}}
    return form | {"nodes": list(nodes.values()), "edges": edges}


def _person_as_a_cause(recipe: Recipe, natural: list[str]) -> list[dict[str, Any]]:
    """Whose brain it is decides the baselines and the table's columns, and so confounds them."""
    if not recipe.bank or len(recipe.bank.scans) == 1:
        return []
    return [{"id": PERSON, "children": [*recipe.covariates, *natural]}]
