"""Contrast ratios and shape figures of `scar/tumor`, beside those of a folder of BraTS cases."""

import sys

import numpy as np
import pandas as pd
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.sample import CONTRASTS
from scar_loaders.brats import BratsCases
from scar_models.reports import as_markdown


def sphericity(mask: np.ndarray) -> float:
    """A ball's surface over that of the lightly smoothed mask, at equal volume."""
    box = ndimage.find_objects(mask.view(np.uint8))[0]
    smooth = ndimage.gaussian_filter(np.pad(mask[box], 3).astype(np.float32), 0.7)
    area = np.linalg.norm(np.gradient(smooth), axis=0).sum()
    return (36 * np.pi * float(mask.sum()) ** 2) ** (1 / 3) / area


def describe(sample: dict) -> dict[str, float]:
    tumor = sample["tumor"][0]
    whole, core = tumor > 0, tumor % 2 == 1
    row = {
        "whole tumor, ml": whole.sum() / 1000,
        "core's share": core.sum() / whole.sum(),
        "sphericity of the whole": sphericity(whole),
        "sphericity of the core": sphericity(core),
        "parts above 0.5 ml": (np.bincount(ndimage.label(whole)[0].ravel())[1:] > 500).sum(),
    }
    for name, channel in zip(CONTRASTS, sample["image"], strict=True):
        healthy = np.median(channel[(channel > 0) & ~whole])
        for label, part in enumerate(("necrosis", "edema", "enhancing"), 1):
            row[f"{name.upper()}, {part}"] = (
                np.median(channel[tumor == label]) / healthy if (tumor == label).any() else np.nan
            )
    return row


def summary(cases) -> pd.Series:
    table = pd.DataFrame(describe(cases[n]) for n in range(len(cases)))
    return table.apply(
        lambda column: f"{column.median():.3g} ({column.min():.3g} to {column.max():.3g})"
    )


if __name__ == "__main__":
    sides = {
        "real": summary(BratsCases(sys.argv[1], labelled=True)),
        "simulated": summary(scar.Cohort("tumor", size=40)),
    }
    print(as_markdown(pd.DataFrame(sides).reset_index(names="median (range)")))
