"""Every use of the private names of torch's `DataLoader`."""

from collections.abc import Iterable
from typing import Any

from torch.utils.data import DataLoader


class OwnBatchesLoader(DataLoader[Any]):
    """A `DataLoader` that iterates `own_batches`, whatever samplers it shows to trainers."""

    own_batches: Iterable[list[Any]]

    def show(self, **attributes: Any) -> None:
        """Set attributes that `DataLoader` refuses to take beside a `batch_sampler`."""
        vars(self).update(attributes)

    @property
    def _index_sampler(self) -> Iterable[list[Any]]:
        return self.own_batches
