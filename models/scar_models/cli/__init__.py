"""The model commands of `scar`, which mounts them by name."""

import pkgutil
import sys
from functools import wraps
from pathlib import Path
from typing import Any

import click

from scar_datasets import require_extra
from scar_datasets.cli.options import Decorator


def training_options(*, steps: int, learning_rate: float) -> Decorator:
    """Add the options of a training `Plan`, and pass the command that `plan`."""

    def decorate(command: Any) -> Any:
        @click.option("--steps", default=steps, show_default=True, type=click.IntRange(1))
        @click.option(
            "--learning-rate",
            default=learning_rate,
            show_default=True,
            type=click.FloatRange(0, 1, min_open=True),
        )
        @click.option(
            "--precision",
            type=click.Choice(["auto", "bf16", "fp16", "no"]),
            default="auto",
            help="Mixed precision; auto uses it on CUDA.",
        )
        @click.option("--seed", default=0, show_default=True, type=click.IntRange(0, 2**32))
        @click.option(
            "--save-every",
            default=200,
            show_default=True,
            type=click.IntRange(1),
            help="Steps between validations and checkpoints.",
        )
        @wraps(command)
        def with_plan(**given: Any) -> Any:
            require_extra("models", "torch", "accelerate", "safetensors")
            from scar_models.training import Plan

            names = ("steps", "learning_rate", "precision", "seed", "save_every")
            plan = Plan(**{name: given.pop(name) for name in names})
            return command(plan=plan, **given)

        return with_plan

    return decorate


def import_function(name: str) -> Any:
    """Import the user's own `module:function` or `file.py:function`."""
    module, _, function = name.rpartition(":")
    path = Path(module.removesuffix(".py")) if module.endswith(".py") else None
    sys.path.insert(0, str(path.parent.resolve() if path else Path.cwd()))
    try:
        return pkgutil.resolve_name(f"{path.name if path else module}:{function}")
    except (ImportError, AttributeError, ValueError) as error:
        raise click.BadParameter(f"Cannot import {name}: {error}") from error
