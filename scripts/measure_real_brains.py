"""Control, sharpness, speed and memory with real brains, and `scar.edit` beside bidsgate.

    python scripts/measure_real_brains.py [--brains oasis] [control] [speed] [memory] [edit]

`edit` needs `pip install bidsgate`, and labels with the ids of OASIS. `memory` needs Linux.
"""

import argparse
import os
import re
import tempfile
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.brains import shelf
from scar_datasets.brains.bank import Bank
from scar_datasets.brains.sources import open_bank
from scar_datasets.editing.scan_file import save
from scar_datasets.simulate.accuracy import counted_volumes

TARGETS = {"left_hippocampus": 0.8, "left_lateral_ventricle": 1.5, "left_cerebral_cortex": 0.9}
DEEP = {"left_hippocampus": "0.8 * baseline"}


def everybody(bank: Bank, variables: dict, rounds: int = 1, **options) -> scar.Cohort:
    splits = {"train": rounds * len(bank.people)}
    recipe = scar.Recipe(variables=variables, anatomy={"brains": bank}, splits=splits)
    return scar.Cohort(recipe, **options)


def roughness(image: np.ndarray, labels: np.ndarray, id_: int | None = None) -> float:
    """The mean absolute Laplacian, away from the outline; with an id, in and beside that region."""
    box = ndimage.find_objects(ndimage.maximum_filter(labels == id_, 9) * 1)[0] if id_ else ...
    image, labels = image[box], labels[box]
    where = ndimage.minimum_filter(labels > 0, 5)
    where &= ndimage.maximum_filter(labels == id_, 5) if id_ else True
    return float(np.abs(ndimage.laplace(image))[where].mean())


def span(values: list[float], form: str) -> str:
    return f"{np.mean(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def control(bank: Bank) -> None:
    print("| Target | Factor | Error, % | Worst other tissue, % | Laplacian |\n" + "|---" * 5 + "|")
    plain, coarse = (everybody(bank, {"A": 1}, resolution=mm) for mm in (1, 2))
    for name, factor in TARGETS.items():
        cohort, errors, others, ratios = everybody(bank, {name: f"{factor} * baseline"}), [], [], []
        for index in range(len(cohort)):
            sample, (brain, _) = cohort.lazy(index), cohort.recipe.brain_of((0, "train", index))
            counted, before = counted_volumes(sample), counted_volumes(plain.lazy(index))
            errors.append(100 * abs(counted[name] / (factor * before[name]) - 1))
            giving = "ventricle|csf" + "|left_cerebral_white" * ("ventricle" in name)
            held = [n for n in before if n != name and before[n] > 0.6 and not re.search(giving, n)]
            others.append(100 * max(abs(counted[n] / before[n] - 1) for n in held))
            id_ = brain.regions[name]
            source = roughness(brain.image / np.float32(255), brain.labels.coarse(), id_)
            ratios.append(roughness(sample["image"][0], sample["labels"][0], id_) / source)
        cells = span(errors, ".2f"), span(others, ".2f"), span(ratios, ".2f")
        print(f"| `{name}` | {factor} | {' | '.join(cells)} |", flush=True)
    for mm, cohort in ((1, plain), (2, coarse)):
        ratios = []
        for index in range(len(cohort)):
            sample, (brain, _) = cohort[index], cohort.recipe.brain_of((0, "train", index))
            image = ndimage.uniform_filter(brain.image / np.float32(255), mm)[::mm, ::mm, ::mm]
            source = roughness(image, brain.labels.coarse()[::mm, ::mm, ::mm])
            ratios.append(roughness(sample["image"][0], sample["labels"][0]) / source)
        print(f"The whole brain's Laplacian at {mm} mm: {span(ratios, '.2f')}", flush=True)


def speed(bank: Bank) -> None:
    from yardstick import Table

    table, count = Table(), len(bank.people)
    for name, variables, budget in (("No effect", {"A": 1}, None), ("A deep target", DEEP, 0.8)):
        # With one scan for each person, every brain is open after the first round.
        first = replace(
            bank, scans=[bank.scans[own[0]] for own in bank.people.values()], columns={}
        )
        subjects = iter(everybody(first, variables, rounds=3))
        deque((next(subjects) for _ in range(count)), 0)
        table.stream(f"{name}, hopping between {count} brains", subjects, count, budget)
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, SCAR_CACHE=cache):
        for scan in bank.scans[:3]:
            began = time.process_time()
            shelf.shelve(scan.files)
            print(f"Preparing {scan.files.image.name} takes {time.process_time() - began:.1f} s.")


def memory(bank: Bank) -> None:
    """Larger banks are made of links to the prepared brains, which are opened like other brains."""
    links = [shelf.shelf_folder() / f"link{n}.npy" for n in range(1000)]
    scans = [bank.scans[own[0]] for own in bank.people.values()]
    try:
        for n, link in enumerate(links):
            link.symlink_to(f"{scans[n % len(scans)].digest}.npy")
        copies = [
            scans[n % len(scans)]._replace(person=link.stem, digest=link.stem)
            for n, link in enumerate(links)
        ]
        for size, subjects in ((30, 60), (1000, 180)):
            cohort = everybody(replace(bank, scans=copies[:size], columns={}), DEEP, rounds=2)
            for start in range(0, subjects, 60):
                began = time.process_time()
                deque(map(cohort.__getitem__, range(start, start + 60)), 0)
                ms, status = (time.process_time() - began) / 0.06, Path("/proc/self/status")
                own, shared = re.findall(r"Rss(?:Anon|File):\s*(\d+)", status.read_text())
                print(
                    f"{size} brains, {start + 60} subjects: {int(own) // 1000} MB of its own,"
                    f" {int(shared) // 1000} MB of shared files, {ms:.0f} ms each",
                    flush=True,
                )
    finally:
        for link in links:
            link.unlink(missing_ok=True)


def edit(bank: Bank) -> None:
    """Both read the scan and its labels, and write the image. Nothing of the scan is cached."""
    from bidsgate.inject_atrophy import AtrophySpec, inject

    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, SCAR_CACHE=cache):
        output = Path(cache, "out.nii.gz")
        scar.edit(*bank.scans[-1].files, DEEP)  # It loads the kernels.
        for image, labels in (scan.files for scan in bank.scans[:5]):
            began = time.process_time()
            save((result := scar.edit(image, labels, DEEP))["image"], output)
            ours = time.process_time() - began
            spec = AtrophySpec(0.8, region_label=48)
            inject(image, None, output, None, Path(cache, "truth.json"), spec, labels, labels)
            theirs = time.process_time() - began - ours
            factors = (
                result["volumes"][n] / result["baseline"][n] for n in (*DEEP, "left_amygdala")
            )
            print(
                f"{image.name}: {ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f};"
                " hippocampus x{:.4f}, amygdala x{:.4f}".format(*factors)
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, control, speed, edit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brains", default="oasis")
    parser.add_argument("parts", nargs="*", default=[*parts])
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](open_bank(arguments.brains))
