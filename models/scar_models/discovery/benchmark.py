"""Run methods on a dataset, and score them against its true graph."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from scar_datasets.cohort import Cohort
from scar_datasets.errors import ScarError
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
from scar_models.discovery.truth import Edge, Truth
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

    def write(self, folder: Path, cohort: Cohort) -> str:
        """Write the tables, the matrices and the figures, and return the scores as Markdown."""
        from scar_models.discovery.figures import draw_brains, draw_matrices

        for number, ((method, scale), weights) in enumerate(self.weights.items()):
            name = method if method in METHODS else f"own{number}"
            write_csv(
                weights.rename_axis("cause").reset_index(),
                folder / "weights" / f"{name}-{scale}.csv",
            )
        first = {
            method: w for (method, _), w in reversed(self.weights.items()) if method != "empty"
        }
        graphs = {
            method: first[method].abs().to_numpy() > self.about["threshold"]
            for method in reversed(first)
        }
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
) -> Result:
    """Run the paper's protocol, or a variation of it.

    Args:
        methods: Names, or a mapping from your own labels to names, functions or finished graphs.
        table: Variables and volumes, in place of `cohort.table()`.
        prior: `auto`, `paper`, `no-region-edges`, `none`, or the forbidden `(cause, effect)` pairs.
        columns: `all`, or only the `declared` variables. `auto` is `all` under the paper's prior,
            since PC and GES take hours on 32 correlated volumes without it.
    """
    if not isinstance(methods, Mapping):
        methods = {
            getattr(method, "__name__", method): method
            for method in ([methods] if isinstance(methods, str) else methods)
        }
    if columns not in ("auto", "all", "declared") or not set(scales) <= set(SCALES):
        raise ScarError(
            f"columns is auto, all or declared, and scales are among {', '.join(SCALES)}."
        )
    table = (cohort.table(workers=workers, progress=progress) if table is None else table).drop(
        columns="id", errors="ignore"
    )
    truth = Truth(cohort.dag, list(table.columns), cohort.schema.regions)
    given = all(not isinstance(m, str) and not callable(m) for m in methods.values())
    if columns == "declared" or (
        columns == "auto" and not given and isinstance(prior, str) and not truth.prior(prior)
    ):
        table = table[[name for name in table if name in cohort.schema.variables]]
        truth = Truth(cohort.dag, list(table.columns), cohort.schema.regions)
    forbidden = truth.prior(prior) if isinstance(prior, str) else list(prior)
    allowed, true = allowed_edges(truth.columns, forbidden), truth.mask(truth.edges)
    excused = truth.mask(truth.excused(forbidden))

    rows, weights = [], {}
    for label, method in tqdm(methods.items(), "Discovering", unit="method", disable=not progress):
        finished = not isinstance(method, str) and not callable(method)
        for scale in ["given"] if finished else scales:
            began = time.perf_counter()
            if finished:
                estimate = as_matrix(method, truth.columns)
            elif scale == scales[0] or not (method in METHODS and METHODS[method].bootstrapped):
                options: dict[str, Any] = {
                    "bootstraps": bootstraps,
                    "seed": cohort.seed,
                    "workers": workers,
                }
                estimate = discover(
                    table,
                    method,
                    forbidden=forbidden,
                    standardise=scale == "standardised",
                    **options,
                )
            weights[label, scale] = estimate
            found = (estimate.abs().to_numpy() > threshold) & ~np.eye(len(true), dtype=bool)
            lenient = score_graph(true, found & ~excused, (allowed | found) & ~excused)
            rows.append(
                {"method": label, "data": scale, **score_graph(true, found, allowed | found)}
                | {"sid": structural_intervention_distance(true, found)}
                | {f"{name}_lenient": lenient[name] for name in ("shd", "fpr", "fdr")}
                | {"seconds": time.perf_counter() - began}
            )
    sortability = variance_sortability(table.to_numpy(float), true)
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
