"""Train a generator on partly labelled images (after Ibrahim, Warr and Kamnitsas)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from scar_datasets.errors import ScarError
from scar_loaders.image_table import ImageTable, TableBatches
from scar_models import training
from scar_models.augment.generator import Generator
from scar_models.augment.mechanisms import Discrete
from scar_models.augment.vae import Decoded

LEARNING_RATE = 3e-3
PIXEL_SD = 0.12
"""The likelihood's spread. It is wide, so that the decoder prefers the variables to the latents."""
SUPERVISION, STIFFNESS = 30.0, 0.15
HEAD_START, PRUNING = 0.1, 1.15e-3
"""The share of training in which only affine effects act; then, how fast weak effects fade."""
WARM_UP, REGULARISE_EVERY = 0.4, 0.25


def train(
    table: ImageTable,
    folder: Path,
    plan: training.Plan,
    conditioning: str = "causal",
    *,
    batch_size: int = 32,
    view: Mapping[str, Any] | None = None,
) -> Generator:
    """Train with the table's graph, or resume the run in `folder`. The model keeps `view`."""
    labelled = ~np.isnan(table.values)
    if (labelled.sum(axis=0) < 2).any():
        raise ScarError(
            f"{table.columns[labelled.sum(axis=0).argmin()].name} needs at least two labelled rows."
        )
    accelerator = training.start(plan)
    model = Generator(table.shape, table.columns, table.edges, conditioning, view)
    model.coding.fit(table.values)
    model.vae.template.data[:] = model.vae.encoder.centre_on(table).template
    model.fit_conditioning(table.values)
    complete = model.coding.features(
        model.coding.standard(torch.tensor(table.values[labelled.all(axis=1)]))
    )
    if len(complete) > 2 * complete.shape[1]:
        model.vae.precision[:] = torch.linalg.inv(
            complete.T @ complete / len(complete) + 0.02 * model.vae.precision
        )

    # Labelled rows are repeated until they are a third of the stream, so each batch has some.
    some = np.flatnonzero(labelled.any(axis=1))
    repeats = max(round((len(table) - len(some)) / 2 / len(some)) - 1, 0)
    stream = table.take(np.concatenate([np.arange(len(table)), np.tile(some, repeats)]))
    images, values = (x.to(accelerator.device) for x in table.batch(slice(32)))

    def validate() -> dict[str, float]:
        """Also measure the fine noise that the decoder leaves out, which sampling puts back."""
        missed = images - model.reconstruct(images, values)[1].image
        model.grain[...] = (
            missed.diff(dim=2)[images[:, :, 1:] > 0.05].abs().median().nan_to_num() * 1.48 / 2**0.5
        )
        return {"reconstruction_error": float(missed.abs().mean())}

    settings = {
        "data": table.digest,
        "conditioning": conditioning,
        "edges": model.edges,
        "batch_size": batch_size,
    }
    batches = TableBatches(stream, batch_size, plan.seed)
    training.fit(
        accelerator,
        _Objective(model),
        batches,
        plan,
        folder,
        settings=settings,
        export=model.save,
        validate=validate,
    )
    return model.eval()


class _Objective(nn.Module):
    def __init__(self, model: Generator) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Sequence[torch.Tensor], progress: float) -> dict[str, torch.Tensor]:
        model, encoder, (images, values) = self.model, self.model.vae.encoder, batch
        if progress > HEAD_START:
            model.vae.prune(PRUNING * (1.05 - progress))
        observed = model.coding.standard(values)
        missing, features = observed.isnan(), encoder.features(images)
        readings = encoder.read(features[-1])
        standard = torch.where(missing, encoder.best(readings).detach(), observed)
        trust = torch.where(
            missing, encoder.confidence(readings).detach() * min(progress / WARM_UP, 1), 1
        ).mean(1)

        decoded = model.vae.infer(
            features,
            model.coding.features(standard),
            sample=True,
            freedom=min(max(progress / HEAD_START - 1, 0), 1),
        )
        misfit = (decoded.image - images).square().flatten(1).sum(1) / (2 * PIXEL_SD**2)
        bending = sum(
            decoded.shift.diff(dim=axis).square().reshape(len(images), -1).sum(1)
            for axis in range(2, images.ndim)
        )
        losses = {
            "reconstruction": (trust * (misfit + STIFFNESS * bending)).mean(),
            "divergence": (trust * decoded.divergence).mean(),
            "prediction": (
                SUPERVISION
                * (encoder.errors(readings, observed).sum(0) / (~missing).sum(0).clamp(min=1)).sum()
            ),
        }
        if missing.any():
            losses["mechanisms"] = self._mechanisms(readings, standard, missing)
        if progress > WARM_UP and torch.rand(()) < REGULARISE_EVERY:
            losses["counterfactual"] = self._cycle(images, decoded, standard)
        return {name: loss / 100 for name, loss in losses.items()}

    def _mechanisms(
        self, readings: Sequence[torch.Tensor], standard: torch.Tensor, missing: torch.Tensor
    ) -> torch.Tensor:
        """An observed value trains its mechanism. An imputed one is drawn to it, by their KL."""
        conditioning, total = self.model.conditioning, standard.new_zeros(())
        for n, (mechanism, reading) in enumerate(
            zip(conditioning.mechanisms, readings, strict=True)
        ):
            context = conditioning.context(standard, n)
            if isinstance(mechanism, Discrete):
                guess, prior = reading.log_softmax(1), mechanism.log_chances(context)
                fit, divergence = (
                    -prior.gather(1, standard[:, n, None].long())[:, 0],
                    (guess.exp() * (guess - prior.detach())).sum(1),
                )
            else:
                drawn = reading[:, 0] + reading[:, 1].exp().detach() * torch.randn_like(
                    reading[:, 0]
                )
                fit = divergence = -mechanism.log_prob(
                    torch.where(missing[:, n], drawn, standard[:, n]), context
                )  # type: ignore[operator]
            total = total + torch.where(missing[:, n], divergence, fit).mean()
        return total

    def _cycle(
        self, images: torch.Tensor, decoded: Decoded, standard: torch.Tensor
    ) -> torch.Tensor:
        """Decode a counterfactual, whose variables and latents the encoder should recover."""
        model, encoder = self.model, self.model.vae.encoder
        with torch.no_grad():
            do, n = torch.full_like(standard, torch.nan), int(torch.randint(standard.shape[1], ()))
            do[:, n] = standard[:, n].roll(1)
            changed = model.conditioning.counterfactual(standard, do)
        variables, latents = (
            model.coding.features(changed),
            [latent.detach() for latent in decoded.latents],
        )
        edited = model.vae.decode(latents, variables).image + (images - decoded.image).detach()
        encoder.requires_grad_(False)
        features = encoder.features(edited)
        errors = encoder.errors(encoder.read(features[-1]), changed).sum(1).mean()
        encoder.requires_grad_(True)
        top = model.vae.top_posterior(torch.cat([features[-1], variables], 1)).chunk(2, 1)[0]
        return 3 * errors + (top - latents[0]).square().sum(1).mean() / 2
