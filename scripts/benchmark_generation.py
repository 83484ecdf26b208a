"""The CPU time of a subject through `load_dataset`, in G, beside TorchIO and MONAI."""

import os
import subprocess
import sys
from itertools import repeat

import click
import monai
import torch
import torchio as tio
from yardstick import Table, cpu_seconds

import scar_datasets as scar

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


def targets(*regions: str) -> scar.Recipe:
    variables = dict.fromkeys(regions, "baseline * uniform(0.8, 1.2)")
    return scar.Recipe(variables=variables, anatomy={"neighbours": "free"})


@click.command(help=__doc__)
@click.option(
    "--memory-subjects",
    default=1000,
    show_default=True,
    help="Subjects over which memory is watched (Linux).",
)
def main(memory_subjects: int) -> None:
    table = Table()
    for name, source, options, repeats, budget in [
        ("`chain`", "chain", {}, 60, 0.6),
        ("`chain` at 2 mm", "chain", {"resolution": 2}, 60, 0.25),
        ("`chain` at 3 mm", "chain", {"resolution": 3}, 30, None),
        ("`chain` at 0.7 mm", "chain", {"resolution": 0.7}, 10, None),
        ("A cortex target, free", targets("left_cerebral_cortex"), {}, 15, 2.5),
        ("Ten deep targets, free", targets(*DEEP), {}, 20, 1.5),
        (
            "A random graph of 30 variables, 8 of them regions",
            scar.Recipe.random(22, 8),
            {},
            20,
            None,
        ),
        ("`chain` with all scan effects", "chain", {"do": SCAN}, 20, 1.5),
        ("The same at 2 mm", "chain", {"do": SCAN, "resolution": 2}, 30, 0.5),
        ("`dementia`", "dementia", {}, 20, None),
        ("`tumor`", "tumor", {}, 20, 5),
        ("`tumor` at 2 mm", "tumor", {"resolution": 2}, 20, 1.67),
    ]:
        table.stream(name, iter(scar.load_dataset(source, "train", **options)), repeats, budget)
    table.add(
        "A row of `chain`'s table", cpu_seconds(scar.Cohort("chain", size=100).table, 1) / 100, 0.15
    )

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
