"""The command that builds an atlas."""

from pathlib import Path
from typing import Any

import click

from scar_datasets.cli import options
from scar_datasets.errors import require_extra


@click.group()
def atlas() -> None:
    """Build an atlas from your own scans."""


@atlas.command()
@click.option("--template", required=True, type=options.FILE, help="A skull-stripped T1 template.")
@click.option("--scans", required=True, type=options.FOLDER, help="Skull-stripped T1 scans.")
@click.option("--labels", type=options.FILE, help="The template's labels, hard or posteriors.")
@click.option("--names", type=options.FILE, help="Rows of id and name.  [default: SynthSeg's]")
@click.option(
    "--modes",
    default=64,
    show_default=True,
    type=click.IntRange(1, 512),
    help="Components to keep.",
)
@click.option(
    "--credits", type=options.FILE, help="Licence and credits, as text for dataset cards."
)
@options.workers
@options.output("The atlas file to write.")
@options.force
def build(credits: Path | None, **arguments: Any) -> None:
    """Register scans to a template, and fit a model of how their anatomy varies.

    Without --labels, the template's labels are fused from label maps beside the scans, named like
    X_aseg.nii.gz for X_T1.nii.gz, or as FreeSurfer, BIDS or nnU-Net keep them. Run the same
    command again to resume.
    """
    require_extra("torch", "torch", "monai")
    from scar_datasets.atlas_build.build import build_atlas

    text = credits.read_text("utf-8-sig", errors="replace") if credits else ""
    report = build_atlas(**arguments, credits=text)
    for name, score in report.left_out.items():
        click.echo(
            f"Warning: {name} registered badly (score {score:.2f}) and was left out.", err=True
        )
    for warning in report.warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"Wrote {report.atlas.path} from {len(report.used)} scans. Look at {report.sheet}.")
