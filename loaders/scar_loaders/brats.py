"""Real glioma cases as samples.

A case is brought to RAS at 1 mm and cropped to its brain, with channels T1, T1CE, T2 and FLAIR and
labels 1 (necrotic or not enhancing), 2 (edema) and 3 (enhancing). It must be skull-stripped.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.orientations import apply_orientation, axcodes2ornt, io_orientation, ornt_transform
from scipy import ndimage

from scar_datasets.effects.tumor.classes import TUMOR_CLASSES
from scar_datasets.errors import ScarError
from scar_datasets.inputs.checks import one_of
from scar_datasets.inputs.images import Volume, read_volume
from scar_datasets.outputs.files import atomic
from scar_datasets.render.grid import Window
from scar_datasets.sample import CONTRASTS, LazySample, Sample, Schema
from scar_loaders.brats_files import CaseFiles, find_cases

MIN_SIDE = 128
MAX_BRAIN_ML, MAX_SPAN_MM = 2700, 400
MIN_OVERLAP = 0.8
_DECATHLON_ORDER = ("flair", "t1", "t1ce", "t2")


class Case(LazySample):
    """One real case, as a sample whose `labels` are the mask of its brain."""

    def __init__(self, files: CaseFiles, subject: int = 0, *, n4: bool = False) -> None:
        self.files, self.name, self._n4 = files, files.name, n4
        self._sources = _read_contrasts(files)
        self.missing = [name for name in CONTRASTS if name not in self._sources]
        """The contrasts that the case lacks. Their channels are zero."""
        self._grid = first = next(iter(self._sources.values()))
        spacing = voxel_sizes(first.affine)
        brain = np.any([volume.voxels > 0 for volume in self._sources.values()], axis=0)
        if (ml := np.count_nonzero(brain) * spacing.prod() / 1000) > MAX_BRAIN_ML:
            raise ScarError(
                f"{self.name} has {ml:.0f} ml above zero. It must be skull-stripped, on a zero"
                " background."
            )
        box = ndimage.find_objects(brain.view(np.uint8))[0]
        low, high = np.array([(part.start, part.stop - 1) for part in box]).T * spacing
        if (span := (high - low).max()) > MAX_SPAN_MM:
            raise ScarError(f"{self.name} spans {span:.0f} mm; check its voxel sizes.")
        shape = np.maximum(np.ceil((high - low + 9) / 2).astype(int) * 2, MIN_SIDE)
        corner = np.floor((low + high - shape + 1) / 2 + 1e-3)
        self._affine = first.affine @ from_matvec(np.diag(1 / spacing), corner / spacing)
        super().__init__(replace(SCHEMA, field_of_view=shape.tolist()), subject)

    def __getitem__(self, key: str) -> Any:
        return self._affine if key == "affine" else super().__getitem__(key)

    def numbers(self, key: str) -> dict[str, float]:
        return {}

    @property
    def has_truth(self) -> bool:
        return "seg" in self.files.parts

    def voxels(self, window: Window) -> dict[str, np.ndarray]:
        return {key: np.ascontiguousarray(array[:, *window]) for key, array in self._arrays.items()}

    def read_mask(self, path: Path) -> np.ndarray:
        """Bring a mask on the input's grid to this sample's."""
        mask = read_volume(path)
        _check_same_grid(self.name, str(path), mask, self._grid)
        return self._resampled(mask, order=0) > 0

    def save(self, array: np.ndarray, path: Path) -> None:
        """Write an `[X, Y, Z]` result on the input's own grid, in its own orientation."""
        parts, grid = self.files.parts, self._grid
        original = nib.load(parts.get("stack") or parts[next(iter(self._sources))])
        assert isinstance(original, nib.Nifti1Pair)
        order = 1 if array.dtype.kind == "f" else 0
        voxels = Volume(array, self._affine).resampled(grid.voxels.shape, grid.affine, order)
        turn = ornt_transform(axcodes2ornt("RAS"), io_orientation(original.affine))
        with atomic(path) as scratch:
            nib.save(nib.Nifti1Image(apply_orientation(voxels, turn), original.affine), scratch)

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        shape = self.schema.grid.shape
        image, tumor = np.zeros((4, *shape), np.float32), np.zeros((1, *shape), np.uint8)
        for name, volume in self._sources.items():
            inside = self._resampled(volume.support, order=0)
            channel = self._resampled(volume.smoothed(1), order=1) * inside
            image[CONTRASTS.index(name)] = _correct_bias(channel) if self._n4 else channel
        if self.has_truth:
            tumor[0] = self._resampled(self._read_truth(), order=0)
        brain = (image > 0).max(axis=0, keepdims=True).view(np.uint8)
        return {"image": image, "labels": brain, "tumor": tumor}

    def _resampled(self, volume: Volume, order: int) -> np.ndarray:
        return volume.resampled(self.schema.grid.shape, self._affine, order)

    def _read_truth(self) -> Volume:
        path, codes = self.files.parts["seg"], np.array(self.files.label_codes, np.uint8)
        truth = read_volume(path, allow_empty=True)
        _check_same_grid(self.name, "seg", truth, self._grid)
        present = set(np.unique(truth.voxels[truth.voxels != 0]).tolist())
        if not present <= set(range(len(codes))) or {3, 4} <= present:
            raise ScarError(
                f"{path} has the labels {sorted(present)[:8]}; expected 1, 2 and either 3 or, up to"
                " BraTS 2021, 4."
            )
        return Volume(codes[truth.voxels.astype(np.uint8)], truth.affine)


SCHEMA = Schema(
    "brats",
    "",
    [],
    {"brain": 1},
    {},
    list(CONTRASTS),
    {"tumor": TUMOR_CLASSES},
    [MIN_SIDE] * 3,
    1,
    "",
)


class BratsCases:
    """The cases under a path, for `dataloader`. They differ in shape, so batch them as patches.

    Args:
        split: `all`; or `train` or `validation`, where every fifth case is held out.
        n4: Correct each contrast's bias field.
        labelled: Refuse a case that has no labels.
    """

    schema = SCHEMA

    def __init__(
        self,
        path: str | Path,
        split: str = "all",
        *,
        n4: bool = False,
        labelled: bool = False,
        seed: int = 0,
    ) -> None:
        split = one_of("split", split, ("all", "train", "validation"))
        cases = find_cases(path)
        if labelled:
            cases = [case for case in cases if not case.is_decathlon_test]
            if unlabelled := [case.name for case in cases if "seg" not in case.parts]:
                raise ScarError(f"The case {unlabelled[0]} has no labels.")
        splits = ["train" if n % 5 else "validation" for n in range(len(cases))]
        self.files = [
            case for case, own in zip(cases, splits, strict=True) if split in ("all", own)
        ]
        if not self.files:
            raise ScarError(f"{path} has too few cases to make the split {split!r}.")
        self.split, self.seed, self._n4 = split, seed, n4

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Sample:
        return dict(self.lazy(index))

    def lazy(self, index: int) -> Case:
        return Case(self.files[index], index % len(self), n4=self._n4)


def _read_contrasts(files: CaseFiles) -> dict[str, Volume]:
    if stack := files.parts.get("stack"):
        volume = read_volume(stack, channels=True)
        if volume.voxels.shape[3:] != (4,):
            raise ScarError(
                f"{stack} should stack FLAIR, T1, T1CE and T2; for separate files, give their"
                " folder."
            )
        channels = dict(zip(_DECATHLON_ORDER, np.moveaxis(volume.voxels, 3, 0), strict=True))
        found = {name: Volume(channels[name], volume.affine) for name in CONTRASTS}
    else:
        paths = {name: files.parts[name] for name in CONTRASTS if name in files.parts}
        found = {name: read_volume(path, allow_empty=True) for name, path in paths.items()}
    found = {name: volume for name, volume in found.items() if (volume.voxels > 0).any()}
    if not found:
        raise ScarError(f"Every image of {files.name} is empty.")
    (first_name, first), *others = found.items()
    for name, volume in others:
        _check_same_grid(files.name, name, volume, first)
        a, b = first.voxels > 0, volume.voxels > 0
        if (overlap := (a & b).sum() / min(a.sum(), b.sum())) < MIN_OVERLAP:
            raise ScarError(
                f"{files.name}: {name} is misaligned; its brain overlaps that of {first_name} by"
                f" {overlap:.0%}."
            )
    return found


def _check_same_grid(case: str, part: str, volume: Volume, reference: Volume) -> None:
    same_shape = volume.voxels.shape == reference.voxels.shape
    if not (same_shape and np.allclose(volume.affine, reference.affine, atol=0.01)):
        raise ScarError(
            f"{case}: {part} is misaligned; its grid is not that of the other images. Register them"
            " first."
        )


def _correct_bias(channel: np.ndarray) -> np.ndarray:
    """N4 (Tustison et al. 2010), fitted on a copy at 4 mm."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(channel)
    small = sitk.Shrink(image, [4] * 3)
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations([20] * 3)
    n4.Execute(small, small > 0)
    return channel / np.exp(sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image)))
