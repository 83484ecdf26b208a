"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _interventions(_context: Any, _option: Any, items: tuple[str, ...]) -> dict[str, str] | None:
    do: dict[str, str] = {}
    for item in items:
        name, _, equation = (part.strip() for part in item.partition("="))
        if not name or not equation:
            raise click.BadParameter(f"{item!r} should be NAME=VALUE, as in A=90.")
        if name in do:
            raise click.BadParameter(f"{name} is set twice.")
        do[name] = equation
    return do or None


def comma_list(_context: Any, _option: Any, text: str | None) -> list[str] | None:
    """The callback of an option that takes names with commas."""
    return [name.strip() for name in text.split(",") if name.strip()] if text else None


def interventions(flag: str, what: str, *, required: bool = False) -> Decorator:
    """An option like `--do A=90` that may be repeated, and gives a dictionary."""
    return click.option(
        flag,
        required=required,
        multiple=True,
        metavar="NAME=VALUE",
        callback=_interventions,
        help=what,
    )


_COHORT = {
    "split": click.option("--split", help="The name of a split."),
    "size": click.option("--size", type=int, help="Subjects in a split.  [default: the recipe's]"),
    "seed": click.option("--seed", type=int, help="Chooses the population.  [default: 0]"),
    "resolution": click.option("--resolution", type=float, help="Voxel size in mm.  [default: 1]"),
    "spread": click.option(
        "--spread", type=float, help="Variation in anatomy; real adults have 1."
    ),
    "do": interventions(
        "--do", "Replace an equation with a number or another equation. May be repeated."
    ),
}


def cohort_options(*names: str) -> Decorator:
    """Add the named keyword arguments of `Cohort` as options; by default, all of them."""

    def decorate(command: Any) -> Any:
        for name in reversed(names or _COHORT):
            command = _COHORT[name](command)
        return command

    return decorate


def output(what: str, *, folder: bool = False) -> Decorator:
    kind = click.Path(file_okay=not folder, dir_okay=folder, path_type=Path)
    return click.option("-o", "--output", required=True, type=kind, help=what)


workers = click.option(
    "--workers", type=click.IntRange(1), help="Processes to use.  [default: one for each core]"
)
