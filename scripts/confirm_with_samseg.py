"""Ask SAMSEG, which sees only the image, what two counterfactuals changed.

    python scripts/confirm_with_samseg.py OUT PATH/TO/run_samseg

Install `samseg` from PyPI in a virtual environment of its own. It takes about 7 minutes for each
of the three scans. Finished ones are kept in OUT.
"""

import subprocess
import sys
from pathlib import Path

import nibabel as nib
import pandas as pd

import scar_datasets as scar
from scar_datasets.anatomy.freesurfer import REGIONS
from scar_models.reports import as_markdown

SCANS = {
    "factual": {},
    "deep": {"left_hippocampus": 0.75, "right_putamen": 0.75, "right_lateral_ventricle": 2},
    "cortex": {"left_cerebral_cortex": 0.85, "right_thalamus": 0.8, "right_hippocampus": 0.75},
}


def segment(sample: dict, folder: Path, samseg: str) -> pd.Series:
    """SAMSEG's mm³ of each region."""
    stats, image = folder / "samseg.stats", folder.with_suffix(".nii.gz")
    if not stats.exists():
        folder.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(sample["image"][0], sample["affine"]), image)
        command = [samseg, "-i", image, "-o", folder, "--threads", "1"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    volumes = pd.read_csv(stats, header=None, index_col=0)[1]
    return volumes.rename(lambda row: REGIONS.find(row.removeprefix("# Measure ")) or row)


def main(output: Path, samseg: str) -> None:
    cohort, columns = scar.Cohort(scar.Recipe(variables={"A": 0}), size=1), {}
    for name, factors in SCANS.items():
        sample = cohort.counterfactual(0, {r: f"{f} * baseline" for r, f in factors.items()})
        columns[name, "true"] = pd.Series(sample["volumes"])
        columns[name, "read"] = segment(sample, output / name, samseg)
    table = pd.DataFrame(columns).loc[list(REGIONS)]
    changes = {
        f"{name}, {kind} %": 100 * (table[name, kind] / table["factual", kind] - 1)
        for name, kind in columns
        if name != "factual"
    }
    print(as_markdown(pd.DataFrame(changes).round(1).reset_index(names="region")))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
