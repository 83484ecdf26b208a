"""An image encoder with a head that reads each variable, in 2D or 3D."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import torch
from monai.networks.layers import Conv
from torch import nn
from torch.nn import functional

from scar_loaders.image_table import ImageTable
from scar_models.augment.coding import Coding
from scar_models.training import Plan, best_device

WIDTHS = (12, 24, 32, 32)
SUMMARY = 96
STRIDE = 2 ** len(WIDTHS)


def padded(images: torch.Tensor) -> torch.Tensor:
    """Pad `[B, C, ...]` at the far ends, to sides that are multiples of `STRIDE`."""
    amounts = [amount for side in images.shape[:1:-1] for amount in (0, -side % STRIDE)]
    return functional.pad(images, amounts)


def conv(dimensions: int, before: int, after: int, stride: int = 1, size: int = 3) -> nn.Module:
    return Conv[Conv.CONV, dimensions](before, after, size, stride, size // 2)


class Predictor(nn.Module):
    """Gives a normal for each continuous variable, and logits for each categorical one."""

    template: torch.Tensor

    def __init__(self, shape: Sequence[int], coding: Coding) -> None:
        super().__init__()
        self.coding, dimensions = coding, len(shape) - 1
        self.register_buffer("template", torch.zeros(1, *shape))
        self.levels = nn.ModuleList(
            nn.Sequential(conv(dimensions, before, after, 2), nn.GroupNorm(4, after), nn.ReLU())
            for before, after in pairwise([shape[0], *WIDTHS])
        )
        self.cells = [-(-side // STRIDE) for side in shape[1:]]
        self.summary = nn.Sequential(
            nn.Flatten(),
            nn.Linear(WIDTHS[-1] * math.prod(self.cells), SUMMARY),
            nn.LayerNorm(SUMMARY),
            nn.SiLU(),
        )
        self._sizes = [max(width, 2) for width in coding.widths]
        self.heads = nn.Linear(SUMMARY, sum(self._sizes))

    def centre_on(self, table: ImageTable) -> "Predictor":
        """Have the encoder see the difference from the mean image."""
        self.template[:] = table.batch(slice(256))[0].mean(0)
        return self

    def features(self, images: torch.Tensor) -> list[torch.Tensor]:
        """The output of each level, and last the `[B, SUMMARY]` embedding."""
        found = [padded(images - 0.5 * self.template)]
        for level in [*self.levels, self.summary]:
            found.append(level(found[-1]))
        return found[1:]

    def read(self, summary: torch.Tensor) -> Sequence[torch.Tensor]:
        """For each variable, `[B, 2]` mean and log SD, or `[B, categories]` logits."""
        return self.heads(summary).float().split(self._sizes, 1)

    def forward(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        return self.read(self.features(images)[-1])

    def best(self, readings: Sequence[torch.Tensor]) -> torch.Tensor:
        """`[B, variables]`: the likeliest standardised values."""
        pairs = zip(self.coding.columns, readings, strict=True)
        return torch.stack([r.argmax(1).float() if c.categories else r[:, 0] for c, r in pairs], 1)

    def confidence(self, readings: Sequence[torch.Tensor]) -> torch.Tensor:
        """`[B, variables]`: the top probability, or one minus the share of variance left."""
        each = [
            r.softmax(1).amax(1) if c.categories else (1 - (2 * r[:, 1]).exp()).clamp(min=0)
            for c, r in zip(self.coding.columns, readings, strict=True)
        ]
        return torch.stack(each, 1)

    def errors(self, readings: Sequence[torch.Tensor], standard: torch.Tensor) -> torch.Tensor:
        """`[B, variables]` losses, which are 0 where a value is missing."""
        losses, values = [], standard.nan_to_num().unbind(1)
        for column, reading, value in zip(self.coding.columns, readings, values, strict=True):
            if column.categories:
                losses.append(functional.cross_entropy(reading, value.long(), reduction="none"))
            else:
                square, log_sd = (reading[:, 0] - value).square(), reading[:, 1]
                losses.append(square + 0.1 * (square.detach() * (-2 * log_sd).exp() / 2 + log_sd))
        return torch.stack(losses, 1) * ~standard.isnan()

    @torch.no_grad()
    def read_table(self, table: ImageTable) -> list[torch.Tensor]:
        """The readings of every row, on the CPU."""
        chunks = [self(images.to(self.template.device)) for images, _ in table.chunks()]
        return [torch.cat(parts).cpu() for parts in zip(*chunks, strict=True)]


def fit_predictor(
    table: ImageTable,
    steps: int,
    seed: int,
    *,
    only: str | None = None,
    weights: torch.Tensor | None = None,
    transform: Callable[[torch.Tensor], torch.Tensor] = lambda images: images,
) -> Predictor:
    """Train a predictor of every variable, or of `only` one. `weights` are the rows' chances."""
    torch.manual_seed(seed)
    model = Predictor(table.shape, Coding(table.columns).fit(table.values))
    model.centre_on(table).to(best_device())
    chosen = slice(None) if only is None else table.index(only)
    chances = torch.ones(len(table)) if weights is None else weights

    def loss() -> torch.Tensor:
        rows = torch.multinomial(chances, 32, replacement=True)
        images, values = (x.to(best_device()) for x in table.batch(rows.numpy()))
        errors = model.errors(model(transform(images)), model.coding.standard(values))
        return errors[:, chosen].mean()

    descend(model.parameters(), loss, steps, 2e-3)
    return model.eval()


def descend(
    parameters: Iterable[nn.Parameter], loss: Callable[[], torch.Tensor], steps: int, rate: float
) -> None:
    """A fit of a few seconds, which needs no log and no checkpoint."""
    plan, optimiser = Plan(steps, rate), torch.optim.AdamW(parameters, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = plan.rate(step)
        loss().backward()
        optimiser.step()
        optimiser.zero_grad()
