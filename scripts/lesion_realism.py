"""Simulated white-matter lesions beside those of people with MS, at the same loads.

MASKS holds `patientNN_lesions.nii.gz`, and for some people `_T1` and `_FLAIR`, in MNI space.
LABELS is a map of FreeSurfer ids in that space, whose lateral ventricles stand in for theirs.
"""

from pathlib import Path

import click
import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.processing import resample_from_to
from scipy import ndimage

import scar_datasets as scar
from scar_models.reports import as_markdown

VENTRICLES = (4, 5, 43, 44)
SMALLEST = 5
"""Specks of fewer voxels are not counted as lesions."""


def distances_to(labels: np.ndarray) -> np.ndarray:
    """The mm to the lateral ventricles, for every second voxel along each axis."""
    return ndimage.distance_transform_edt(~np.isin(labels[::2, ::2, ::2], VENTRICLES), 2)


def describe(mask: np.ndarray, distances: np.ndarray, images: dict) -> dict[str, float]:
    sizes = np.bincount(ndimage.label(mask, np.ones((3, 3, 3)))[0][mask])
    sizes = sizes[sizes >= SMALLEST]
    away = ndimage.map_coordinates(distances, np.divide(np.nonzero(mask), 2), order=1)
    row = {
        "Load, ml": mask.sum() / 1000,
        "Lesions": len(sizes),
        "Median lesion, mm³": np.median(sizes),
        "90th percentile, mm³": np.percentile(sizes, 90),
        "The largest one's share": sizes.max() / mask.sum(),
        "Median mm from the ventricles": np.median(away),
        "Share within 10 mm of them": np.mean(away <= 10),
    }
    if images:
        ring = ndimage.maximum_filter(mask, 7) & ~ndimage.maximum_filter(mask, 3)
        for name, image in images.items():
            row[f"{name}, over the surroundings"] = np.median(image[mask]) / np.median(image[ring])
    return row


def summary(rows: list[dict]) -> pd.Series:
    table = pd.DataFrame(rows)
    return table.apply(lambda c: f"{c.median():.3g} ({c.min():.3g} to {c.max():.3g})")


@click.command(help=__doc__)
@click.argument("masks", type=click.Path(exists=True, path_type=Path))
@click.argument("labels", type=click.Path(exists=True, path_type=Path))
@click.option("--odd", is_flag=True, help="The people on whom the model was tuned, not the rest.")
def main(masks: Path, labels: Path, odd: bool) -> None:
    paths = sorted(masks.glob("patient*_lesions.nii.gz"))[not odd :: 2]
    template = resample_from_to(nib.load(labels), nib.load(paths[0]), order=0)
    distances = distances_to(np.asarray(template.dataobj))
    variables = {"lesions.volume": 0}
    own = scar.Cohort(scar.Recipe(variables=variables), seed=int(odd))
    both = scar.Cohort(scar.Recipe(variables=variables, contrasts=["t1", "flair"]), seed=int(odd))
    real, simulated = [], []
    for n, path in enumerate(paths):
        files = {c: path.with_name(path.name.replace("lesions", c)) for c in ("T1", "FLAIR")}
        images = {c: np.asarray(nib.load(f).dataobj) for c, f in files.items() if f.exists()}
        real.append(describe(np.asarray(nib.load(path).dataobj) > 0, distances, images))
        do = {"lesions.volume": real[-1]["Load, ml"]}
        sample = both.counterfactual(n, do)
        images = dict(zip(files, sample["image"], strict=True))
        images["The brain's own T1"] = own.counterfactual(n, do)["image"][0]
        mask = sample["lesions"][0] > 0
        simulated.append(describe(mask, distances_to(sample["labels"][0]), images))
    sides = {"Real": summary(real), "Simulated": summary(simulated)}
    print(as_markdown(pd.concat(sides, axis=1).reset_index(names="Median (range)")))


if __name__ == "__main__":
    main()
