"""The CPU time of a subject, in G, beside TorchIO, MONAI and another checkout."""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import click
import monai
import torch
import torchio as tio
from yardstick import Table, cpu_seconds, measure_g

import scar_datasets as scar
from scar_loaders import Slices, dataloader

DEEP = [
    f"{side}_{name}"
    for side in ("left", "right")
    for name in ("lateral_ventricle", "hippocampus", "amygdala", "putamen", "thalamus")
]
SCAN = {"scan.noise": 0.02, "scan.bias": 0.1, "scan.gamma": 1.1, "scan.blur": 1}
FRESH_PROCESS = """
import sys, time
began = time.perf_counter()
import scar_datasets as scar

def megabytes(field):
    lines = [line for line in open("/proc/self/status") if line.startswith(field)]
    return round(int(lines[0].split()[1]) / 1000)

size = int(sys.argv[1])
for sample in scar.load_dataset("scar/chain", "train", size=10**6).take(size):
    if sample["id"] == 0:
        print(f"First sample of a million: {time.perf_counter() - began:.1f} s")
    if sample["id"] + 1 in (100, size):
        print(f"After {sample['id'] + 1}: {megabytes('VmRSS')} MB, peak {megabytes('VmHWM')} MB")
"""
HAS_EFFECTS = hasattr(scar, "Effect")
"""Version 0.1.0 has neither `keys` nor `neighbours`; it is timed on the nearest that it has."""
FREE = {"neighbours": "free"} if HAS_EFFECTS else {}
KEYS = {"keys": ["image", "variables"]} if HAS_EFFECTS else {}


def targets(*regions: str) -> scar.Recipe:
    return scar.Recipe(
        variables=dict.fromkeys(regions, "baseline * uniform(0.8, 1.2)"), anatomy=FREE
    )


def free_dementia() -> scar.Recipe:
    """Its equations on the template, with the paper's bands."""
    lines = {name: v.equation.text for name, v in scar.Recipe.load("dementia").model.items()}
    return scar.Recipe(variables=lines, anatomy={"spread": 0.4, **FREE})


def each(items: Iterator[Any], repeats: int) -> float:
    deque(zip(range(repeats // 4), items, strict=False), 0)  # until the caches are full
    return cpu_seconds(partial(next, items), repeats)


def stream(source: Any, repeats: int, **options: Any) -> Callable[[], float]:
    """Time whole samples through `load_dataset`. A function for a source is called first."""

    def measure() -> float:
        recipe = source() if callable(source) else source
        return each(iter(scar.load_dataset(recipe, "train", size=100, **options)), repeats)

    return measure


def opening() -> float:
    recipe = scar.Recipe.random(92, 8)
    recipe = scar.Recipe.from_yaml(recipe.to_yaml().replace("neighbours: held", "neighbours: free"))
    return cpu_seconds(lambda: scar.Cohort(recipe, size=10_000), 1)


def plain_rows() -> float:
    cohort = scar.Cohort(scar.Recipe.random(10, 0), size=10_000 if HAS_EFFECTS else 30)
    columns = {"columns": cohort.schema.variables} if HAS_EFFECTS else {}
    return cpu_seconds(partial(cohort.table, **columns), 1) * 1000 / len(cohort)


WORK: dict[str, tuple[Callable[[], float], float | None]] = {
    "`chain`": (stream("chain", 60), 0.17),
    "`chain` at 2 mm": (stream("chain", 40, resolution=2), None),
    "`chain` at 2 mm, image and variables": (stream("chain", 60, resolution=2, **KEYS), 0.1),
    "A slice of `chain`, image and variables": (
        lambda: each(iter(dataloader("chain", view=Slices(), **KEYS)), 60),
        0.1,
    ),
    "`chain` at 0.7 mm": (stream("chain", 10, resolution=0.7), None),
    "`chain` with blur, bias, gamma and noise": (stream("chain", 20, do=SCAN), 1.5),
    "A cortex target, free": (stream(partial(targets, "left_cerebral_cortex"), 10), 2.5),
    "Ten deep targets, free": (stream(partial(targets, *DEEP), 16), 1.5),
    "`dementia`": (stream("dementia", 20), 0.4),
    "`dementia` on the template, free": (stream(free_dementia, 20), 0.4),
    "`tumor`": (stream("tumor", 20), 1.8),
    "`tumor` at 2 mm": (stream("tumor", 12, resolution=2), 1.67),
    "A row of `chain`'s table": (
        lambda: cpu_seconds(scar.Cohort("chain", size=50).table, 1) / 50,
        0.15,
    ),
    "1,000 rows of ten variables that need no volume": (plain_rows, None),
    "Opening a cohort of 10,000 with 100 variables, 8 of them free regions": (opening, None),
}


def in_checkout(folder: Path) -> dict[str, float]:
    """Each row's G, by this script with the packages of another checkout."""
    paths = os.pathsep.join(str(folder.resolve() / part) for part in (".", "loaders", "models"))
    command, environment = [sys.executable, __file__, "--json"], os.environ | {"PYTHONPATH": paths}
    return json.loads(subprocess.check_output(command, env=environment))


def time_peers(table: Table) -> None:
    sample = scar.Cohort("chain", size=1)[0]
    image, labels = torch.from_numpy(sample["image"]), torch.from_numpy(sample["labels"])
    subject = tio.Subject(image=tio.ScalarImage(tensor=image), labels=tio.LabelMap(tensor=labels))
    elastic = monai.transforms.Rand3DElasticd(
        ["image", "labels"], (5, 7), (50, 150), prob=1, mode=["bilinear", "nearest"]
    )
    table.stream(
        "TorchIO `RandomElasticDeformation`",
        map(tio.RandomElasticDeformation(), repeat(subject)),
        1,
    )
    table.stream(
        "MONAI `Rand3DElasticd`", map(elastic, repeat({"image": image, "labels": labels})), 1
    )


@click.command(help=__doc__)
@click.option("--beside", type=click.Path(exists=True, path_type=Path), help="Another checkout.")
@click.option(
    "--memory-subjects", default=1000, show_default=True, help="Watch memory over so many (Linux)."
)
@click.option("--json", "as_json", is_flag=True, hidden=True)
def main(beside: Path | None, memory_subjects: int, as_json: bool) -> None:
    if as_json:
        g = measure_g()
        print(json.dumps({name: measure() / g for name, (measure, _) in WORK.items()}))
        return
    other = in_checkout(beside) if beside else {}
    table = Table(beside=other)
    for name, (measure, budget) in WORK.items():
        table.add(name, measure(), budget)
    time_peers(table)
    print(flush=True)
    for title, use_torch, size in (
        ("Without torch", "0", memory_subjects),
        ("With torch, which `datasets` imports", "1", 100),
    ):
        print(title, flush=True)
        command = [sys.executable, "-c", FRESH_PROCESS, str(size)]
        subprocess.run(command, check=True, env=os.environ | {"USE_TORCH": use_torch})


if __name__ == "__main__":
    main()
