"""Subjects a second through loaders and streams, as multiples of plain `cohort[i]`.

These are wall times, so they need two idle cores. The ways take turns, and each ratio is the
median over the rounds.
"""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import click
import torch

import scar_datasets as scar
from scar_loaders import Patches, dataloader

SIZE = 100_000
WARM_UP = 12


def rate(batches: Iterator[Any], batch_size: int, subjects: int) -> float:
    deque(islice(batches, WARM_UP), 0)
    count, began = subjects // batch_size, time.perf_counter()
    deque(islice(batches, count), 0)
    return count * batch_size / (time.perf_counter() - began)


@click.command(help=__doc__)
@click.option("--recipe", default="chain", show_default=True)
@click.option("--subjects", default=120, show_default=True, help="In each round.")
@click.option("--rounds", default=3, show_default=True)
def main(recipe: str, subjects: int, rounds: int) -> None:
    torch.set_num_threads(1)
    cohort = scar.Cohort(recipe, "train", size=SIZE)

    def loader(batch_size: int = 1, **options: Any) -> Callable[[], float]:
        batches = dataloader(cohort, batch_size=batch_size, **options)
        return lambda: rate(iter(batches), batch_size, subjects)

    def stream(**options: Any) -> Callable[[], float]:
        samples = scar.load_dataset(recipe, "train", size=SIZE, **options)
        return lambda: rate(iter(samples), 1, subjects)

    ways = {
        "`cohort[i]`": (lambda: rate(iter(cohort), 1, subjects), None),
        "Loader": (loader(), None),
        "Loader, `threads=2`": (loader(threads=2), 1.7),
        "Loader, `threads=2`, batches of 4": (loader(4, threads=2), 1.7),
        "Loader, `num_workers=2`": (loader(num_workers=2), 1.3),
        "Loader, `num_workers=2`, batches of 4": (loader(4, num_workers=2), 1.3),
        "Stream": (stream(), None),
        "Stream, `threads=2`": (stream(threads=2), 1.7),
        "64³ patches, `threads=2`": (loader(view=Patches(64), threads=2), None),
        "64³ patches, `num_workers=2`": (loader(view=Patches(64), num_workers=2), None),
    }
    measured = [[measure() for measure, _ in ways.values()] for _ in range(rounds)]
    print("| Way | Subjects a second | Times `cohort[i]` | Aim |\n|---|---|---|---|")
    for column, (name, (_, aim)) in enumerate(ways.items()):
        speed = statistics.median(row[column] for row in measured)
        ratio = statistics.median(row[column] / row[0] for row in measured)
        verdict = f"{aim}{' (missed)' * (ratio < aim)}" if aim else ""
        print(f"| {name} | {speed:.0f} | {ratio:.2f} | {verdict} |")


if __name__ == "__main__":
    main()
