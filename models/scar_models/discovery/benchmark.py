"""Run methods on a dataset, and score them against its true graph."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from scar_datasets import Cohort
from scar_datasets.inputs import one_of
from scar_models.discovery.fit import (
    BOOTSTRAPS,
    METHODS,
    THRESHOLD,
    allowed_edges,
    as_matrix,
    discover,
)
from scar_models.discovery.metrics import (
    score_graph,
    structural_intervention_distance,
    variance_sortability,
)
from scar_models.discovery.truth import Edge, Truth, declared_in, rows_for_discovery
from scar_models.memory import NO_MEMORY, Memory
from scar_models.outputs import DISCOVERY
from scar_models.reports import write_csv, write_report

SCALES = ("standardised", "raw")


@dataclass(frozen=True)
class Result:
    scores: pd.DataFrame
    """One row for each method and scale. Columns that end in `_lenient` excuse real effects."""
    weights: dict[tuple[str, str], pd.DataFrame]
    """For each method and scale, `[cause, effect]`."""
    truth: Truth
    about: dict[str, Any]

    def write(self, folder: Path, cohort: Cohort, *, force: bool = False) -> str:
        """Write the tables, the matrices and the figures, and return the scores as Markdown."""
        with DISCOVERY.claim(folder, force=force):
            return self._write(folder, cohort)

    def _write(self, folder: Path, cohort: Cohort) -> str:
        from scar_models.discovery.figures import draw_brains, draw_matrices

        graphs: dict[str, np.ndarray] = {}
        for number, ((method, scale), weights) in enumerate(self.weights.items()):
            name = f"{method if method in METHODS else f'own{number}'}-{scale}.csv"
            write_csv(weights.rename_axis("cause").reset_index(), folder / "weights" / name)
            if method != "empty":
                graphs.setdefault(method, _edges(weights, self.about["threshold"]))
        draw_matrices(self.truth, graphs, folder / "matrices.png")
        draw_brains(self.truth, graphs, cohort, folder / "regions.png")
        return write_report(folder, {"scores": self.scores}, self.about)


def benchmark(
    cohort: Cohort,
    methods: Iterable[str] | Mapping[str, Any] = tuple(METHODS),
    *,
    table: pd.DataFrame | None = None,
    prior: str | Iterable[Edge] = "auto",
    columns: str = "auto",
    scales: Sequence[str] = SCALES,
    threshold: float = THRESHOLD,
    bootstraps: int = BOOTSTRAPS,
    workers: int | None = 1,
    progress: bool = False,
    memory: Memory = NO_MEMORY,
) -> Result:
    """Run the paper's protocol, or a variation of it.

    Args:
        methods: Names, or a mapping from your own labels to names, functions or finished graphs.
        table: Variables and volumes, in place of `cohort.table()`.
        prior: `auto`, `paper`, `no-region-edges`, `none`, or the forbidden `(cause, effect)` pairs.
        columns: `all`, or only the `declared` variables. `auto` is `all` under the paper's prior,
            since PC and GES are slow on 32 correlated volumes without it.
        memory: Where the built-in methods' fits are kept, so that an interrupted run resumes.
    """
    methods, scales = _labelled(methods), [one_of("scale", scale, SCALES) for scale in scales]
    columns = one_of("choice of columns", columns, ("auto", "all", "declared"))
    if table is None:
        table = cohort.table(workers=workers, progress=progress)
    table = rows_for_discovery(table, cohort.schema)
    truth = Truth(cohort.dag, list(table.columns), cohort.schema.volumes)
    unguided = isinstance(prior, str) and not truth.prior(prior)
    searches = not all(map(_is_graph, methods.values()))
    if columns == "declared" or (columns == "auto" and searches and unguided):
        named = declared_in(cohort.schema)
        declared = [name for name in truth.columns if name in named]
        truth = Truth(cohort.dag, declared, cohort.schema.volumes)
    table = table[truth.columns]
    forbidden = truth.prior(prior) if isinstance(prior, str) else list(prior)
    protocol: dict[str, Any] = {
        "forbidden": forbidden,
        "bootstraps": bootstraps,
        "seed": cohort.seed,
    }

    def fit(method: Any, scale: str) -> tuple[list[list[float]], float]:
        began, options = time.perf_counter(), {"standardise": scale == "standardised", **protocol}
        found = discover(table, method, workers=workers, **options)
        return found.to_numpy().tolist(), time.perf_counter() - began

    def fits(method: Any) -> dict[str, tuple[Any, float]]:
        """The weights and the seconds that it took, by scale."""
        if _is_graph(method):
            return {"given": (as_matrix(method, truth.columns).to_numpy(), 0)}
        if callable(method):
            return {scale: fit(method, scale) for scale in scales}
        fitted = scales[:1] if METHODS[method].bootstrapped else scales
        inputs = table.to_numpy(float), truth.columns, protocol, method
        found = {s: memory.recall((inputs, s), partial(fit, method, s)) for s in fitted}
        return {scale: found.get(scale, (found[scales[0]][0], 0)) for scale in scales}

    rows, weights = [], {}
    for label, method in tqdm(methods.items(), "Discovering", unit="method", disable=not progress):
        for scale, (graph, seconds) in fits(method).items():
            weights[label, scale] = pd.DataFrame(graph, truth.columns, truth.columns)
            scores = _scores(truth, forbidden, _edges(weights[label, scale], threshold))
            rows.append({"method": label, "data": scale, **scores, "seconds": seconds})
    sortability = variance_sortability(table.to_numpy(float), truth.mask(truth.edges))
    about = {
        "dataset": cohort.schema.name,
        "subjects": len(table),
        "columns": truth.columns,
        "true_edges": truth.edges,
        "forbidden_edges": len(forbidden),
        "threshold": threshold,
        "bootstraps": bootstraps,
        "variance_sortability": None if np.isnan(sortability) else sortability,
    }
    return Result(pd.DataFrame(rows), weights, truth, about)


def _labelled(methods: Iterable[Any] | Mapping[str, Any]) -> dict[str, Any]:
    """Each method by its label, with the names checked."""
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) else methods
        methods = {getattr(method, "__name__", method): method for method in listed}
    return {
        label: one_of("method", method, METHODS) if isinstance(method, str) else method
        for label, method in methods.items()
    }


def _is_graph(method: Any) -> bool:
    """networkx's views of edges are callable, but can be iterated too."""
    return not isinstance(method, str) and (isinstance(method, Iterable) or not callable(method))


def _edges(weights: pd.DataFrame, threshold: float) -> np.ndarray:
    return (weights.abs().to_numpy() > threshold) & ~np.eye(len(weights), dtype=bool)


def _scores(truth: Truth, forbidden: list[Edge], found: np.ndarray) -> dict[str, float]:
    true, excused = truth.mask(truth.edges), truth.mask(truth.excused(forbidden))
    candidates = allowed_edges(truth.columns, forbidden) | found
    lenient = score_graph(true, found & ~excused, candidates & ~excused)
    return {
        **score_graph(true, found, candidates),
        "sid": structural_intervention_distance(true, found),
        **{f"{name}_lenient": lenient[name] for name in ("shd", "fpr", "fdr")},
    }
