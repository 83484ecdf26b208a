import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import scar_datasets as scar
from scar_loaders import collate, dataloader


@pytest.fixture(scope="module")
def cohort():
    return scar.Cohort("chain", "test", size=14, resolution=4)


def assert_equal(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        for key in ours:
            assert_equal(ours[key], theirs[key])
    elif isinstance(ours, torch.Tensor):
        assert ours.dtype == theirs.dtype
        assert torch.equal(ours, theirs)
    else:
        assert ours == theirs


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"num_workers": 2}])
def test_batches_are_torchs_and_never_change(cohort, options, batch_size):
    samples = list(cohort)
    expected = [default_collate(samples[n : n + batch_size]) for n in range(0, 14, batch_size)]
    loader = dataloader(cohort, batch_size=batch_size, **options)
    for ours, theirs in zip(list(loader), expected, strict=True):
        assert_equal(ours, theirs)
    views = [batch["image"][0, 0, 20].numpy() for batch in loader]  # The batches are dropped.
    for view, theirs in zip(views, expected, strict=True):
        assert np.array_equal(view, theirs["image"][0, 0, 20])


def test_a_worker_uses_freed_memory_again(cohort, monkeypatch):
    uses, receive = set(), collate._array_in

    def spy(block, *layout):
        uses.add(int(block[8:16].view(torch.int64).add_(1)))  # Unused bytes count the uses.
        return receive(block, *layout)

    monkeypatch.setattr(collate, "_array_in", spy)
    for _ in dataloader(cohort, keys="image", num_workers=1):
        pass
    assert max(uses) > 2


def test_a_transform_may_reuse_its_output(cohort):
    buffer = np.zeros(collate.MIN_SHARED_BYTES)

    def fill(item):
        buffer[:] = item["id"]
        return buffer

    assert [batch[0, 0] for batch in list(dataloader(cohort, transform=fill))] == list(range(14))
