"""G, the unit of our speed budgets, and a way to time work against it."""

import re
import shlex
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader

SHAPE = (160, 224, 160)


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    """The mean CPU time of a call, after one that warms up."""
    work()
    began = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - began) / repeats


def measure_g() -> float:
    """One trilinear `grid_sample` of a 1 mm volume on one thread, with a ready grid."""
    torch.set_num_threads(1)
    volume = torch.rand(1, 1, *SHAPE)
    grid = functional.affine_grid(0.99 * torch.eye(3, 4)[None], volume.shape, align_corners=False)
    sample = partial(functional.grid_sample, volume, grid, align_corners=False)
    return float(np.median([cpu_seconds(sample, 1) for _ in range(5)]))


def run_scar(command: str, folder: Path) -> tuple[float, float]:
    """A command's wall seconds, and the peak memory of its main process in MB (Linux)."""
    words, peak = [sys.executable, "-m", "scar_datasets.cli", *shlex.split(command)], 0.0
    with (folder / "log.txt").open("a") as log:
        began = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *(int(kb) / 1000 for kb in re.findall(r"VmHWM:\s*(\d+)", status))])
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
    if process.returncode:
        sys.exit(f"`scar {command}` failed:\n{(folder / 'log.txt').read_text()[-1000:]}")
    return time.perf_counter() - began, peak


class Table:
    """Prints a Markdown row for each measurement."""

    def __init__(self, beside: dict[str, float] | None = None) -> None:
        """`beside` has another version's G for some rows."""
        self.g, self._beside = measure_g(), beside
        print(f"G = {1000 * self.g:.0f} ms\n")
        headings = ["Work for each subject", "ms", "G", "Budget", *["G before"] * bool(beside)]
        print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")

    def add(self, name: str, seconds: float, budget: float | None = None) -> None:
        verdict = f"{budget:g}{' (missed)' * (seconds / self.g > budget)}" if budget else ""
        cells = [
            name,
            f"{1000 * seconds:.{0 if seconds > 0.003 else 2}f}",
            f"{seconds / self.g:.2f}",
            verdict,
        ]
        if self._beside:
            cells.append(f"{self._beside[name]:.2f}" if name in self._beside else "")
        print(f"| {' | '.join(cells)} |", flush=True)

    def epochs(self, name: str, loader: DataLoader) -> None:
        """A first epoch is left out, since it pays for memory that later ones reuse."""
        self.add(name, cpu_seconds(lambda: deque(loader, 0), 5) / len(loader))

    def stream(
        self, name: str, items: Iterator[object], repeats: int, budget: float | None = None
    ) -> None:
        self.add(name, cpu_seconds(lambda: next(items), repeats), budget)
