"""Between a table's values and what networks take and give."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from scar_loaders.image_table import Column


class Coding(nn.Module):
    """Standardises continuous variables, and makes categorical ones one-hot."""

    mean: torch.Tensor
    spread: torch.Tensor

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self.columns = tuple(columns)
        self.widths = [len(column.categories) or 1 for column in columns]
        self.register_buffer("mean", torch.zeros(len(columns)))
        self.register_buffer("spread", torch.ones(len(columns)))

    def fit(self, values: np.ndarray) -> "Coding":
        for n, column in enumerate(self.columns):
            known = values[~np.isnan(values[:, n]), n]
            if not column.categories and len(known):
                self.mean[n], self.spread[n] = float(known.mean()), float(known.std()) or 1
        return self

    def standard(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.mean) / self.spread

    def natural(self, standard: torch.Tensor) -> torch.Tensor:
        return standard * self.spread + self.mean

    def features(self, standard: torch.Tensor, which: Sequence[int] | None = None) -> torch.Tensor:
        """`[B, width]` inputs from some of the standardised variables, centred near zero."""
        parts = [standard[:, :0]]
        for n in range(len(self.columns)) if which is None else which:
            if self.columns[n].categories:
                one_hot = functional.one_hot(standard[:, n].long(), self.widths[n])
                parts.append(2 * one_hot - 2 / self.widths[n])
            else:
                parts.append(standard[:, n : n + 1])
        return torch.cat(parts, 1)
