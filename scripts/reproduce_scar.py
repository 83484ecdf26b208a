"""The SCAR paper's Tables I to III on our data, and how the scores move with spread and size.

Results are kept in the output folder, so the script resumes.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import click
import pandas as pd

import scar_datasets as scar
from scar_models.discovery import benchmark
from scar_models.reports import as_markdown, write_csv
from scar_models.scoring.audit import Audit

PAPER, RANDOM = ("chain", "fork", "collider"), ("linear", "nonlinear")
REGIONS = (
    "left_lateral_ventricle",
    "left_hippocampus",
    "right_amygdala",
    "right_putamen",
    "left_cerebral_cortex",
)


def kept(path: Path, make: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if not path.exists():
        write_csv(make(), path)
    return pd.read_csv(path)


def table_one(folder: Path, workers: int, region: str) -> pd.DataFrame:
    cause, effect = (
        variable.equation.text for variable in scar.Recipe.load("chain").model.values()
    )
    recipe = scar.Recipe(
        variables={"A": cause, region: effect}, anatomy={"spread": 0.3, "neighbours": "free"}
    )
    audit = Audit.measure(scar.Cohort(recipe), workers=workers)
    if region == REGIONS[0]:
        audit.write(folder / "audit")
    return audit.volume_errors()


def scores(
    folder: Path, workers: int, name: str, seed: int, spread: float, size: int
) -> pd.DataFrame:
    recipe = scar.Recipe.random(5, 3, mechanism=name, seed=seed) if name in RANDOM else name
    cohort = scar.Cohort(recipe, seed=seed, spread=spread, size=max(size, 1000))

    def run() -> pd.DataFrame:
        table = kept(folder / "tables" / f"{name}-{seed}-{spread}-{len(cohort)}.csv", cohort.table)
        result = benchmark(cohort, table=table.head(size), workers=workers)
        return result.scores.assign(
            sortability=result.about["variance_sortability"], edges=len(result.truth.edges)
        )

    found = kept(folder / "scores" / f"{name}-{seed}-{spread}-{size}.csv", run)
    return found.assign(recipe=name, seed=seed, spread=spread, size=size)


def show(title: str, runs: list[pd.DataFrame], by: list[str], measures: list[str]) -> None:
    """One row for each method and scale; a cell has the means of `measures`."""
    means = pd.concat(runs).groupby(["method", "data", *by], sort=False)[measures].mean()
    cells = means.apply(
        lambda row: " / ".join("-" if pd.isna(v) else f"{round(v, 2):g}" for v in row), axis=1
    )
    table = cells.unstack(by, sort=False).reset_index()
    table = table[(table["data"] == "standardised") | ~table["method"].isin(["pc", "ges", "empty"])]
    print(f"\n{title}: {' / '.join(measures)}\n\n{as_markdown(table)}", flush=True)


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@click.option("--workers", default=2, show_default=True)
def main(folder: Path, workers: int) -> None:
    run = partial(scores, folder, workers)
    runs = [run(name, seed, 0.3, 1000) for seed, name in product(range(5), PAPER)]
    show("Table III", runs, ["recipe"], ["shd", "tpr", "fpr", "fdr"])
    show("Table III, real effects excused", runs, ["recipe"], ["shd_lenient", "fdr_lenient"])
    print("Seconds of discovery for one seed:", round(pd.concat(runs)["seconds"].sum() / 5))

    rows = [
        kept(folder / f"table1-{region}.csv", partial(table_one, folder, workers, region))
        for region in REGIONS
    ]
    print(f"\nTable I\n\n{as_markdown(pd.concat(rows), 4)}")
    print(f"\nTable II\n\n{as_markdown(pd.read_csv(folder / 'audit' / 'slopes.csv'))}")

    def three_seeds(names, spreads=(0.3,), sizes=(1000,)) -> list[pd.DataFrame]:
        return [run(n, seed, *rest) for n, *rest, seed in product(names, spreads, sizes, range(3))]

    measures = ["shd", "shd_lenient", "tpr"]
    show("chain by spread", three_seeds(["chain"], (0.0, 0.2, 0.3, 1.0)), ["spread"], measures)
    show("chain by size", three_seeds(["chain"], sizes=(100, 300, 1000, 3000)), ["size"], measures)
    others = three_seeds(("mediator", "confounded", *RANDOM))
    show("Other graphs", others, ["recipe"], ["shd", "tpr", "sid"])
    by_recipe = pd.concat(runs + others).groupby("recipe", sort=False)
    print(by_recipe[["sortability", "edges"]].mean().round(2))


if __name__ == "__main__":
    main()
