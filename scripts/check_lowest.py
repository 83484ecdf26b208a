"""Run the tests on the lowest version of each dependency that pyproject.toml allows.

It needs `uv`, and passes its other arguments to pytest. torch is the exception: its version is
--torch, which pip installs, so that pip's settings can choose a CPU build.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from itertools import chain
from pathlib import Path

import click
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def lowest_requirements() -> list[str]:
    """Each dependency at exactly its lower bound, and the development tools as they are listed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    lines = extras.pop("dev")
    for needed in map(Requirement, chain(project["dependencies"], *extras.values())):
        if needed.name not in (project["name"], "torch"):
            if not any(bound.operator == ">=" for bound in needed.specifier):
                raise click.ClickException(f"{needed} has no lower bound.")
            needed.specifier &= ",".join(
                f"=={bound.version}" for bound in needed.specifier if bound.operator == ">="
            )
            lines.append(str(needed))
    return lines


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.option("--torch", default="2.13.0", show_default=True)
@click.option("--venv", type=Path, help="Keep the environment here.  [default: a scratch folder]")
@click.argument("pytest_arguments", nargs=-1, type=click.UNPROCESSED)
def main(torch: str, venv: Path | None, pytest_arguments: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        python = (venv or Path(scratch, "venv")).absolute() / "bin/python"
        # torch's requirement is overridden by one that never applies, so uv leaves it alone.
        overrides = Path(scratch, "overrides.txt")
        overrides.write_text("torch; sys_platform == 'never'\n")
        install = ["uv", "pip", "install", "-q", "--python", python, "--overrides", overrides]
        for command in (
            [sys.executable, "-m", "venv", python.parents[1]],
            [python, "-m", "pip", "install", "-q", "--no-compile", f"torch=={torch}"],
            [*install, *lowest_requirements(), "-e", ROOT],
            [python, "-m", "pytest", "-q", *pytest_arguments],
        ):
            path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
            if status := subprocess.call(command, cwd=ROOT, env=os.environ | {"PATH": path}):
                sys.exit(status)


if __name__ == "__main__":
    main()
