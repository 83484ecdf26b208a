"""The generator's loss on partly labelled images (after Ibrahim, Warr and Kamnitsas)."""

from collections.abc import Sequence

import torch
from torch import nn

from scar_models.augment.generator import Generator
from scar_models.augment.mechanisms import Discrete
from scar_models.augment.vae import Decoded

PIXEL_SD = 0.12
"""The likelihood's spread. It is wide, so that the decoder prefers the variables to the latents."""
SUPERVISION, STIFFNESS = 30.0, 0.15
"""The weights of the predictor's errors, and of the deformation's squared slopes."""
HEAD_START, PRUNING = 0.1, 1.15e-3
"""The share of training in which only affine effects act; then, how fast weak effects fade."""
WARM_UP, REGULARISED_SHARE = 0.4, 0.25
"""The share of training before counterfactuals are regularised; then, the share of steps."""


class Objective(nn.Module):
    def __init__(self, model: Generator) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Sequence[torch.Tensor], progress: float) -> dict[str, torch.Tensor]:
        """The named losses of `(images, values)`. `progress` runs from 0 to 1 over training."""
        model, encoder, (images, values) = self.model, self.model.vae.encoder, batch
        if progress > HEAD_START:
            model.vae.prune(PRUNING * (1.05 - progress))
        observed = model.coding.standard(values)
        missing, features = observed.isnan(), encoder.features(images)
        readings = encoder.read(features[-1])
        standard = torch.where(missing, encoder.best(readings).detach(), observed)
        confidence = encoder.confidence(readings).detach() * min(progress / WARM_UP, 1)
        trust = torch.where(missing, confidence, 1).mean(1)

        variables = model.coding.features(standard)
        freedom = min(max(progress / HEAD_START - 1, 0), 1)
        decoded = model.vae.infer(features, variables, sample=True, freedom=freedom)
        misfit = (decoded.image - images).square().flatten(1).sum(1) / (2 * PIXEL_SD**2)
        slopes = (decoded.shift.diff(dim=axis) for axis in range(2, images.ndim))
        bending = sum(slope.square().reshape(len(images), -1).sum(1) for slope in slopes)
        errors = encoder.errors(readings, observed).sum(0) / (~missing).sum(0).clamp(min=1)
        losses = {
            "reconstruction": (trust * (misfit + STIFFNESS * bending)).mean(),
            "divergence": (trust * decoded.divergence).mean(),
            "prediction": SUPERVISION * errors.sum(),
        }
        if missing.any():
            losses["mechanisms"] = self._mechanism_loss(readings, standard, missing)
        if progress > WARM_UP and torch.rand(()) < REGULARISED_SHARE:
            losses["counterfactual"] = self._counterfactual_loss(images, decoded, standard)
        return {name: loss / 100 for name, loss in losses.items()}

    def _mechanism_loss(
        self, readings: Sequence[torch.Tensor], standard: torch.Tensor, missing: torch.Tensor
    ) -> torch.Tensor:
        """An observed value trains its mechanism. An imputed one is drawn to it, by their KL."""
        conditioning, total = self.model.conditioning, standard.new_zeros(())
        for n, mechanism in conditioning.each():
            context, reading = conditioning.context(standard, n), readings[n]
            if isinstance(mechanism, Discrete):
                guess, prior = reading.log_softmax(1), mechanism.log_chances(context)
                fit = -prior.gather(1, standard[:, n, None].long())[:, 0]
                divergence = (guess.exp() * (guess - prior.detach())).sum(1)
            else:
                mean, sd = reading[:, 0], reading[:, 1].exp().detach()
                value = torch.where(
                    missing[:, n], mean + sd * torch.randn_like(mean), standard[:, n]
                )
                fit = divergence = -mechanism.log_prob(value, context)
            total = total + torch.where(missing[:, n], divergence, fit).mean()
        return total

    def _counterfactual_loss(
        self, images: torch.Tensor, decoded: Decoded, standard: torch.Tensor
    ) -> torch.Tensor:
        """Decode a counterfactual, whose variables and latents the encoder should recover."""
        model, encoder = self.model, self.model.vae.encoder
        with torch.no_grad():
            do, n = torch.full_like(standard, torch.nan), int(torch.randint(standard.shape[1], ()))
            do[:, n] = standard[:, n].roll(1)
            changed = model.conditioning.counterfactual(standard, do)
        variables = model.coding.features(changed)
        latents = [latent.detach() for latent in decoded.latents]
        edited = model.vae.decode(latents, variables).image + (images - decoded.image).detach()
        encoder.requires_grad_(False)
        features = encoder.features(edited)
        errors = encoder.errors(encoder.read(features[-1]), changed).sum(1).mean()
        encoder.requires_grad_(True)
        top = model.vae.top_posterior(torch.cat([features[-1], variables], 1)).chunk(2, 1)[0]
        return 3 * errors + (top - latents[0]).square().sum(1).mean() / 2
