"""The command that applies effects to one scan."""

from pathlib import Path
from typing import Any

import click

from scar_datasets.cli import options
from scar_datasets.outputs.claims import Outputs

MAPS = ("labels", "displacement", "lesions", "tumor", "parcels")
"""Spelt out, since importing the effects would slow `--help` down."""
EDITED = Outputs("edit", beside=[*(f"_{key}.nii.gz" for key in MAPS), "_volumes.csv"])


@click.command()
@click.argument("image", metavar="T1", type=options.FILE)
@click.option("--labels", type=options.FILE, required=True, help="The scan's regions.")
@options.interventions(
    "--do", "A region or a setting, and its value or equation. May be repeated.", required=True
)
@click.option("--seed", type=int, default=0, help="Chooses what is random, such as a tumor's site.")
@click.option(
    "--neighbours", type=click.Choice(["held", "free"]), default="held", show_default=True
)
@options.claimed_output("The edited scan, such as OUT.nii.gz.", EDITED)
def edit(output: Path, **arguments: Any) -> None:
    """Apply effects to the scan T1, on its own grid, with its header, skull and intensity scale.

    Beside the output go its labels, its displacement, any effect's own map, and its volumes.
    """
    from scar_datasets.editing.edit import edit
    from scar_datasets.editing.scan_file import save
    from scar_datasets.outputs.files import write

    if not output.name.endswith((".nii", ".nii.gz", ".mgz")):
        raise click.BadParameter("It should end in .nii.gz, .nii or .mgz.", param_hint="--output")
    result, stem = edit(**arguments), Path(output.name.removesuffix(".gz")).stem
    save(result["image"], output)
    for key in filter(result.__contains__, MAPS):
        save(result[key], output.with_name(f"{stem}_{key}.nii.gz"))
    rows = [f"{n},{result['baseline'][n]:.4f},{ml:.4f}\n" for n, ml in result["volumes"].items()]
    table = "".join(["region,baseline_ml,volume_ml\n", *rows])
    write(output.with_name(f"{stem}_volumes.csv"), table.encode())
    for name, value in result["variables"].items():
        was = f", from {result['baseline'][name]:.4g} ml" if name in result["baseline"] else ""
        click.echo(f"{name} is {value:.4g}{was}.")
