"""Any source as a TorchIO dataset."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchio as tio

from scar_datasets.cohort import Cohort, Source
from scar_loaders.loader import as_cohort


class SubjectsDataset(tio.SubjectsDataset):
    """Subjects with an `image`, `labels` and perhaps a `tumor`, for `SubjectsLoader` and `Queue`.

    `options` are those of `Cohort`.
    """

    def __init__(
        self,
        source: Source | Cohort,
        split: str | None = None,
        *,
        transform: Callable[[tio.Subject], Any] | None = None,
        **options: Any,
    ) -> None:
        self.cohort = as_cohort(source, split, **options)
        self.set_transform(transform)

    def __len__(self) -> int:
        return len(self.cohort)

    def __getitem__(self, index: int) -> tio.Subject:
        sample = self.cohort[int(index)]
        affine = sample.pop("affine")
        for key in self.cohort.schema.voxel_shapes:
            kind = tio.ScalarImage if key == "image" else tio.LabelMap
            sample[key] = kind(tensor=torch.from_numpy(sample[key]), affine=affine)
        subject = tio.Subject(sample)
        return subject if self._transform is None else self._transform(subject)

    def dry_iter(self) -> Sequence[tio.Subject]:
        """One placeholder for every subject. `Queue` reads only their `num_samples`."""
        return [tio.Subject(image=tio.ScalarImage(tensor=torch.zeros(1, 1, 1, 1)))] * len(self)
