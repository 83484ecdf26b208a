"""A user's own data: a CSV of image paths and variables."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from tqdm import tqdm

from scar_datasets.atlas.images import read_volume
from scar_datasets.errors import ScarError, suggest
from scar_datasets.tables import Table, is_missing, read_table
from scar_loaders.image_table import Column, ImageTable, on_disk

MAX_WORDS = 50
_IMAGE = re.compile(r".*\.(png|jpe?g|nii|nii\.gz|npy)", re.IGNORECASE)
_SPLITS = {"train": (0, 0.7), "validation": (0.7, 0.8), "test": (0.8, 1), "all": (0, 1)}


def read_image_csv(
    path: str | Path,
    split: str = "all",
    *,
    variables: Sequence[str] | None = None,
    columns: Sequence[Column] | None = None,
    patient: str | None = None,
    shape: int | Sequence[int] = 96,
    progress: bool = False,
) -> ImageTable:
    """Read the rows of one split. An empty cell is a missing label, and words are categories.

    Args:
        split: `train`, `validation` or `test` are 70, 10 and 20% of the patients, chosen by a hash.
        variables: The columns to use; by default all but the images and the patient.
        columns: The variables as a trained model knows them, in place of `variables`.
        patient: The column whose rows must stay in one split. Without it, each image is a patient.
        shape: The sides to which images are resized; for one number, the longest side of the first.
    """
    table = read_table(path)
    if split not in _SPLITS:
        raise ScarError(f"split is one of {', '.join(_SPLITS)}, not {split!r}.")
    shares = [
        np.mean([bool(_IMAGE.fullmatch(cell)) for cell in table.texts(c)])
        for c in range(len(table.header))
    ]
    images = int(np.argmax(shares))
    if not shares[images]:
        raise ScarError(f"{path} needs a column of paths to PNG, JPEG, NIfTI or .npy images.")
    group = _find(table, patient) if patient else images
    if blank := [row for row, cell in enumerate(table.texts(group)) if not cell]:
        raise table.error(blank[0], f"{table.header[group]!r} is empty")
    if columns is None:
        chosen = (
            [_find(table, name) for name in variables]
            if variables
            else [
                c for c, name in enumerate(table.header) if name and c != group and shares[c] < 0.5
            ]
        )
        columns = [_describe(table, c) for c in chosen]
    if not columns:
        raise ScarError(f"{path} has no column of variables.")
    values = np.column_stack(
        [_encode(table, _find(table, column.name), column) for column in columns]
    )

    low, high = _SPLITS[split]
    places = [
        int.from_bytes(hashlib.sha256(cell.lower().encode()).digest()[:6]) / 2**48
        for cell in table.texts(group)
    ]
    rows = [row for row, place in enumerate(places) if low <= place < high]
    if not rows:
        raise ScarError(f"{path} has too few patients to make the split {split!r}.")
    files = [table.path.parent / cell.replace("\\", "/") for cell in table.texts(images)]
    if absent := [row for row, file in enumerate(files) if not file.is_file()]:
        raise table.error(absent[0], f"there is no image {files[absent[0]]}")

    def read(row: int) -> np.ndarray:
        try:
            return _read_image(files[row])
        except (OSError, ValueError, EOFError, Image.DecompressionBombError) as error:
            raise table.error(row, f"cannot read {files[row]}: {error}") from error

    first = read(0)
    sides = (
        [max(round(side * shape / max(first.shape[1:])), 1) for side in first.shape[1:]]
        if isinstance(shape, int)
        else list(shape)
    )

    def resized() -> Iterator[np.ndarray]:
        for row in tqdm(rows, "Reading", unit="image", disable=not progress):
            image = read(row)
            if len(image) != len(first) or image.ndim != 1 + len(sides):
                raise table.error(
                    row, f"{files[row].name} has other dimensions or channels than expected"
                )
            yield functional.interpolate(torch.from_numpy(image)[None], sides, mode="area")[
                0
            ].numpy()

    return ImageTable(
        on_disk(resized(), len(rows)),
        np.arange(len(rows)),
        values[rows].astype(np.float32),
        tuple(columns),
    )


def _find(table: Table, name: str) -> int:
    header = [cell.lower() for cell in table.header]
    if name.lower() not in header:
        raise ScarError(f"{table.path} has no column {name!r}.{suggest(name, table.header)}")
    return header.index(name.lower())


def _describe(table: Table, c: int) -> Column:
    """A column is numeric if most cells are, so that a typo is an error and not a category."""
    name, cells = table.header[c], [cell for cell in table.texts(c) if not is_missing(cell)]
    if len(set(map(str.lower, cells))) < 2:
        raise ScarError(
            f"The column {name!r} of {table.path} has fewer than two values; leave it out."
        )
    if (
        np.mean(
            [
                not re.search(r"[^\d\s.,'eE+−-]", cell) and bool(re.search(r"\d", cell))
                for cell in cells
            ]
        )
        > 0.5
    ):
        return Column.of_numbers(name, table.numbers(c, missing=True))
    words = {cell.lower(): cell for cell in reversed(cells)}
    if len(words) > MAX_WORDS:
        raise ScarError(
            f"The column {name!r} of {table.path} has over {MAX_WORDS} different words; leave it"
            " out."
        )
    return Column(name, tuple(words[key] for key in sorted(words)))


def _encode(table: Table, c: int, column: Column) -> np.ndarray:
    numeric = all(re.fullmatch(r"-?\d+", category) for category in column.categories)
    cells = table.numbers(c, missing=True).tolist() if numeric else table.texts(c)
    values = np.full(len(cells), np.nan)
    for row, (cell, text) in enumerate(zip(cells, table.texts(c), strict=True)):
        try:
            values[row] = np.nan if is_missing(text) else column.encode(cell)
        except ScarError as error:
            raise table.error(row, str(error).rstrip(".")) from None
    return values


def _read_image(path: Path) -> np.ndarray:
    """float32 `[C, ...]`. Pictures become grey on their type's scale; NIfTI has no such scale."""
    if path.suffix.lower() == ".npy":
        return np.asarray_chkfinite(np.load(path), np.float32)
    if path.suffix.lower() in (".nii", ".gz"):
        voxels = read_volume(path).voxels
        return voxels[None] / np.percentile(voxels[voxels > 0], 99.5).astype(np.float32)
    with Image.open(path) as picture:
        deep = picture.mode.startswith("I")
        pixels = np.asarray(picture if deep else picture.convert("L"), np.float32) / (
            65535 if deep else 255
        )
    return np.ascontiguousarray(pixels[::-1].T[None])
