"""One variable given some others, as an invertible function of its own noise."""

import math

import normflows
import torch
from torch import nn

HIDDEN = 16


class Continuous(nn.Module):
    """A conditional affine flow with a standard normal base. `context` is `[B, width]`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.flow = normflows.flows.MaskedAffineAutoregressive(
            1, HIDDEN, width + 1, num_blocks=1, activation=torch.tanh
        )

    def log_prob(self, value: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        noise, log_slope = self.flow(value[:, None], _with_constant(context))
        return log_slope - noise[:, 0].square() / 2 - math.log(2 * math.pi) / 2

    def abduct(self, value: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        return self.flow(value[:, None], _with_constant(context))[0]

    def predict(self, noise: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        return self.flow.inverse(noise, _with_constant(context))[0][:, 0]

    def draw_noise(self, context: torch.Tensor) -> torch.Tensor:
        return torch.randn_like(_with_constant(context)[:, :1])


class Discrete(nn.Module):
    """The Gumbel-max mechanism (Oberst and Sontag 2019): the category with the top noisy logit."""

    def __init__(self, width: int, categories: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width + 1, categories)
        self.curved = nn.Sequential(
            nn.Linear(width + 1, HIDDEN // 2), nn.Tanh(), nn.Linear(HIDDEN // 2, categories)
        )

    def log_chances(self, context: torch.Tensor) -> torch.Tensor:
        context = _with_constant(context)
        return (self.linear(context) + 0.3 * self.curved(context)).log_softmax(1)

    def log_prob(self, value: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        return self.log_chances(context).gather(1, value.long()[:, None])[:, 0]

    def abduct(self, value: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        """Draw from the exact posterior: the top is Gumbel, and the rest are cut off below it."""
        logits, observed = self.log_chances(context), value.long()[:, None]
        top = self.draw_noise(context)[:, :1]
        others = -torch.logaddexp(-(logits + self.draw_noise(context)), -top)
        return torch.minimum(others, top - 1e-4).scatter(1, observed, top) - logits

    def predict(self, noise: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        return (self.log_chances(context) + noise).argmax(1).float()

    def draw_noise(self, context: torch.Tensor) -> torch.Tensor:
        return -context.new_empty(len(context), self.linear.out_features).exponential_().log()


def _with_constant(context: torch.Tensor) -> torch.Tensor:
    """A root variable has no parents, and layers need an input."""
    return nn.functional.pad(context, (0, 1), value=1)
