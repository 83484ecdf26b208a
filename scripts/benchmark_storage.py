"""Writing, reading and loading 1 mm `chain` subjects, in G, beside MONAI and TorchIO on .nii.gz."""

import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import click
import monai
import torchio as tio
from yardstick import Table, cpu_seconds

import scar_datasets as scar
from scar_datasets.store.shards import Shard
from scar_loaders import Patches, Slices, dataloader

SUBJECTS = 16


def single_process(folder: Path) -> None:
    table, cohort = Table(), scar.Cohort("chain", size=SUBJECTS)
    for formats, budget in ((["zarr"], 1.3), (["zarr", "parquet"], 3), (["nifti"], None)):
        shard = Shard(cohort, 0, SUBJECTS, formats, folder / "-".join(formats))
        table.add(
            f"Generate to {' and '.join(formats)}", cpu_seconds(shard.write, 1) / SUBJECTS, budget
        )
    manifest = scar.generate(
        "chain", folder / "data", "train", size=SUBJECTS, formats="zarr,parquet,nifti"
    )
    stored = scar.Cohort(folder / "data")
    table.stream("Read from zarr", map(stored.__getitem__, cycle(range(SUBJECTS))), 48, 0.3)
    table.stream("Loader, on the fly", iter(dataloader("chain")), 30)
    table.stream("Loader, from zarr", iter(dataloader(stored)), SUBJECTS - 1)
    table.stream("Loader, a slice on the fly", iter(dataloader("chain", view=Slices())), 60, 0.2)
    table.stream("Loader, a 64³ patch on the fly", iter(dataloader("chain", view=Patches(64))), 60)

    pairs = list(
        zip(
            *(sorted((folder / "data").rglob(f"*{end}.nii.gz")) for end in ("T1w", "dseg")),
            strict=True,
        )
    )
    subjects = tio.SubjectsDataset(
        [tio.Subject(image=tio.ScalarImage(a), labels=tio.LabelMap(b)) for a, b in pairs]
    )
    load = monai.transforms.LoadImaged(["image", "labels"], ensure_channel_first=True)
    files = monai.data.Dataset([{"image": a, "labels": b} for a, b in pairs], load)
    table.stream("TorchIO's loader, from .nii.gz", iter(tio.SubjectsLoader(subjects)), SUBJECTS - 1)
    table.stream("MONAI's loader, from .nii.gz", iter(monai.data.DataLoader(files)), SUBJECTS - 1)
    for name in ("zarr", "data", "nifti"):
        size = sum(
            entry.size for path, entry in manifest.files.items() if path.startswith(f"{name}/")
        )
        print(f"\n{name}/: {size / SUBJECTS / 1e6:.2f} MB a subject", end="")
    print()


def generate(folder: Path, size: int, workers: int) -> tuple[float, float]:
    """The command's wall time, and its peak memory in MB (Linux)."""
    options = (
        f"chain --split train --size {size} --workers {workers} -o {folder / f'{size}-{workers}'}"
    )
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "scar_datasets.cli", "generate", *options.split()],
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )
    peak = 0.0
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max(
            [peak, *(int(line.split()[1]) / 1000 for line in lines if line.startswith("VmHWM"))]
        )
        time.sleep(0.2)
    assert process.returncode == 0
    return time.perf_counter() - began, peak


def loader_rate(workers: int) -> float:
    batches = iter(dataloader("chain", num_workers=workers))
    list(islice(batches, 8))
    began = time.perf_counter()
    return sum(1 for _ in islice(batches, 200)) / (time.perf_counter() - began)


@click.command(help=__doc__)
@click.option(
    "--size",
    default=1000,
    show_default=True,
    help="Subjects for the runs with one and two workers; 0 skips them.",
)
def main(size: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        single_process(Path(scratch))
        if size:
            (_, small), (one, large), (two, _) = (
                generate(Path(scratch), *run) for run in ((100, 1), (size, 1), (size, 2))
            )
            print(
                f"scar generate, {size} subjects: {one:.0f} s with one worker, {two:.0f} s with two"
                f" ({one / two:.2f} times)"
            )
            print(
                f"Peak memory with one worker: {small:.0f} MB for 100 subjects, {large:.0f} MB for"
                f" {size}"
            )
            one, two = loader_rate(1), loader_rate(2)
            print(
                f"DataLoader: {one:.1f} subjects/s with one worker, {two:.1f} with two"
                f" ({two / one:.2f} times)"
            )


if __name__ == "__main__":
    main()
