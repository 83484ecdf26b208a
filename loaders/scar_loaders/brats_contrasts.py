"""Read a case's contrasts onto one grid, skull-stripped and in line with each other."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from scar_datasets import ScarError
from scar_datasets.inputs import (
    CONTRAST_ROLES,
    Volume,
    alignment,
    brain_alone,
    read_mask,
    read_scan,
    read_volume,
    with_zero_background,
)
from scar_loaders.brats_files import CaseFiles


class Contrasts(NamedTuple):
    scans: dict[str, Volume]
    """Those that are there and not empty, by name."""
    grid_file: Path
    """The file on whose grid they lie."""
    corrections: list[str]
    """What was done to them, as sentences for the user."""


def read_contrasts(files: CaseFiles, *, check: bool = True) -> Contrasts:
    """With `check`, a skull or a misalignment is corrected if it can be, and else refused."""
    scans = {name: scan for name, scan in _read(files).items() if scan.voxels.any()}
    if not scans:
        raise ScarError(f"Every image of {files.name} is empty.")
    corrections = []
    if check:
        mask = files.parts.get("mask")
        outline = read_mask(mask, beside=files.images[0]) if mask else None
        for name, scan in scans.items():
            scans[name] = brain_alone(scan, f"{files.name}: {name}", outline)
            if scans[name] is not scan:
                corrections.append(f"{files.name}: {name} was cut to the brain by {mask}.")

    def merit(name: str) -> tuple[float, int]:
        """The finest grid is best, and then the one that most contrasts have."""
        return -round(scans[name].voxel_ml, 6), sum(map(scans[name].has_grid_of, scans.values()))

    finest = max(scans, key=merit)
    scans = {name: _on_grid(scan, scans[finest]) for name, scan in scans.items()}
    if check:
        for name, shift in alignment.find_shifts(scans, files.name).items():
            scans[name] = alignment.moved_back(scans[name], shift)
            mm = np.linalg.norm(shift * scans[name].spacing)
            corrections.append(f"{files.name}: {name} lay {mm:.0f} mm off, and was moved back.")
        alignment.check_coverage(scans, files.name)
    return Contrasts(scans, files.parts.get("stack") or files.parts[finest], corrections)


def _read(files: CaseFiles) -> dict[str, Volume]:
    if not (stack := files.parts.get("stack")):
        return {
            name: read_scan(files.parts[name], allow_empty=True, beside=files.images[0])
            for name in CONTRAST_ROLES
            if name in files.parts
        }
    volume, names = read_volume(stack, channels=True), files.stacked
    if volume.voxels.shape[3:] != (len(names),):
        raise ScarError(
            f"{stack} should stack {', '.join(map(str, names))}; for separate files, give their"
            " folder."
        )
    known = [name for name in names if name in CONTRAST_ROLES]
    if len(set(known)) < len(known) or (None in names and len(known) < len(CONTRAST_ROLES)):
        raise ScarError(
            f"The dataset.json of {stack} should name each channel once, as T1, T1CE, T2 or FLAIR."
        )
    return {
        name: with_zero_background(Volume(volume.voxels[..., names.index(name)], volume.affine))
        for name in CONTRAST_ROLES
        if name in names
    }


def _on_grid(scan: Volume, grid: Volume) -> Volume:
    """Interpolating must not blur the brain's outline."""
    if scan.has_grid_of(grid):
        return scan
    inside = scan.support.on_grid_of(grid, order=0).voxels
    return Volume(scan.on_grid_of(grid).voxels * inside, grid.affine)
