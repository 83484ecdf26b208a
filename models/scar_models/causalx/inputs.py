"""From samples to the network's input: normalisation, and augmentation for training."""

import numpy as np
import torch
import torchio as tio
from torch.nn import functional

from scar_datasets import LazySample, Sample
from scar_datasets.effects import Movement, slicing_matrix
from scar_datasets.render import Window
from scar_loaders.views import Patches, overview_step

MODALITY_DROPOUT = 0.12
MISREGISTRATION_MM = 2


def normalise(image: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Z-score each channel by the brain of `reference`, or its own. The background stays 0.

    The mean and spread come from percentiles, so that a large tumor does not shift them.
    """
    out, reference = np.zeros_like(image), image if reference is None else reference
    for target, channel, whole in zip(out, image, reference, strict=True):
        if (brain := whole[whole > 0]).size:
            low, middle, high = np.percentile(brain, [10, 50, 90]).astype(np.float32)
            scores = (channel - middle) / max((high - low) / 2, middle / 100)
            np.copyto(target, np.clip(scores, -6, 10), where=channel > 0)
    return out


class NormalisedPatches(Patches):
    """Patches that are normalised by their subject's whole brain."""

    def read(self, sample: LazySample, windows: list[Window], keys: object = None) -> Sample:
        patch = sample.voxels(windows[0])
        brain = sample.overview(overview_step(sample.schema))["image"]
        return {
            "image": normalise(patch["image"], brain),
            "tumor": patch["tumor"],
            "brain": patch["image"] > 0,
        }


class Augment:
    """The paper's augmentation, and the ways in which clinical scans differ between contrasts."""

    def __init__(self) -> None:
        affine = tio.RandomAffine(scales=0.15, degrees=15, default_pad_value=0, p=0.08)
        elastic = tio.RandomElasticDeformation(5, max_displacement=4, locked_borders=1, p=0.01)
        gamma, noise = tio.RandomGamma(0.2, p=0.2), tio.RandomNoise(std=0.15, p=0.3)
        self._spatial = tio.Compose([tio.RandomFlip(axes=(0, 1, 2)), affine, elastic], copy=False)
        self._intensity = tio.Compose([gamma, noise], copy=False)

    def __call__(self, patch: Sample) -> Sample:
        brain = torch.from_numpy(patch["brain"])
        channels = map(_vary_intensity, torch.from_numpy(patch["image"]), brain)
        image = torch.stack([*map(_vary_geometry, channels)])
        image = self._intensity(image) * brain
        if torch.rand(()) < MODALITY_DROPOUT:
            image[int(torch.randint(len(image), ()))] = 0
        subject = tio.Subject(
            image=tio.ScalarImage(tensor=image),
            tumor=tio.LabelMap(tensor=torch.from_numpy(patch["tumor"])),
        )
        subject = self._spatial(subject)
        return {"image": subject.image.data, "tumor": subject.tumor.data.byte()}


def _vary_intensity(channel: torch.Tensor, brain: torch.Tensor) -> torch.Tensor:
    """Give one contrast its own gain, shading, grain and rim."""
    gain, offset, shading, grain, rim = torch.rand(5).tolist()
    image, shape = channel[None, None], channel.shape

    def enlarged(coarse: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(coarse, shape, mode="trilinear")

    def smooth_noise(side: float | torch.Tensor) -> torch.Tensor:
        return enlarged(torch.randn(1, 1, *[int(side)] * 3))

    image = image * (0.7 + 0.65 * gain) + 0.6 * (offset - 0.5)
    if shading < 0.6:
        image = image + 0.8 * shading * smooth_noise(torch.randint(2, 5, ()))
    if grain < 0.5:
        image = image + 0.8 * grain * smooth_noise(shape[0] / (1.5 + 3 * torch.rand(())))
    if rim < 0.3:
        outside = functional.avg_pool3d((~brain)[None, None].float(), 4)
        strength = 2 * torch.randn(()) + 3 * torch.randn(outside.shape)
        image = image + enlarged(outside * strength).clamp(-3, 3)
    return image[0, 0]


def _vary_geometry(channel: torch.Tensor) -> torch.Tensor:
    """Give one contrast the generator's thick slices, along any axis, and its misregistration.

    They are applied to the patch, and not by the recipe, so that real cases get them too.
    """
    thick, offset, moved = torch.rand(3).tolist()
    if thick < 0.4:
        axis, thickness = int(torch.multinomial(torch.tensor([0.2, 0.2, 0.6]), 1)), 1.5 + 12 * thick
        matrix = slicing_matrix(np.arange(channel.shape[axis]) + offset * thickness, 1, thickness)
        matrix /= matrix.sum(axis=1, keepdims=True)  # Outer slices reach past the patch.
        channel = (channel.movedim(axis, -1) @ torch.from_numpy(matrix.T)).movedim(-1, axis)
    if moved < 0.15:
        movement = Movement.draw(("patch", int(torch.randint(2**31, ()))), MISREGISTRATION_MM)
        channel = torch.from_numpy(movement.resample(channel.numpy()))
    return channel
