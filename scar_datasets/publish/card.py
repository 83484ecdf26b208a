"""The dataset card: a stored dataset's README, which also gives stock `datasets` its configs."""

import json
import re
from bisect import bisect
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import DatasetCard, DatasetCardData

from scar_datasets.anatomy.regions import snake_case
from scar_datasets.cohort import Cohort
from scar_datasets.outputs import markdown
from scar_datasets.outputs.files import write
from scar_datasets.plots.preview import draw_preview
from scar_datasets.simulate.accuracy import counted_volumes
from scar_datasets.simulate.recipe import Recipe
from scar_datasets.store.manifest import CARD, DEFAULT_FORMATS, FOLDERS, Manifest, parse_formats

TEMPLATE = Path(__file__).with_name("card.md.jinja")
PREVIEW, NOTICE = "preview.png", "NOTICE.txt"
MEASURED_SUBJECTS = 8
_SIZES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M")
_SIZE_LIMITS = [10**power for power in range(3, 8)]


def write_card(folder: Path, manifest: Manifest, cohort: Cohort) -> list[Path]:
    """Write the card, its picture, and the atlas's credits."""
    credits = cohort.recipe.atlas.credits or "The atlas names no credits.\n"
    draw_preview(cohort, folder / PREVIEW)
    write(folder / CARD, render_card(manifest, cohort).encode())
    write(folder / NOTICE, credits.encode())
    return [folder / name for name in (CARD, PREVIEW, NOTICE)]


def card_of_recipe(source: str) -> str:
    """The card that a recipe gets with all its defaults, without generating it."""
    cohorts = [Cohort(source, split) for split in Recipe.load(source).splits]
    return render_card(Manifest.describing(cohorts, parse_formats(DEFAULT_FORMATS)), cohorts[0])


def render_card(manifest: Manifest, cohort: Cohort) -> str:
    schema, recipe = manifest.schema, cohort.recipe
    bundled = recipe.atlas_source == "default"
    data = DatasetCardData(
        license="cc-by-sa-3.0" if bundled else "other",
        pretty_name=f"SCAR {schema.name}",
        size_categories=[_SIZES[bisect(_SIZE_LIMITS, sum(manifest.splits.values()))]],
        task_categories=["image-segmentation"],
        tags=["causality", "counterfactuals", "medical", "mri", "synthetic"],
        **_configs(manifest),
    )
    dag = json.loads(schema.dag)
    parents: dict[str, list[str]] = {}
    for edge in dag["edges"]:
        parents.setdefault(edge["target"], []).append(edge["source"])
    spillover: dict[str, list[str]] = {}
    for edge in dag["spillover"]:
        spillover.setdefault(edge["source"], []).append(edge["target"])
    equations = (
        f"{name}: {variable.equation.text}"
        + ("  # hidden" if name in recipe.hidden else "")
        + ("  # set by do()" if name in manifest.do else "")
        for name, variable in recipe.model.items()
    )
    shaping = (p for name, found in parents.items() if name not in recipe.model for p in found)
    card = DatasetCard.from_template(
        data,
        str(TEMPLATE),
        title=markdown.text(schema.name),
        summary=markdown.text(schema.description),
        folder=re.sub(r"[^a-z0-9_]", "", snake_case(schema.name)) or "dataset",
        split=next(iter(manifest.splits)),
        manifest=manifest,
        schema=schema,
        bundled=bundled,
        equations=markdown.block("\n".join(equations), "yaml"),
        parents={name: parents[name] for name in recipe.model if name in parents},
        shaping=list(dict.fromkeys(shaping)),
        spillover=spillover,
        latent=[cause["id"] for cause in dag["latent"]],
        accuracy=_accuracy(cohort),
        measured=min(len(cohort), MEASURED_SUBJECTS),
    )
    return f"{str(card).strip()}\n"


def card_for_hub(card: str, repo_id: str) -> str:
    """Point a card's snippets at its repository."""
    places = {"path": repo_id, "source": f"hf://datasets/{repo_id}"}
    line = re.compile(r'(?m)^(path|source) = "\./\w+".*$')
    return line.sub(lambda found: f"{found[1]} = {json.dumps(places[found[1]])}", card)


def card_for_subset(card: str, manifest: Manifest) -> str:
    """List only the splits and configs that a partial download has."""
    parsed = DatasetCard(card, ignore_metadata_errors=True)
    for key, value in _configs(manifest).items():
        parsed.data[key] = value
    return str(parsed)


def _configs(manifest: Manifest) -> dict[str, Any]:
    """The digest in each description keeps `datasets` from serving another folder's cached rows."""
    forms = {"default": "parquet", "tabular": "tabular"}
    forms = {name: form for name, form in forms.items() if form in manifest.formats}
    description = f"Content digest {manifest.digest or 'unknown until it is generated'}"
    default, configs, infos = next(iter(forms)), [], []
    for name, form in forms.items():
        files = [{"split": s, "path": f"{FOLDERS[form]}/{s}/*.parquet"} for s in manifest.splits]
        # `datasets` warns about a split without num_bytes, and takes 0 for unknown.
        sizes = [{"name": s, "num_examples": n, "num_bytes": 0} for s, n in manifest.splits.items()]
        configs.append({"config_name": name, "default": name == default, "data_files": files})
        infos.append({"config_name": name, "description": description, "splits": sizes})
    return {"configs": configs, "dataset_info": infos}


def _accuracy(cohort: Cohort) -> dict[str, float]:
    """The mean error, in percent, of each volume that has an equation, counted at 1 mm."""
    size = min(len(cohort), MEASURED_SUBJECTS)
    fine = Cohort(cohort.recipe, cohort.split, size=size, seed=cohort.seed)
    errors: dict[str, list[float]] = {}
    for sample in map(fine.lazy, range(len(fine))):
        for name, counted in counted_volumes(sample).items():
            if wanted := sample["variables"].get(name):
                errors.setdefault(name, []).append(100 * abs(counted / wanted - 1))
    return {name: float(np.mean(values)) for name, values in errors.items()}
