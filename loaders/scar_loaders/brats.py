"""Real glioma cases in the layouts of BraTS and of the Medical Segmentation Decathlon.

A case is brought to RAS at 1 mm and cropped to its brain, with channels T1, T1CE, T2 and FLAIR and
labels 1 (necrotic or not enhancing), 2 (edema) and 3 (enhancing). It must be skull-stripped.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.orientations import apply_orientation, axcodes2ornt, io_orientation, ornt_transform

from scar_datasets.atlas.images import Volume, read_volume
from scar_datasets.causal.settings import CONTRASTS
from scar_datasets.errors import ScarError
from scar_datasets.files import atomic
from scar_datasets.render.grid import Window
from scar_datasets.sample import NUMBER_KEYS, LazySample, Sample, Schema

MIN_SIDE = 128
MAX_BRAIN_ML = 2700
MIN_OVERLAP = 0.8
_NIFTI = r"\.nii(?:\.gz)?"
_SUFFIX = re.compile(
    rf"(?:(?P<case>.*)[-_. ])?(?P<part>t1n?|t1ce?|t1gd|t2w?|t2f|flair|seg){_NIFTI}", re.IGNORECASE
)
_PARTS = {"t1n": "t1", "t1c": "t1ce", "t1gd": "t1ce", "t2w": "t2", "t2f": "flair"}
_DECATHLON_ORDER = ("flair", "t1", "t1ce", "t2")
_CODES = {
    "brats": {1: 1, 2: 2, 3: 3, 4: 3},
    "brats2023": {1: 1, 2: 2, 3: 3},
    "decathlon": {1: 2, 2: 1, 3: 3},
}


@dataclass(frozen=True)
class CaseFiles:
    """A case's files by part: a contrast or `seg`, or `stack` for the Decathlon's 4D image."""

    name: str
    parts: dict[str, Path]

    @property
    def layout(self) -> str:
        if "stack" in self.parts:
            return "decathlon"
        return (
            "brats2023"
            if any(re.search(r"t1n\.|t2f\.", p.name.lower()) for p in self.parts.values())
            else "brats"
        )


def find_cases(path: str | Path) -> list[CaseFiles]:
    """The cases in a folder at any depth, or the one in a 4D file."""
    path = Path(path)
    if not path.exists():
        raise ScarError(f"{path} does not exist.")
    cases: dict[tuple[Path, str], dict[str, Path]] = {}
    for file in [path] if path.is_file() else sorted(path.rglob("[!.]*")):
        if not file.is_file() or not (
            nifti := re.fullmatch(f"(.*){_NIFTI}", file.name, re.IGNORECASE)
        ):
            continue
        if file.parent.name in ("imagesTr", "imagesTs") or path.is_file():
            labels = (
                file.parent.with_name(file.parent.name.replace("images", "labels")) / file.name
                if file.parent.name.startswith("images")
                else None
            )
            cases[file.parent, nifti[1]] = {"stack": file} | (
                {"seg": labels} if labels and labels.is_file() else {}
            )
        elif named := _SUFFIX.fullmatch(file.name):
            part = _PARTS.get(named["part"].lower(), named["part"].lower())
            parts = cases.setdefault((file.parent, named["case"] or file.resolve().parent.name), {})
            if parts.setdefault(part, file) != file:
                raise ScarError(
                    f"{parts[part]} and {file} are both the {part} of one case; keep one."
                )
    found = [
        CaseFiles(name, parts) for (_, name), parts in cases.items() if parts.keys() != {"seg"}
    ]
    if not found:
        raise ScarError(
            f"{path} holds no case. Name the files like X_t1.nii.gz, X_t1ce, X_t2, X_flair and"
            " X_seg, or X-t1n, X-t1c, X-t2w and X-t2f, or give a 4D file in the Decathlon's order."
        )
    return found


class Case(LazySample):
    """One real case, as a sample whose `labels` are the mask of its brain."""

    def __init__(self, files: CaseFiles, subject: int = 0, *, n4: bool = False) -> None:
        self.files, self.name, self._n4 = files, files.name, n4
        self._sources = _read_contrasts(files)
        self.missing = [name for name in CONTRASTS if name not in self._sources]
        """The contrasts that the case lacks. Their channels are zero."""
        self._grid = first = next(iter(self._sources.values()))
        spacing = voxel_sizes(first.affine)
        brain = np.nonzero(np.any([volume.voxels > 0 for volume in self._sources.values()], axis=0))
        if (ml := len(brain[0]) * spacing.prod() / 1000) > MAX_BRAIN_ML:
            raise ScarError(
                f"{self.name} has {ml:.0f} ml above zero. It must be skull-stripped, on a zero"
                " background."
            )
        low, high = (np.array([end(axis) for axis in brain]) * spacing for end in (np.min, np.max))
        if (high - low).max() > 400:
            raise ScarError(
                f"{self.name} spans {(high - low).max():.0f} mm; check its voxel sizes."
            )
        shape = np.maximum(np.ceil((high - low + 9) / 2).astype(int) * 2, MIN_SIDE)
        corner = np.floor((low + high - shape + 1) / 2 + 1e-3)
        self._affine = first.affine @ from_matvec(np.diag(1 / spacing), corner / spacing)
        super().__init__(replace(SCHEMA, field_of_view=shape.tolist()), subject)

    def __getitem__(self, key: str) -> object:
        return self._affine if key == "affine" else super().__getitem__(key)

    @property
    def numbers(self) -> dict[str, dict[str, float]]:
        return {key: {} for key in NUMBER_KEYS}

    @property
    def has_truth(self) -> bool:
        return "seg" in self.files.parts

    def voxels(self, window: Window) -> dict[str, np.ndarray]:
        return {key: np.ascontiguousarray(array[:, *window]) for key, array in self._arrays.items()}

    def read_mask(self, path: Path) -> np.ndarray:
        """Bring a mask on the input's grid to this sample's."""
        mask = read_volume(path)
        _check_same_grid(self.name, str(path), mask, self._grid)
        return mask.resampled(self.schema.grid.shape, self._affine, 0) > 0

    def save(self, array: np.ndarray, path: Path) -> None:
        """Write an `[X, Y, Z]` result on the input's own grid, in its own orientation."""
        original = nib.load(
            self.files.parts.get("stack") or self.files.parts[next(iter(self._sources))]
        )
        assert isinstance(original, nib.Nifti1Pair)
        order = 1 if array.dtype.kind == "f" else 0
        voxels = Volume(array, self._affine).resampled(
            self._grid.voxels.shape, self._grid.affine, order
        )
        voxels = apply_orientation(
            voxels, ornt_transform(axcodes2ornt("RAS"), io_orientation(original.affine))
        )
        with atomic(path) as scratch:
            nib.save(nib.Nifti1Image(voxels, original.affine), scratch)

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        shape = self.schema.grid.shape
        image, tumor = np.zeros((4, *shape), np.float32), np.zeros((1, *shape), np.uint8)
        for name, volume in self._sources.items():
            inside = Volume((volume.voxels > 0).view(np.uint8), volume.affine).resampled(
                shape, self._affine, 0
            )
            channel = volume.smoothed(1).resampled(shape, self._affine) * inside
            image[CONTRASTS.index(name)] = _correct_bias(channel) if self._n4 else channel
        if self.has_truth:
            tumor[0] = self._read_truth().resampled(shape, self._affine, 0)
        return {
            "image": image,
            "labels": (image > 0).max(axis=0, keepdims=True).view(np.uint8),
            "tumor": tumor,
        }

    def _read_truth(self) -> Volume:
        path, codes = self.files.parts["seg"], _CODES[self.files.layout]
        truth = read_volume(path, allow_empty=True)
        _check_same_grid(self.name, "seg", truth, self._grid)
        present = set(np.unique(truth.voxels).tolist()) - {0}
        if not present <= codes.keys() or {3, 4} <= present:
            raise ScarError(
                f"{path} has the labels {sorted(present)[:8]}; expected 1, 2 and either 3 or, up to"
                " BraTS 2021, 4."
            )
        return Volume(
            np.array([0, *codes.values()], np.uint8)[truth.voxels.astype(np.uint8)], truth.affine
        )


SCHEMA = Schema("brats", "", [], {"brain": 1}, {}, list(CONTRASTS), True, [MIN_SIDE] * 3, 1, "")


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
        if split not in ("all", "train", "validation"):
            raise ScarError(f"split is all, train or validation, not {split!r}.")
        cases = find_cases(path)
        if labelled:
            cases = [
                case for case in cases if case.parts.get("stack", Path()).parent.name != "imagesTs"
            ]
            if unlabelled := [case.name for case in cases if "seg" not in case.parts]:
                raise ScarError(f"The case {unlabelled[0]} has no labels.")
        self.files = [
            case
            for n, case in enumerate(cases)
            if split in ("all", "train" if n % 5 else "validation")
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
        found = {
            name: Volume(volume.voxels[..., _DECATHLON_ORDER.index(name)], volume.affine)
            for name in CONTRASTS
        }
    else:
        found = {
            name: read_volume(files.parts[name], allow_empty=True)
            for name in CONTRASTS
            if name in files.parts
        }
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
    if volume.voxels.shape != reference.voxels.shape or not np.allclose(
        volume.affine, reference.affine, atol=0.01
    ):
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
