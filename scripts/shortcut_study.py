"""Train a small 3D network on `scar/shortcut` with each bias, and on the same people without it.

It reports each network's accuracy in the two groups of the test split, and how much of its
SmoothGrad map lies where the disease and the bias truly are. Seeds change the network's start and
the order of its batches; the people stay the same.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

import scar_datasets as scar
from scar_datasets.cli import options
from scar_datasets.outputs import Outputs
from scar_models.outputs import report_files
from scar_models.reports import write_report
from scar_models.scoring import score_saliency

RESOLUTION, BATCH = 4, 32
NO_SHAPE, NO_GAIN = {"shape.right_putamen": 0}, {"intensity.right_putamen": 1}
BIASES = {"none": NO_SHAPE | NO_GAIN, "shape": NO_GAIN, "intensity": NO_SHAPE}
"""The interventions that leave each bias alone in the recipe."""
SMOOTHING, NOISY_COPIES = 0.03, 8


class Network(nn.Module):
    """Three strided convolutions and a linear layer, on an image less the training set's mean."""

    def __init__(self, images: torch.Tensor) -> None:
        super().__init__()
        self.mean, self.scale = images.mean(0), images.var(0).mean().sqrt()
        layers = []
        for before, after in ((1, 8), (8, 16), (16, 16)):
            layers += [nn.Conv3d(before, after, 3, 2, 1), nn.ReLU()]
        features = after * int(np.prod(np.ceil(np.divide(images.shape[2:], 8))))
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.3), nn.Linear(features, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers((images - self.mean) / self.scale)[:, 0]


def render(cohort: scar.Cohort) -> tuple[dict[str, torch.Tensor], pd.DataFrame]:
    """Each bias's images, and the table. Only group 1 has a bias, so the rest are rendered once."""
    table = cohort.table(columns=["group", "disease"])
    images = {
        bias: torch.empty(len(cohort), *cohort.schema.voxel_shapes["image"]) for bias in BIASES
    }
    for subject, group in enumerate(table["group"]):
        for bias, do in BIASES.items():
            if group or bias == "none":
                image = torch.from_numpy(cohort.lazy(subject, do)["image"])
            images[bias][subject] = image
    return images, table


def train(images: torch.Tensor, disease: pd.Series, seed: int, epochs: int) -> Network:
    torch.manual_seed(seed)
    network, targets = Network(images), torch.tensor(disease.to_numpy(np.float32))
    batches = [part for _ in range(epochs) for part in torch.randperm(len(images)).split(BATCH)]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=len(batches))
    for batch in batches:
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(
            network(images[batch]), targets[batch]
        ).backward()
        optimiser.step()
        schedule.step()
    return network.eval()


@torch.no_grad()
def rates(network: Network, images: torch.Tensor, table: pd.DataFrame) -> dict[str, float]:
    """In percent. A gap is group 1's rate less group 0's."""
    called = torch.cat([network(part) for part in images.split(BATCH)]).numpy() > 0
    positive = table.assign(called=100 * called).groupby(["disease", "group"])["called"].mean()
    return {
        "accuracy": 100 * np.mean(called == table["disease"]),
        "gap_in_true_positives": positive[1, 1] - positive[1, 0],
        "gap_in_false_positives": positive[0, 1] - positive[0, 0],
    }


def smoothgrad(network: Network, images: torch.Tensor, sample: dict) -> torch.Tensor:
    """The mean gradient over noisy copies of the image that this network was tested on."""
    image, generator = images[sample["id"]], torch.Generator().manual_seed(sample["id"])
    noisy = image + SMOOTHING * torch.randn(NOISY_COPIES, *image.shape, generator=generator)
    return torch.autograd.grad(network(noisy.requires_grad_()).sum(), noisy)[0].mean(0)


def over_seeds(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    def spread(values: pd.Series) -> str:
        ends = f" ({values.min():.3g} to {values.max():.3g})" if len(values) > 1 else ""
        return f"{values.mean():.3g}{ends}".replace("-", "−")

    return table.drop(columns="seed").groupby([*keys], sort=False).agg(spread).reset_index()


def locate_saliency(
    cohort: scar.Cohort, bias: str, explainers: dict[str, Callable]
) -> pd.DataFrame:
    """The networks with and without one bias, against the true maps of it and of the disease."""
    own = {name: run for name, run in explainers.items() if name.split()[0] in (bias, "none")}
    scores = score_saliency(own, cohort).groupby(["cause", "map"], sort=False)[["share", "auc"]]
    means = scores.mean().reset_index()
    means[["map", "seed"]] = means["map"].str.split(expand=True)
    means["map"] = means["map"].replace({bias: "with the bias", "none": "without it"})
    return means.assign(bias=bias, share=100 * means["share"])


@click.command(help=__doc__)
@options.claimed_output(
    "The folder for the report.", Outputs("shortcut-study", report_files("gaps", "saliency"))
)
@click.option("--source", default="scar/shortcut", show_default=True, help="Or a variant of it.")
@click.option("--size", default=600, show_default=True, help="Subjects in each split.")
@click.option("--explained", default=40, show_default=True, help="Test subjects with a map.")
@click.option("--epochs", default=10, show_default=True)
@click.option("--seeds", default=3, show_default=True)
def main(output: Path, source: str, size: int, explained: int, epochs: int, seeds: int) -> None:
    open_split = partial(scar.Cohort, source, resolution=RESOLUTION)
    training, known = render(open_split("train", size=size))
    testing, table = render(open_split("test", size=size))
    gaps, explainers = [], {}
    for bias in BIASES:
        for seed in range(seeds):
            network = train(training[bias], known["disease"], seed, epochs)
            gaps.append({"bias": bias, "seed": seed, **rates(network, testing[bias], table)})
            explainers[f"{bias} {seed}"] = partial(smoothgrad, network, testing[bias])
            click.echo(f"Trained with the bias {bias!r} and seed {seed}", err=True)
    saliency = pd.concat(
        locate_saliency(open_split("test", size=min(explained, size), do=do), bias, explainers)
        for bias, do in BIASES.items()
        if bias != "none"
    )
    tables = {
        "gaps": over_seeds(pd.DataFrame(gaps), "bias"),
        "saliency": over_seeds(saliency, "bias", "cause", "map"),
    }
    click.echo(write_report(output, tables, {"size": size, "epochs": epochs, "seeds": seeds}))
    click.echo(f"\n{time.process_time() / 60:.1f} minutes of CPU time")


if __name__ == "__main__":
    main()
