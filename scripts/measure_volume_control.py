"""The figures of volume control, for held and for free neighbours. Name the parts to run."""

import os
import subprocess
import sys
import tempfile
import time
from itertools import product

import click
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from yardstick import Table

import scar_datasets as scar
from scar_datasets.anatomy.freesurfer import REGIONS
from scar_datasets.anatomy.parcels import PARCEL_IDS
from scar_datasets.simulate.accuracy import counted_volumes
from scar_models.reports import as_markdown

MODES = ("held", "free")
TISSUE = [name for name, row in REGIONS.table.items() if row.tissue not in ("ventricle", "csf")]
TABLE_ONE = (
    "left_lateral_ventricle",
    "left_hippocampus",
    "right_amygdala",
    "right_putamen",
    "left_cerebral_cortex",
)
TEN = ("lateral_ventricle", "hippocampus", "amygdala", "putamen", "thalamus")
DEEP = ("hippocampus", "amygdala", "thalamus", "caudate", "putamen", "pallidum", "accumbens_area")
FIRST_SAMPLE = """
import sys, time, scar_datasets as scar
variables = dict.fromkeys(sys.argv[1:], "baseline * uniform(0.85, 1)")
scar.Cohort(scar.Recipe(variables=variables))[0]
print(f"{time.process_time():.1f}")
"""


def cohort(variables: dict, size: int, **anatomy: object) -> scar.Cohort:
    return scar.Cohort(scar.Recipe(variables=variables, anatomy=anatomy), size=size, seed=14)


def accuracy(size: int) -> None:
    """Table I: `chain`'s equation on each region, counted from the delivered labels."""
    cause, effect = (v.equation.text for v in scar.Recipe.load("chain").model.values())
    rows = []
    for region, mode in product(TABLE_ONE, MODES):
        subjects = cohort({"A": cause, region: effect}, size, spread=0.3, neighbours=mode)
        samples = map(subjects.lazy, range(size))
        triples = [(counted_volumes(s), s["volumes"], s["baseline"]) for s in samples]
        found, wanted, baseline = (pd.DataFrame(part) for part in zip(*triples, strict=True))
        moved = (found - baseline).drop(columns=region).abs()
        rows.append(
            {
                "target": region,
                "neighbours": mode,
                "error %": 100 * (found / wanted - 1)[region].abs().mean(),
                "others, mean ml": moved.mean(axis=None),
                "other tissue, mean ml": moved.filter(TISSUE).mean(axis=None),
                "other tissue, sum ml": moved.filter(TISSUE).sum(axis=1).mean(),
            }
        )
    print(as_markdown(pd.DataFrame(rows), 4))


def shortcut(size: int) -> None:
    """How well the other tissue volumes tell a disease that takes 25% of one hippocampus."""
    variables = {"D": "bernoulli(0.5)", "left_hippocampus": "baseline * (1 - 0.25 * D)"}
    model = make_pipeline(StandardScaler(), LogisticRegression(C=1000, max_iter=5000))
    for spread, mode in product((0.3, 1), MODES):
        table = cohort(variables, 5 * size, spread=spread, neighbours=mode).table()
        others = np.log(table[TISSUE].drop(columns="left_hippocampus"))
        auc = cross_val_score(model, others, table["D"], scoring="roc_auc").mean()
        print(f"Spread {spread}, {mode}: AUC {auc:.2f}", flush=True)


def ranges(size: int) -> None:
    """The worst counted errors at the corners of the stated ranges, all at once, at spread 1."""
    plain, errors, refused = cohort({"A": 0}, size), [], 0
    corners = list(product((0.6, 1.3), (0.75, 1.05), (0.6, 4)))
    for subject in range(size):
        deep, cortex, ventricle = corners[subject % len(corners)]
        factors = dict.fromkeys(DEEP, deep)
        factors |= {"cerebral_cortex": cortex, "lateral_ventricle": ventricle}
        sample = plain.lazy(subject, {name: f"{f} * baseline" for name, f in factors.items()})
        try:
            found, baseline = counted_volumes(sample), sample["baseline"]
        except scar.UnreachableError as error:
            print(error)
            refused += 1
            continue
        for name in [*TISSUE, "left_lateral_ventricle", "right_lateral_ventricle"]:
            side, _, both = name.partition("_")
            wanted = baseline[name] * factors.get(both, 1)
            if both == "cerebral_white_matter":
                wanted -= (ventricle - 1) * baseline[f"{side}_lateral_ventricle"]
            errors.append((both in factors, wanted > 1, 100 * abs(found[name] / wanted - 1)))
    table = pd.DataFrame(errors, columns=["target", "above 1 ml", "error %"])
    print(table.groupby(["target", "above 1 ml"]).agg(["mean", "max"]), f"\nRefused: {refused}")


def parcels(size: int) -> None:
    """Each left parcel at 0.75, in one subject each: its error, its borders, and the others."""
    plain, rows = cohort({"A": 0}, size, parcels=True), []
    for subject, name in enumerate([n for n in PARCEL_IDS if n.startswith("left")][:size]):
        before = plain.lazy(subject)["parcels"]
        after = plain.lazy(subject, {name: "0.75 * baseline"})["parcels"]
        old, new = (np.bincount(map_[map_ > 0], minlength=256) for map_ in (before, after))
        own = PARCEL_IDS[name]
        given = np.sum((before == own) & (after != own) & (after > 0))
        taken = np.sum((after == own) & (before != own) & (before > 0))
        others = [id_ for id_ in PARCEL_IDS.values() if id_ != own and old[id_] > 2000]
        rows.append(
            {
                "error %": 100 * abs(new[own] / (0.75 * old[own]) - 1),
                "% of the loss across borders": 100 * (given - taken) / (old[own] - new[own]),
                "worst other parcel %": 100 * np.abs(new[others] / old[others] - 1).max(),
            }
        )
    print(pd.DataFrame(rows).agg(["median", "max"]).round(2).to_string())


def speed(_size: int) -> None:
    """CPU time at 1 mm and spread 1; then that of a new process up to its first sample."""
    deep, table = "baseline * uniform(0.8, 1.2)", Table()
    cortex = {"cerebral_cortex": "baseline * uniform(0.8, 1.05)"}
    for name, source, budget in [
        ("No target", {"A": 0}, None),
        ("One hippocampus", {"left_hippocampus": deep}, 0.4),
        ("One putamen", {"right_putamen": deep}, 0.4),
        ("One lateral ventricle", {"left_lateral_ventricle": deep}, 0.4),
        ("Both cortices", cortex, 2),
        ("Ten deep targets and both cortices", dict.fromkeys(TEN, deep) | cortex, 3),
    ]:
        table.stream(name, iter(cohort(source, 100)), 12, budget)
    table.stream("`dementia`", iter(scar.Cohort("dementia")), 12)
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            began = time.perf_counter()
            seconds = subprocess.check_output(
                [sys.executable, "-c", FIRST_SAMPLE, *TEN, *cortex],
                env=os.environ | {"SCAR_CACHE": cache},
                text=True,
            )
            wall = time.perf_counter() - began
            print(f"First sample, {state} cache: {seconds.strip()} s of CPU, {wall:.1f} s in all")


PARTS = {part.__name__: part for part in (accuracy, shortcut, ranges, parcels, speed)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--size", default=100, show_default=True, help="Subjects; the AUC takes five times.")
def main(parts: tuple[str, ...], size: int) -> None:
    for part in parts or PARTS:
        print(f"\n{PARTS[part].__doc__}\n", flush=True)
        PARTS[part](size)


if __name__ == "__main__":
    main()
