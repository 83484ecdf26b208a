"""The structural causal model over modalities `X`, the latent `Z` and the classes' logits `Y`.

    Z   = sum_m  a_m g_m(X_m, context_m)                    + e_Z
    Y_c = sum_m  w_mc h_mc(X_m, context_m) + v_c k_c(Z)     + e_Y

Each term is a 1x1x1 network of one parent, so an edge whose weight is masked carries nothing.
A modality's context is its mean over the neighbourhood that one voxel of `Z` covers.
"""

import torch
from torch import nn
from torch.nn import functional

from scar_datasets import CONTRASTS
from scar_models.causalx.backbone import CHANNELS, CLASSES
from scar_models.causalx.classes import CLASS_NAMES

PRIORS = {"flair": "edema", "t1ce": "enhancing", "t1": "necrosis"}
"""The edges that must matter."""
FORBIDDEN = (("flair", "enhancing"), ("t2", "enhancing"), ("t1ce", "edema"))
HIDDEN = 4


class CausalLayer(nn.Module):
    """`edges[m, c]` weighs modality `m` on class `c`, and its last row weighs `Z`."""

    allowed: torch.Tensor

    def __init__(self, latent_width: int) -> None:
        super().__init__()
        self.edges = nn.Parameter(torch.full((CHANNELS + 1, CLASSES), 0.5))
        self.latent_edges = nn.Parameter(torch.full((CHANNELS,), 0.5))
        allowed = torch.ones_like(self.edges)
        for modality, name in FORBIDDEN:
            allowed[CONTRASTS.index(modality), CLASS_NAMES.index(name)] = 0
        self.register_buffer("allowed", allowed)
        self.slopes = nn.Parameter(torch.tensor([1.0, 1, -1, -1]).repeat(2, CHANNELS, 1))
        self.knots = nn.Parameter(torch.tensor([0.0, -1.5, 0, -1]).repeat(2, CHANNELS, 1))
        self.to_classes = nn.Parameter(0.1 * torch.randn(2, CLASSES, CHANNELS, HIDDEN))
        self.to_latent = nn.Parameter(0.1 * torch.randn(2, latent_width, CHANNELS, HIDDEN))
        self.from_latent = nn.Sequential(
            nn.Conv3d(latent_width, 16, 1), nn.ReLU(), nn.Conv3d(16, CLASSES, 1)
        )

    @property
    def weights(self) -> torch.Tensor:
        return self.edges * self.allowed

    def f_z(self, modalities: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """The part of `Z` that the modalities explain; its context is wider than that of `Y`."""
        local = _pooled(modalities, shape)
        parents = local, functional.avg_pool3d(functional.pad(local, (1,) * 6), 3, 1)
        weights = self.to_latent * self.latent_edges[:, None]
        return self._edges(parents[0], 0, weights) + self._edges(parents[1], 1, weights)

    def f_y(self, modalities: torch.Tensor, latent: torch.Tensor) -> torch.Tensor:
        """Logits on the grid of `modalities`."""
        weights = self.to_classes * self.weights[:CHANNELS].T[..., None]
        coarse = self._edges(_pooled(modalities, latent.shape[2:]), 1, weights)
        coarse = coarse + self.from_latent(latent) * self.weights[CHANNELS, :, None, None, None]
        coarse = functional.interpolate(coarse, modalities.shape[2:], mode="trilinear")
        return self._edges(modalities, 0, weights) + coarse

    def penalty(self) -> torch.Tensor:
        """L1 on all edges, and a square on the forbidden ones."""
        sparsity = self.edges.abs().mean() + self.latent_edges.abs().mean()
        return 0.1 * sparsity + (self.edges * (1 - self.allowed)).square().sum()

    def _edges(self, parents: torch.Tensor, scale: int, weights: torch.Tensor) -> torch.Tensor:
        """Sum hinges of single modalities by `weights[scale]`: `[outputs, modalities, hinges]`."""
        spread = torch.block_diag(*self.slopes[scale, :, None])
        hinges = functional.linear(parents.movedim(1, -1), spread.T, self.knots[scale].flatten())
        return functional.linear(hinges.relu_(), weights[scale].flatten(1)).movedim(-1, 1)


def _pooled(modalities: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return functional.avg_pool3d(modalities, modalities.shape[2] // shape[0])
