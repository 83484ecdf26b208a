"""Writing, reading and loading 1 mm `chain` subjects, in G, beside MONAI and TorchIO on .nii.gz."""

import tempfile
from itertools import cycle
from pathlib import Path

import click
import monai
import torchio as tio
from yardstick import Table, cpu_seconds, run_scar

import scar_datasets as scar
from scar_datasets.publish.shards import Shard
from scar_loaders import Patches, Slices, dataloader

SUBJECTS = 16


def single_process(folder: Path) -> None:
    table, cohort, data = Table(), scar.Cohort("chain", size=SUBJECTS), folder / "data"
    for formats, budget in ((["zarr"], 1.3), (["zarr", "parquet"], 3), (["nifti"], None)):
        shard = Shard(cohort, 0, SUBJECTS, formats, folder / "-".join(formats))
        seconds = cpu_seconds(shard.write, 1) / SUBJECTS
        table.add(f"Generate to {' and '.join(formats)}", seconds, budget)
    files = scar.generate("chain", data, "train", size=SUBJECTS, formats="zarr,parquet,nifti").files
    stored = scar.Cohort(data)
    table.stream("Read from zarr", map(stored.__getitem__, cycle(range(SUBJECTS))), 48, 0.3)
    table.epochs("Loader, on the fly", dataloader(cohort))
    table.epochs("Loader, from zarr", dataloader(stored))
    table.stream("Loader, a slice on the fly", iter(dataloader("chain", view=Slices())), 60, 0.2)
    table.stream("Loader, a 64³ patch on the fly", iter(dataloader("chain", view=Patches(64))), 60)

    images, labels = (sorted(data.rglob(f"*{end}.nii.gz")) for end in ("T1w", "dseg"))
    pairs = list(zip(images, labels, strict=True))
    subjects = [tio.Subject(image=tio.ScalarImage(a), labels=tio.LabelMap(b)) for a, b in pairs]
    load = monai.transforms.LoadImaged(["image", "labels"], ensure_channel_first=True)
    paths = [{"image": a, "labels": b} for a, b in pairs]
    for name, loader in (
        ("TorchIO", tio.SubjectsLoader(tio.SubjectsDataset(subjects))),
        ("MONAI", monai.data.DataLoader(monai.data.Dataset(paths, load))),
    ):
        table.epochs(f"{name}'s loader, from .nii.gz", loader)
    print()
    for name in ("zarr/", "data/", "nifti/"):
        size = sum(entry.size for path, entry in files.items() if path.startswith(name))
        print(f"{name}: {size / SUBJECTS / 1e6:.2f} MB a subject")


def many_processes(folder: Path, size: int) -> None:
    runs = (100, 1), (size, 1), (size, 2)
    (_, small), (one, large), (two, _) = (generate(folder, *run) for run in runs)
    print(f"scar generate: {one:.0f} s with one worker, {two:.0f} s with two: {one / two:.2f}")
    print(f"Peak memory with one: {small:.0f} MB for 100 subjects, {large:.0f} MB for {size}")


def generate(folder: Path, size: int, workers: int) -> tuple[float, float]:
    options = f"--split train --size {size} --workers {workers} -o {size}-{workers}"
    return run_scar(f"generate chain {options}", folder)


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
            many_processes(Path(scratch), size)


if __name__ == "__main__":
    main()
