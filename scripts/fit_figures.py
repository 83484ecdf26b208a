"""Fit a recipe to the IXI scans, and compare its cohort with them and with unseen ones.

    python scripts/fit_figures.py IXI_FOLDER OUTPUT_FOLDER [--graph deep|cortex] [--size N]

The folder has `subjects.csv` (id, set, age, sex) and `SET/ID_aseg.nii.gz`, for the sets `fit` and
`check`. The recipe is fitted on `fit` alone.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

import scar_datasets as scar
from scar_datasets.anatomy import REGIONS
from scar_models.reports import as_markdown

DEEP = ["lateral_ventricle", "thalamus", "caudate", "putamen", "hippocampus", "amygdala"]
SIDED = [f"{side}_{name}" for name in DEEP for side in ("left", "right")]
GRAPHS = {
    "deep": [(cause, region) for cause in ("age", "sex") for region in SIDED],
    "cortex": [
        *((cause, "anatomy.size") for cause in ("age", "sex")),
        *(("age", name) for name in ("cerebral_cortex", "lateral_ventricle", "hippocampus")),
    ],
}


def read_people(folder: Path) -> pd.DataFrame:
    people, rows = pd.read_csv(folder / "subjects.csv"), []
    for person in people.itertuples():
        labels = nib.load(folder / person.set / f"{person.id}_aseg.nii.gz")
        counts = np.bincount(np.asarray(labels.dataobj, int).ravel(), minlength=256)
        ml = counts * np.prod(labels.header.get_zooms()) / 1000
        rows.append({name: ml[id_] for name, id_ in REGIONS.ids.items()})
    return people.join(pd.DataFrame(rows))


def errors(ours: pd.DataFrame, real: pd.DataFrame, regions: list[str]) -> pd.DataFrame:
    def with_age(table: pd.DataFrame) -> pd.Series:
        return table[regions].corrwith(table["age"])

    return pd.DataFrame(
        {
            "mean, %": 100 * (ours[regions].mean() / real[regions].mean() - 1),
            "SD, %": 100 * (ours[regions].std() / real[regions].std() - 1),
            "r with age": with_age(ours) - with_age(real),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ixi", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--graph", choices=GRAPHS, default="deep")
    parser.add_argument("--size", type=int, default=2000, help="Subjects whose volumes are read.")
    parser.add_argument("--made", type=int, default=50, help="Subjects that are deformed in full.")
    given = parser.parse_args()

    people = read_people(given.ixi)
    recipe = scar.fit(people[people["set"] == "fit"], GRAPHS[given.graph], name="ixi")
    given.output.mkdir(parents=True, exist_ok=True)
    (given.output / f"{given.graph}.yaml").write_text(recipe.to_yaml())
    print(recipe.to_yaml())

    regions = recipe.controlled
    for name in set(regions) - set(people):
        people[name] = people[f"left_{name}"] + people[f"right_{name}"]
    real = {name: people[people["set"] == name] for name in ("fit", "check")}
    ours = scar.Cohort(recipe, size=given.size).table(columns=["age", *regions])
    for title, first, second in (
        ("Simulated against fit", ours, real["fit"]),
        ("Simulated against check", ours, real["check"]),
        ("Fit against check", real["fit"], real["check"]),
    ):
        table = errors(first, second, regions)
        table.loc["mean size"], table.loc["largest"] = table.abs().mean(), table.abs().max()
        print(f"{title}\n\n{as_markdown(table.rename_axis('region').reset_index())}\n")

    failed, cohort = 0, scar.Cohort(recipe, "test", size=max(given.made, 1))
    for subject in range(given.made):
        try:
            cohort.lazy(subject)["volumes"]
        except scar.UnreachableError as error:
            failed += 1
            print(error)
    print(f"{failed} of {given.made} subjects of another split were out of reach.")


if __name__ == "__main__":
    main()
