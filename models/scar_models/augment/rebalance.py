"""Make one synthetic image for each real one, so that two variables become independent."""

from collections.abc import Iterator

import numpy as np
import torch

from scar_datasets import ScarError
from scar_datasets.inputs import one_of
from scar_loaders.image_table import ImageTable
from scar_models.augment.generator import Generator

MODES = ("counterfactual", "sampling")


def categories(table: ImageTable, name: str) -> np.ndarray:
    """A categorical variable's column."""
    if not table.columns[table.index(name)].categories:
        raise ScarError(f"{name} is continuous; only categorical variables can be balanced.")
    return table.values[:, table.index(name)]


def labelled(table: ImageTable, *names: str) -> ImageTable:
    """The rows in which these variables are known."""
    missing = np.isnan([categories(table, name) for name in names])
    return table.take(np.flatnonzero(~missing.any(axis=0)))


def inverse_targets(table: ImageTable, target: str, attribute: str) -> torch.Tensor:
    """A new `target` for each row, such that old and new together are even within each `attribute`.

    With two categories, that is the other one: the inverse bias. With more, the rarest are filled
    up first, as far as the rows go.
    """
    old, groups = categories(table, target).astype(int), categories(table, attribute)
    count, new = len(table.columns[table.index(target)].categories), old.copy()
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        totals = np.bincount(old[rows], minlength=count)
        if count == 2:
            new[rows] = 1 - old[rows]
            continue
        for row in rows:
            new[row] = totals.argmin()
            totals[new[row]] += 1
    return torch.tensor(new, dtype=torch.float32)


def rebalance(
    model: Generator, table: ImageTable, target: str, attribute: str, mode: str, seed: int = 0
) -> ImageTable:
    """The synthetic rows, in the order of the real ones. Both variables must be labelled in all."""
    mode = one_of("mode", mode, MODES)
    if table.index(target) == table.index(attribute) or not len(table):
        raise ScarError("Balancing needs two different variables, and rows that have both labels.")
    torch.manual_seed(seed)
    wanted = inverse_targets(table, target, attribute).split(table.chunk_size)

    def chunks() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for (images, values), new in zip(table.chunks(), wanted, strict=True):
            do = {target: new, attribute: values[:, table.index(attribute)]}
            if mode == "counterfactual":
                yield model.counterfactual(images, values, do)
            else:
                yield model.sample(len(images), do)

    return table.with_rows(chunks(), len(table))


def resample_to_bias(
    table: ImageTable, target: str, attribute: str, bias: float, size: int, rng: np.random.Generator
) -> np.ndarray:
    """`size` rows, half of each attribute; in a share `bias`, target and attribute differ."""
    y, a = categories(table, target), categories(table, attribute)
    if max(np.nanmax(y), np.nanmax(a)) > 1:
        raise ScarError(f"The study needs {target} and {attribute} to have two categories each.")
    chosen = []
    for y_value, a_value in np.ndindex(2, 2):
        rows = np.flatnonzero((y == y_value) & (a == a_value))
        count = round(size / 2 * (bias if y_value != a_value else 1 - bias))
        if count > len(rows):
            raise ScarError(
                f"A bias of {bias} needs {count} rows of one {target} and {attribute}, but there"
                f" are {len(rows)}. Lower `train_size`."
            )
        chosen.append(rng.choice(rows, count, replace=False))
    return rng.permutation(np.concatenate(chosen))
