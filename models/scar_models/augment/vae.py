"""A conditional hierarchical VAE for 2D or 3D images.

Its latents are a vector and two maps, each with a standard normal prior that does not depend on
the variables. The decoder deforms and shades a learned template, so it draws sharp images early in
training, and a counterfactual can carry the real image's own detail along with the deformation.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from scar_models.augment.coding import Coding
from scar_models.augment.predictor import STRIDE, SUMMARY, WIDTHS, Predictor, conv

TOP_LATENT = 24
"""The length of the vector latent."""
MAP_LATENTS = (3, 2)
"""The channels of the coarse and of the fine latent map."""
DECODER_WIDTHS = (32, 24, 16)
WEAK_LOCAL, WEAK_AFFINE = 0.07, 0.015
"""`prune` shrinks a variable's local and affine effects where they are smaller than these."""
NEGLIGIBLE = 0.004
"""An effect below this is the optimiser's jitter, and is not drawn."""


class Decoded(NamedTuple):
    image: torch.Tensor
    shift: torch.Tensor
    """`[B * C, dimensions, ...]` in voxels: a channel at `p` shows the template at `p + shift`.

    Each channel has its own, since channels may be different slices.
    """
    latents: list[torch.Tensor]
    divergence: torch.Tensor
    """`[B]`: the KL of the latents' posterior from their prior, if they were inferred."""


class HierarchicalVAE(nn.Module):
    precision: torch.Tensor
    """The inverse covariance of the variables in the training data."""

    def __init__(self, shape: Sequence[int], coding: Coding) -> None:
        super().__init__()
        self.shape, self.dimensions, width = tuple(shape), len(shape) - 1, sum(coding.widths)
        d, outputs = self.dimensions, len(shape) * shape[0]
        self.encoder = Predictor(shape, coding)
        self.template = nn.Parameter(torch.zeros(1, *shape))
        self.top_posterior = nn.Linear(SUMMARY + width, 2 * TOP_LATENT)
        self.top = nn.Linear(TOP_LATENT, DECODER_WIDTHS[0] * math.prod(self.encoder.cells))
        self.ups = nn.ModuleList(conv(d, a, b) for a, b in pairwise(DECODER_WIDTHS))
        levels = list(zip(DECODER_WIDTHS[1:], WIDTHS[2:0:-1], MAP_LATENTS, strict=True))
        self.posteriors = nn.ModuleList(conv(d, state + seen, 2 * z) for state, seen, z in levels)
        self.injections = nn.ModuleList(conv(d, z, state, size=1) for state, _, z in levels)
        self.out = conv(d, DECODER_WIDTHS[-1], outputs)
        half = [side * STRIDE // 2 for side in self.encoder.cells]

        # The variables and the vector latent each act through a field and an affine map: `direct`
        # and `affine` are the variables', `broad` and `pose` the latent's. Checkpoints name them.
        self.direct = nn.Parameter(torch.zeros(width, outputs, *half))
        self.broad = nn.Parameter(torch.zeros(TOP_LATENT, outputs, *self.encoder.cells))
        self.affine = nn.Parameter(torch.zeros(width, d, d + 1))
        self.pose = nn.Parameter(torch.zeros(TOP_LATENT, d, d + 1))
        self.register_buffer("precision", torch.eye(width))
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    def infer(
        self,
        features: list[torch.Tensor],
        variables: torch.Tensor,
        *,
        sample: bool,
        freedom: float = 1,
    ) -> Decoded:
        """Encode and decode; without `sample`, the latents are their posterior means.

        `freedom` scales all but the variables' affine effects.
        """
        return self._run(variables, features=features, sample=sample, freedom=freedom)

    def decode(self, latents: list[torch.Tensor], variables: torch.Tensor) -> Decoded:
        return self._run(variables, latents=latents)

    def draw_latents(self, count: int) -> list[torch.Tensor]:
        shapes = [[TOP_LATENT]]
        for n, channels in enumerate(MAP_LATENTS, 1):
            shapes.append([channels, *(side * 2**n for side in self.encoder.cells)])
        return [torch.randn(count, *shape, device=self.template.device) for shape in shapes]

    @torch.no_grad()
    def prune(self, amount: float) -> None:
        """Shrink the variables' weak effects towards zero, and leave their strong ones.

        A variable that is merely correlated with a trait, as ventricle volume is with head size,
        has a weak effect all over the image, which the latents can take over.
        """
        local = self.direct.unflatten(1, (self.shape[0], -1))
        for effects, weak in (
            (local, local.abs().amax(2, keepdim=True) < WEAK_LOCAL),
            (self.affine, self.affine.abs().amax((1, 2), keepdim=True) < WEAK_AFFINE),
        ):
            effects.copy_(torch.where(weak, functional.softshrink(effects, amount), effects))

    def carry(self, images: torch.Tensor, before: Decoded, after: Decoded) -> torch.Tensor:
        """The decoder's new image, plus what it missed of the real one, moved to the new places."""
        # Two damped fixed-point steps find, for each new place, where the old image showed it.
        move = after.shift - before.shift
        for _ in range(2):
            move = move + 0.7 * (after.shift - _sample(before.shift, move, "border") - move)
        missed = (images - before.image).flatten(0, 1)[:, None]
        return after.image + _sample(missed, move, "zeros").view_as(images)

    def _run(
        self,
        variables: torch.Tensor,
        features: Sequence[torch.Tensor] = (),
        latents: Sequence[torch.Tensor] = (),
        sample: bool = False,
        freedom: float = 1,
    ) -> Decoded:
        """Decode from coarse to fine, with given `latents` or those inferred from `features`."""
        used, divergence = list(latents), variables.new_zeros(len(variables))

        def draw(posterior: torch.Tensor) -> None:
            mean, log_sd = posterior.float().chunk(2, 1)
            log_sd = log_sd.clamp(-6, 2) - 1
            each = (mean.square() + (2 * log_sd).exp() - 1) / 2 - log_sd
            divergence.add_(each.flatten(1).sum(1))
            used.append(mean + log_sd.exp() * torch.randn_like(mean) if sample else mean)

        if features:
            draw(self.top_posterior(torch.cat([features[-1], variables], 1)))
        state = self.top(used[0]).unflatten(1, (-1, *self.encoder.cells))
        for level, up in enumerate(self.ups):
            state = up(functional.interpolate(functional.silu(state), scale_factor=2))
            if features:
                seen = torch.cat([functional.silu(state), features[2 - level]], 1)
                draw(self.posteriors[level](seen))
            state = state + self.injections[level](used[level + 1])

        shift, shade = self._local_fields(state, used[0], variables, freedom)
        shift = shift + self._affine_shift(shift, used[0], variables, freedom)
        templates = self.template.expand(len(variables), *self.shape).flatten(0, 1)[:, None]
        warped = _sample(templates, shift, "border")
        image = warped + 0.1 * shade * (0.2 + warped)
        return Decoded(image.view(-1, *self.shape), shift, used, divergence)

    def _local_fields(
        self, state: torch.Tensor, top: torch.Tensor, variables: torch.Tensor, freedom: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each channel's shift and shading, summed from coarse to fine."""
        mode = "bilinear" if self.dimensions == 2 else "trilinear"
        resize = partial(functional.interpolate, mode=mode)
        fields = self.out(functional.silu(state))
        fields = fields + resize(torch.tensordot(top, self.broad, 1), fields.shape[2:])
        fields = resize(fields, self.direct.shape[2:]) + 2 * _effect(variables, self.direct)
        fields = resize(freedom * fields.float(), scale_factor=2)[:, :, *map(slice, self.shape[1:])]
        fields = fields.reshape(-1, self.dimensions + 1, *self.shape[1:])
        shift, shade = fields.split([self.dimensions, 1], 1)
        return 2 * shift, shade

    def _affine_shift(
        self, like: torch.Tensor, top: torch.Tensor, variables: torch.Tensor, freedom: float
    ) -> torch.Tensor:
        affine = _effect(variables, self.affine, self.precision if freedom < 1 else None)
        affine = affine + 0.1 * freedom * torch.tensordot(top, self.pose, 1)
        affine = affine.float().repeat_interleave(self.shape[0], 0)
        places = torch.stack([*_places(like), torch.ones_like(like[0, 0])])
        return 0.25 * max(self.shape[1:]) * torch.tensordot(affine, places, 1)


def _effect(
    variables: torch.Tensor, effects: torch.Tensor, precision: torch.Tensor | None = None
) -> torch.Tensor:
    """`variables @ effects`, without the optimiser's jitter around zero.

    With their `precision`, the gradient is that of a regression on whitened variables. Otherwise
    two variables that go together in biased data would share an effect before the latents take
    over.
    """
    value = torch.tensordot(variables, functional.hardshrink(effects.detach(), NEGLIGIBLE), 1)
    if not torch.is_grad_enabled():
        return value
    whitened = variables if precision is None else variables @ precision
    return value + torch.tensordot(whitened, effects - effects.detach(), 1)


def _places(like: torch.Tensor) -> Sequence[torch.Tensor]:
    """Each voxel's coordinates, from -1 to 1."""
    axes = [torch.linspace(-1, 1, side, device=like.device) for side in like.shape[2:]]
    return torch.meshgrid(*axes, indexing="ij")


def _sample(images: torch.Tensor, shift: torch.Tensor, padding: str) -> torch.Tensor:
    """Read `images` at each voxel's own place plus `shift`."""
    axes = zip(_places(shift), shift.unbind(1), images.shape[2:], strict=True)
    grid = torch.stack([at + by * (2 / max(side - 1, 1)) for at, by, side in axes][::-1], -1)
    return functional.grid_sample(images, grid, padding_mode=padding, align_corners=True)
