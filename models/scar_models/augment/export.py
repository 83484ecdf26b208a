"""Write synthetic images, their table, and a sheet to check them by."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from scar_datasets.outputs import atomic
from scar_datasets.plots import save, show, show_difference
from scar_loaders.image_table import ImageTable
from scar_models.outputs import SYNTHETIC_IMAGES
from scar_models.reports import write_csv

SHEET_COLUMNS = 6


def export(
    real: ImageTable, synthetic: ImageTable, target: str, folder: Path, *, force: bool = False
) -> None:
    """Write `real.csv`, `synthetic.csv` and `balanced.csv`, which can be trained on again.

    An image and its synthetic twin share a `person_id`, so that no split parts them. It is a new
    number, and not the patient's own id.
    """
    with SYNTHETIC_IMAGES.claim(folder, force=force):
        for kind in ("real", "synthetic", "balanced"):  # No old table may describe the new images.
            (folder / f"{kind}.csv").unlink(missing_ok=True)
        frames = {"real": _write_rows(real, folder / "real")}
        frames["synthetic"] = _write_rows(synthetic, folder / "synthetic")
        people = np.arange(len(real)) if real.people is None else pd.factorize(real.people)[0]
        for frame in frames.values():
            frame["person_id"] = people
        frames["balanced"] = pd.concat(frames.values())
        draw_sheet(real, synthetic, target, folder / "sheet.png")
        for kind, frame in frames.items():
            write_csv(frame, folder / f"{kind}.csv")


def draw_sheet(real: ImageTable, synthetic: ImageTable, target: str, path: Path) -> None:
    """Originals, synthetic images and their differences, with the channels side by side."""
    count, n = min(len(real), SHEET_COLUMNS), real.index(target)
    (old, before), (new, after) = real.batch(slice(count)), synthetic.batch(slice(count))
    if old.ndim == 5:
        old, new = old[..., old.shape[-1] * 11 // 20], new[..., new.shape[-1] * 11 // 20]
    old, new = old.flatten(1, 2), new.flatten(1, 2)
    figure = Figure((2 * count * max(old.shape[1] / old.shape[2], 0.8), 6.8), layout="constrained")
    for k, axes in enumerate(figure.subplots(3, count, squeeze=False).T):
        was, now = (real.columns[n].decode(float(values[k, n])) for values in (before, after))
        show(axes[0], old[k].numpy(), f"real, {target} = {was}")
        show(axes[1], new[k].numpy(), f"synthetic, {target} = {now}")
        show_difference(axes[2], (new - old)[k].numpy())
    save(figure, path)


def _write_rows(table: ImageTable, folder: Path) -> pd.DataFrame:
    """Write the images, and return their paths from the folder above, with their variables."""
    images = (image.numpy() for some, _ in table.chunks() for image in some)
    paths = (_write_image(image, folder / f"{n:06d}") for n, image in enumerate(images))
    frame = pd.DataFrame({"image": [f"{folder.name}/{path.name}" for path in paths]})
    for column, values in zip(table.columns, table.values.T, strict=True):
        frame[column.name] = [None if np.isnan(v) else column.decode(v) for v in values]
    return frame


def _write_image(image: np.ndarray, stem: Path) -> Path:
    """One 2D channel is a PNG, one 3D channel a NIfTI, and more channels are .npy."""
    path = stem.with_suffix(".npy" if len(image) > 1 else ".png" if image.ndim == 3 else ".nii.gz")
    with atomic(path) as scratch:
        if path.suffix == ".npy":
            np.save(scratch, image)
        elif path.suffix == ".png":
            Image.fromarray(np.rint(image[0].T[::-1].clip(0, 1) * 255).astype(np.uint8)).save(
                scratch
            )
        else:
            nib.save(nib.Nifti1Image(image[0], np.eye(4)), scratch)
    return path
