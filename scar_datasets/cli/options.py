"""Options that several commands share."""

import os
import re
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any

import click

from scar_datasets.outputs.claims import Outputs

Decorator = Callable[[Any], Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_IMAGE_CELL = re.compile(r"""(?<![^,;\t\n"])[^,;\t\n"]+\.(?:png|npy|nii\.gz)""")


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


force = click.option(
    "--force", is_flag=True, help="Replace files that this command did not write, or you edited."
)


def claimed_output(what: str, outputs: Outputs) -> Decorator:
    """Add `-o` and `--force`, and run the command under a claim on its `outputs`.

    The command is passed `output` alone. An output file of `-` is standard output.
    """
    folder = outputs.names is not None

    def decorate(command: Any) -> Any:
        @output(what, folder=folder)
        @force
        @wraps(command)
        def claiming(force: bool, **given: Any) -> Any:
            if not folder and str(given["output"]) == "-":
                return command(**given)
            with outputs.claim(given["output"], inputs=input_files(), force=force):
                return command(**given)

        return claiming

    return decorate


def input_files() -> list[Path]:
    """The files that the running command's arguments and options name, apart from its output."""
    context, found = click.get_current_context(), []
    for parameter in context.command.params:
        given = context.params.get(parameter.name or "") if parameter.name != "output" else None
        for value in given if isinstance(given, list | tuple) else [given]:
            is_source = isinstance(value, str) and isinstance(parameter, click.Argument)
            if is_source or isinstance(value, Path) or (isinstance(value, str) and "." in value):
                found += [str(value), str(value).rpartition(":")[0]]  # FILE.py:FUNCTION
    files = [Path(name) for name in map(os.path.expanduser, found) if os.path.isfile(name)]  # noqa: PTH113
    return [*files, *(image for path in files for image in _images_listed_in(path))]


def _images_listed_in(table: Path) -> Iterator[Path]:
    """Wherever the paths in a table may lead: from its own folder, or from the current one."""
    if table.suffix.lower() in (".csv", ".tsv"):
        for cell in _IMAGE_CELL.findall(table.read_text("utf-8-sig", errors="ignore")):
            beside = table.parent / cell.strip()
            yield beside if os.path.isfile(beside) else Path(cell.strip())  # noqa: PTH113


workers = click.option(
    "--workers", type=click.IntRange(1), help="Processes to use.  [default: one for each core]"
)
