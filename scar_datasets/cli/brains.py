"""The command that opens a bank of real brains."""

import click


@click.command()
@click.argument("source")
def brains(source: str) -> None:
    """Prepare SOURCE, which is colin27, oasis, ixi or a folder of scans, and list who is who.

    Recipes prepare their brains too. After this, datasets that were made from the same scans can
    render counterfactuals on this machine.
    """
    from scar_datasets.brains.sources import open_bank

    if not (bank := open_bank(source)):
        raise click.BadParameter("The template is no real brain.", param_hint="SOURCE")
    click.echo("person\tin stored datasets\tscan")
    for scan, stored in zip(bank.scans, bank.without_names().scans, strict=True):
        click.echo(f"{scan.person}\t{stored.person}\t{scan.files.image if scan.files else source}")
    notes = [f"{len(bank.scans)} scans of {len(bank.people)} people are ready."]
    notes += [f"Their cortex has {bank.parcellation} parcels."] * bool(bank.parcellation)
    for name, (_, levels, problem) in bank.columns.items():
        codes = ", ".join(f"{code} is {level}" for code, level in enumerate(levels))
        notes.append(f"{name}: {problem or codes or 'a number'}")
    notes += [bank.terms.summary] if bank.terms else []
    click.echo("\n".join(notes), err=True)
