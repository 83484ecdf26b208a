"""A user's own data: a CSV of image paths and variables."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from tqdm import tqdm

from scar_datasets.errors import ScarError
from scar_datasets.inputs.checks import one_of
from scar_datasets.inputs.images import read_volume
from scar_datasets.inputs.tables import Table, is_missing, read_table
from scar_loaders.image_table import Column, ImageTable, on_disk, plain_word

MAX_WORDS = 50
_IMAGE = re.compile(r".*\.(png|jpe?g|nii|nii\.gz|npy)", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"(?=.*\d)[\d\s.,'eE+−-]+")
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
    low, high = _SPLITS[one_of("split", split, _SPLITS)]
    shares = [_share(_IMAGE, table.texts(c)) for c in range(len(table.header))]
    images = int(np.argmax(shares))
    if not shares[images]:
        raise ScarError(f"{path} needs a column of paths to PNG, JPEG, NIfTI or .npy images.")
    group = table.column(patient) if patient else images
    if blank := [row for row, cell in enumerate(table.texts(group)) if not cell]:
        raise table.error(blank[0], f"{table.header[group]!r} is empty")
    if columns is None:
        others = [
            c for c, name in enumerate(table.header) if name and c != group and shares[c] < 0.5
        ]
        chosen = map(table.column, variables) if variables else others
        columns = [_describe(table, c) for c in chosen]
    if not columns:
        raise ScarError(f"{path} has no column of variables.")
    values = np.column_stack([_encode(table, column) for column in columns]).astype(np.float32)

    rows = [row for row, cell in enumerate(table.texts(group)) if low <= _place(cell) < high]
    if not rows:
        raise ScarError(f"{path} has too few patients to make the split {split!r}.")
    shown = tqdm(rows, "Reading", unit="image", disable=not progress)
    store = on_disk(_read_images(table, images, shown, shape), len(rows))
    return ImageTable(store, np.arange(len(rows)), values[rows], tuple(columns))


def _share(pattern: re.Pattern[str], cells: Sequence[str]) -> float:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) / len(cells)


def _place(patient: str) -> float:
    """Where a patient falls between 0 and 1."""
    return int.from_bytes(hashlib.sha256(patient.lower().encode()).digest()[:6]) / 2**48


def _describe(table: Table, c: int) -> Column:
    """A column is numeric if most cells are, so that a typo is an error and not a category."""
    name, cells = table.header[c], [cell for cell in table.texts(c) if not is_missing(cell)]
    words = {plain_word(cell): cell for cell in reversed(cells)}
    where = f"{name!r} in {table.path}"
    if len(words) < 2:
        raise ScarError(f"The column {where} has fewer than two values; leave it out.")
    if _share(_LIKE_A_NUMBER, cells) > 0.5:
        return Column.of_numbers(name, table.numbers(c, missing=True))
    if len(words) > MAX_WORDS:
        raise ScarError(f"The column {where} has over {MAX_WORDS} different words; leave it out.")
    return Column(name, tuple(words[key] for key in sorted(words)))


def _encode(table: Table, column: Column) -> np.ndarray:
    c = table.column(column.name)
    numeric = all(re.fullmatch(r"-?\d+", category) for category in column.categories)
    cells = table.numbers(c, missing=True).tolist() if numeric else table.texts(c)
    values = np.full(len(cells), np.nan)
    for row, (cell, text) in enumerate(zip(cells, table.texts(c), strict=True)):
        try:
            values[row] = np.nan if is_missing(text) else column.encode(cell)
        except ScarError as error:
            raise table.error(row, str(error)) from None
    return values


def _read_images(
    table: Table, column: int, rows: Iterable[int], shape: int | Sequence[int]
) -> Iterator[np.ndarray]:
    """The images of some rows, resized alike. Those of all rows must exist."""
    files = [table.path.parent / cell.replace("\\", "/") for cell in table.texts(column)]
    if absent := [row for row, file in enumerate(files) if not file.is_file()]:
        raise table.error(absent[0], f"there is no image {files[absent[0]]}")

    def read(row: int) -> np.ndarray:
        try:
            return _read_image(files[row])
        except (OSError, ValueError, EOFError, Image.DecompressionBombError) as error:
            raise table.error(row, f"cannot read {files[row]}: {error}") from error

    channels, *sides = read(0).shape
    if isinstance(shape, int):
        shape = [max(round(side * shape / max(sides)), 1) for side in sides]
    for row in rows:
        image = torch.from_numpy(read(row))
        if len(image) != channels or image.ndim != 1 + len(shape):
            raise table.error(row, f"{files[row].name} has other dimensions or channels")
        yield functional.interpolate(image[None], list(shape), mode="area")[0].numpy()


def _read_image(path: Path) -> np.ndarray:
    """float32 `[C, ...]`. Pictures become grey on their type's scale; NIfTI has no such scale."""
    if path.suffix.lower() == ".npy":
        image = np.asarray_chkfinite(np.load(path), np.float32)
        if image.ndim not in (3, 4) or np.abs(image).max(initial=0) > np.finfo(np.float16).max:
            raise ValueError(
                "it should be [channels, ...] in 2D or 3D, with values of about 0 to 1"
            )
        return image
    if path.suffix.lower() in (".nii", ".gz"):
        voxels = read_volume(path).voxels
        return voxels[None] / np.percentile(voxels[voxels > 0], 99.5).astype(np.float32)
    with Image.open(path) as picture:
        grey, white = (
            (picture, 65535) if picture.mode.startswith("I") else (picture.convert("L"), 255)
        )
        pixels = np.asarray(grey, np.float32) / white
    return np.ascontiguousarray(pixels[::-1].T[None])
