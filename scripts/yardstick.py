"""G, the unit of our speed budgets, and a way to time work against it."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.nn import functional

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
    grid = functional.affine_grid(
        0.99 * torch.eye(3, 4)[None], list(volume.shape), align_corners=False
    )
    return float(
        np.median(
            [
                cpu_seconds(lambda: functional.grid_sample(volume, grid, align_corners=False), 1)
                for _ in range(5)
            ]
        )
    )


class Table:
    """Prints a Markdown row for each measurement."""

    def __init__(self) -> None:
        self.g = measure_g()
        print(
            f"G = {1000 * self.g:.0f} ms\n\n| Work for each subject | ms | G | Budget"
            " |\n|---|---|---|---|"
        )

    def add(self, name: str, seconds: float, budget: float | None = None) -> None:
        verdict = (
            ""
            if budget is None
            else f"{budget:g}" + ("" if seconds / self.g <= budget else " (missed)")
        )
        print(f"| {name} | {1000 * seconds:.0f} | {seconds / self.g:.2f} | {verdict} |", flush=True)

    def stream(
        self, name: str, items: Iterator[object], repeats: int, budget: float | None = None
    ) -> None:
        self.add(name, cpu_seconds(lambda: next(items), repeats), budget)
