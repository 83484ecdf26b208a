"""The commands of counterfactual augmentation."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from scar_datasets.cli import options
from scar_models import outputs
from scar_models.cli import import_function, training_options

_MODEL = click.option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    help="A checkpoint or a training folder.  [default: the one for scar/dementia]",
)
_PATIENT = click.option(
    "--patient", help="The CSV's column of patients.  [default: found by its name, or in the paths]"
)
_SIZE = click.option("--size", type=click.IntRange(2), help="Use only this many rows.")


@click.group()
def augment() -> None:
    """Rebalance data with counterfactual images.

    SOURCE is a recipe, a stored dataset, or a CSV of image paths and variables.
    """


@augment.command()
@click.argument("source", default="scar/dementia")
@options.output("The folder for the model, its log and its state.", folder=True)
@options.force
@click.option(
    "--conditioning",
    type=click.Choice(["causal", "undirected", "deterministic"]),
    default="causal",
    show_default=True,
)
@click.option(
    "--graph",
    type=options.FILE,
    help="Lines like `age -> disease`, in place of the dataset's graph.",
)
@click.option(
    "--variables",
    callback=options.comma_list,
    help="Names with commas.  [default: all but the dotted settings]",
)
@_PATIENT
@_SIZE
@click.option(
    "--slices",
    help="Axial planes with commas, or `none` for 3D.  [default: ventricles and hippocampi]",
)
@click.option(
    "--resolution", type=float, default=2, show_default=True, help="Voxel size of simulated images."
)
@click.option(
    "--side",
    type=click.IntRange(8, 1024),
    default=96,
    show_default=True,
    help="The longest side of a CSV's images.",
)
@click.option("--batch-size", type=click.IntRange(2), default=32, show_default=True)
@training_options(steps=1500, learning_rate=3e-3)
def train(
    source: str,
    output: Path,
    conditioning: str,
    graph: Path | None,
    size: int | None,
    slices: str | None,
    batch_size: int,
    plan: Any,
    force: bool,
    **view: Any,
) -> None:
    """Train a generator on the train split of SOURCE. Run it again to resume."""
    from scar_loaders.views import parse_planes
    from scar_models.augment.sources import Source
    from scar_models.augment.train import train

    outputs.TRAINING.check(output, inputs=options.input_files(), force=force)
    data = Source(source, graph=str(graph) if graph else None, **view)
    if slices:
        data = replace(data, slices=() if slices.lower() == "none" else parse_planes(slices))
    if not data.is_simulated and not graph and conditioning != "deterministic":
        raise click.UsageError(f"The {conditioning} conditioning of a CSV needs --graph.")
    table = data.read("train", size, parallel=True, progress=True)
    train(table, output, plan, conditioning, batch_size=batch_size, view=data.view, force=force)


@augment.command()
@click.argument("source", default="scar/dementia")
@options.claimed_output("The folder for images, tables and the sheet.", outputs.SYNTHETIC_IMAGES)
@click.option(
    "--balance",
    required=True,
    metavar="TARGET,ATTRIBUTE",
    callback=options.comma_list,
    help="Two categorical variables; the first is changed.",
)
@click.option(
    "--mode",
    type=click.Choice(["counterfactual", "sampling"]),
    default="counterfactual",
    show_default=True,
)
@_MODEL
@_PATIENT
@_SIZE
@click.option("--seed", default=0, type=click.IntRange(0, 2**32))
def generate(
    source: str,
    output: Path,
    balance: list[str],
    mode: str,
    model: Path | None,
    patient: str | None,
    size: int | None,
    seed: int,
) -> None:
    """Write one synthetic image for each labelled one in the train split, at the inverse bias."""
    from scar_models.augment.export import export
    from scar_models.augment.rebalance import labelled, rebalance

    if len(balance or ()) != 2:
        raise click.BadParameter("--balance takes two variables, as in disease,sex.")
    (target, attribute), (generator, read) = balance, _open(model, source, patient)
    real = labelled(read("train", size), target, attribute)
    synthetic = rebalance(generator, real, target, attribute, mode, seed)
    export(real, synthetic, target, output)
    click.echo(f"Wrote {len(real)} synthetic images. Look at {output / 'sheet.png'}.")


@augment.command()
@click.argument("source", default="scar/dementia")
@options.claimed_output("The folder for the table.", outputs.GENERATOR_EVALUATION)
@_MODEL
@_PATIENT
@_SIZE
@click.option(
    "--steps",
    default=600,
    show_default=True,
    type=click.IntRange(1),
    help="Training steps of the predictor.",
)
def evaluate(
    source: str, output: Path, model: Path | None, patient: str | None, size: int | None, steps: int
) -> None:
    """Judge counterfactuals without true pairs: a separate predictor reads their variables."""
    from scar_models.augment.behaviour import without_truth
    from scar_models.augment.predictor import fit_predictor
    from scar_models.reports import write_report

    generator, read = _open(model, source, patient)
    train, test = read("train", size), read("test", size)
    train = train if train.edges else replace(train, edges=tuple(generator.edges))
    table = without_truth(generator, fit_predictor(train, steps, 0), train, test)
    if left_out := table.attrs["left_out"]:
        click.echo(f"Left out {left_out} test images of patients that the model was trained on.")
    click.echo(write_report(output, {"readings": table}, {"conditioning": generator.kind}))


@augment.command()
@click.argument("config", default="dementia")
@options.claimed_output("The folder for runs, tables and plots.", outputs.STUDY)
@click.option("--quick", is_flag=True, help="One seed, on less data.")
@click.option(
    "--embedding", metavar="FILE.py:FUNCTION", help="Your own function from images to vectors."
)
def study(config: str, output: Path, quick: bool, embedding: str | None) -> None:
    """Run the bias study of CONFIG: a YAML file, `dementia` or `paper`. Run it again to resume."""
    from scar_models.augment.study import run_study
    from scar_models.augment.study_config import Study

    settings = Study.load(config)
    settings = settings.quick() if quick else settings
    embed = import_function(embedding) if embedding else None
    run_study(settings, output, embedding=embed, parallel=True, progress=True)
    click.echo((output / "report.md").read_text("utf-8"))


def _open(model: Path | None, source: str, patient: str | None) -> tuple[Any, Any]:
    """A generator, and a function that reads a split as that generator was trained to see it."""
    from scar_models.augment.generator import Generator
    from scar_models.augment.sources import Source
    from scar_models.training import best_device

    generator = Generator.load(model).to(best_device())
    data = Source(source, side=generator.vae.shape[1:], patient=patient, **generator.view)

    def read(split: str, size: int | None) -> Any:
        columns = generator.coding.columns
        table = data.read(split, size, columns=columns, parallel=True, progress=True)
        if table.shape != generator.vae.shape:
            raise click.UsageError(
                f"The model takes images of shape {generator.vae.shape}, not {table.shape}."
            )
        return table

    return generator, read
