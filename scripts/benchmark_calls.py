"""The CPU time of the public calls, on a small and a large recipe that no budget was tuned on."""

import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

from yardstick import cpu_seconds, measure_g

import scar_datasets as scar
from scar_loaders import Patches, Slices, dataloader
from scar_loaders.monai import Dataset
from scar_loaders.torchio import SubjectsDataset

INPUTS = {
    "5 variables, 3 mm": ({"variables": 4, "regions": 1, "seed": 2}, 3, 100),
    "100 variables, 0.7 mm": ({"variables": 92, "regions": 8, "density": 0.05}, 0.7, 10_000),
}
DO, STORED = {"X1": 1}, 8


def calls(shape: dict, resolution: float, size: int, folder: Path) -> dict[str, Callable]:
    """No call takes a subject that was just made, whose anatomy would be known."""
    recipe, ids = scar.Recipe.random(**shape), count()
    options = {"split": "train", "size": size, "resolution": resolution}
    cohort, text = scar.Cohort(recipe, **options), recipe.to_yaml()
    for form in ("zarr", "parquet"):
        scar.generate(recipe, folder / form, formats=form, **options | {"size": STORED})
    zarr, parquet = scar.Cohort(folder / "zarr"), scar.Cohort(folder / "parquet")
    few = scar.Cohort(recipe, size=10)

    def following(items: object) -> Callable:
        return iter(items).__next__

    return {
        "`Recipe.random`": lambda: scar.Recipe.random(**shape),
        "`Recipe.from_yaml`": lambda: scar.Recipe.from_yaml(text),
        "`Cohort`": lambda: scar.Cohort(recipe, **options),
        "`load_dataset` of three splits": lambda: scar.load_dataset(recipe, size=size),
        "A subject": lambda: cohort[next(ids)],
        "`counterfactual`": lambda: cohort.counterfactual(next(ids), DO),
        "`pair`": lambda: cohort.pair(next(ids), DO),
        "`table` of 10": few.table,
        "`effects` of 10": lambda: few.effects(DO),
        "A subject of a shuffled stream": following(
            scar.load_dataset(recipe, shuffle=True, **options)
        ),
        "A subject from zarr": lambda: zarr[next(ids) % STORED],
        "A subject from parquet": lambda: parquet[next(ids) % STORED],
        "Loader, a volume": following(dataloader(cohort)),
        "Loader, 4 patches": following(dataloader(cohort, view=Patches(32, per_subject=4))),
        "Loader, a pair of slices": following(dataloader(cohort, view=Slices(), pairs=DO)),
        "TorchIO's dataset": following(SubjectsDataset(cohort)),
        "MONAI's dataset": following(Dataset(cohort)),
    }


if __name__ == "__main__":
    g, columns = measure_g(), []
    for arguments in INPUTS.values():
        with tempfile.TemporaryDirectory() as scratch:
            work = calls(*arguments, Path(scratch))
            columns.append([f"{cpu_seconds(call, 5) / g:.2f}" for call in work.values()])
    print(f"G = {1000 * g:.0f} ms\n\n| G for | {' | '.join(INPUTS)} |\n|---|---|---|")
    for row in zip(work, *columns, strict=True):
        print(f"| {' | '.join(row)} |")
