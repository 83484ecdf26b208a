"""Keep the finished steps of a long command, so that running it again goes on where it stopped."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from scar_datasets import __version__
from scar_datasets.errors import ScarError
from scar_datasets.outputs.files import exclusive, write

STEPS = ".steps"


@dataclass(frozen=True)
class Memory:
    """Without a folder, it keeps nothing."""

    folder: Path | None = None

    def recall(self, inputs: object, step: Callable[[], Any]) -> Any:
        """The plain result of `step`, which nothing but `inputs` may decide."""
        if self.folder is None:
            return step()
        return remembered(self.folder / f"{_digest(inputs)}.json", step)


NO_MEMORY = Memory()


@contextmanager
def resumable(output: Path, job: object = None) -> Iterator[Memory]:
    """Claim a command's output folder, and keep its steps there until it succeeds.

    The steps of another `job` are forgotten, since this one may overwrite their files.
    """
    steps = output / STEPS
    with exclusive(steps / "lock", ScarError(f"Another process is writing to {output}.")):
        own = steps / _digest(job)
        for other in set(steps.glob("*/")) - {own}:
            shutil.rmtree(other)
        yield Memory(own)
    shutil.rmtree(steps, ignore_errors=True)


def remembered(path: Path, step: Callable[[], Any]) -> Any:
    """The content of a JSON file, which `step` makes if it is not there."""
    if not path.exists():
        write(path, json.dumps(step(), default=float).encode())
    return json.loads(path.read_bytes())


def _digest(inputs: object) -> str:
    return joblib.hash((__version__, inputs), "sha1")
