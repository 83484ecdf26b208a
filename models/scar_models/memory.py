"""Keep the finished steps of a long command, so that running it again goes on where it stopped."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from scar_datasets import OutputError, __version__
from scar_datasets.outputs import STEPS, Claim, exclusive, remove_empty_folders, watcher, write

STEP_FORMAT = 2


@dataclass(frozen=True)
class Memory:
    """Without a folder, it keeps nothing."""

    folder: Path | None = None

    def recall(self, inputs: object, step: Callable[[], Any]) -> Any:
        """The plain result of `step`, which nothing but `inputs` may decide.

        A step that wrote outputs is run again unless they are all there as it left them.
        """
        if self.folder is None:
            return step()
        path, claim = self.folder / f"{_digest(inputs)}.json", watcher.get()
        if not isinstance(claim, Claim):
            return remembered(path, lambda: {"result": step(), "files": []})["result"]
        if path.exists() and not claim.take_over(json.loads(path.read_bytes())["files"]):
            path.unlink()
        start = len(claim.written)
        return remembered(path, lambda: {"result": step(), "files": claim.written[start:]})[
            "result"
        ]


NO_MEMORY = Memory()


@contextmanager
def resumable(output: Path, job: object = None) -> Iterator[Memory]:
    """Keep a command's steps under its output folder until it succeeds.

    The steps of another `job` are forgotten, since this one may overwrite their files.
    """
    steps = output / STEPS
    own = steps / _digest(job)
    try:
        with exclusive(steps / "lock", OutputError(f"Another process is writing to {output}.")):
            for other in set(steps.glob("*/")) - {own}:
                if re.fullmatch("[0-9a-f]{40}", other.name):
                    shutil.rmtree(other)
            yield Memory(own)
            shutil.rmtree(own, ignore_errors=True)
    finally:
        remove_empty_folders(steps, below=output)


def remembered(path: Path, step: Callable[[], Any]) -> Any:
    """The content of a JSON file, which `step` makes if it is not there."""
    if not path.exists():
        write(path, json.dumps(step(), default=float).encode())
    return json.loads(path.read_bytes())


def _digest(inputs: object) -> str:
    return joblib.hash((__version__, STEP_FORMAT, inputs), "sha1")
