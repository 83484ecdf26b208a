import random
from functools import partial

import numba
import numpy as np
import pytest
import torch
import torchio as tio
from monai import data, transforms
from torch.utils.data import DataLoader, Subset

import scar_datasets as scar
from scar_loaders import dataloader
from scar_loaders.monai import Dataset
from scar_loaders.torchio import SubjectsDataset

GLOBAL_SHIFT = transforms.RandShiftIntensity(0.5, prob=1)


class Keeps:
    def __init__(self):
        self.rng, self.generator = np.random.default_rng(), torch.Generator()

    def draw(self):
        return self.rng.random() + torch.rand((), generator=self.generator).item()


def draws():
    """A number from each kind of generator, held in each way. Nothing here is given a seed."""
    zero = torch.zeros(1, 1, 1, 1)
    composed = transforms.Compose([transforms.RandGaussianNoised("image", prob=1)])
    ways = [
        lambda: torch.rand(()),
        np.random.rand,
        random.random,
        partial(random.Random().uniform, 0, 1),
        Keeps().draw,
        lambda: tio.RandomNoise()(zero),
        lambda: GLOBAL_SHIFT(zero),
        lambda: composed({"image": zero})["image"],
    ]
    return lambda item: torch.tensor([float(way()) for way in ways], dtype=torch.float64)


@pytest.fixture(scope="module")
def cohort():
    return scar.Cohort("chain", size=4, resolution=16)


def two_epochs(loader):
    return torch.cat([batch for _ in range(2) for batch in loader])


def assert_all_differ(values):
    assert [len(column.unique()) for column in values.T] == [8] * values.shape[1]


def test_draws_differ_by_item_and_epoch_and_follow_the_seed_alone(cohort):
    values = two_epochs(dataloader(cohort, transform=draws()))
    assert_all_differ(values)
    for options in ({"threads": 2}, {"num_workers": 2}, {"batch_size": 3, "threads": 3}):
        assert torch.equal(two_epochs(dataloader(cohort, transform=draws(), **options)), values)
    other = dataloader("chain", size=4, resolution=16, seed=1, transform=draws())
    assert not torch.isin(two_epochs(other), values).any()


def test_the_programs_own_generators_are_left_alone(cohort):
    def next_numbers(work):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)  # noqa: NPY002
        work()
        return torch.rand(()).item(), np.random.rand(), random.random()  # noqa: NPY002

    plain, transformed = dataloader(cohort), dataloader(cohort, transform=draws(), threads=2)
    assert next_numbers(lambda: list(plain)) == next_numbers(lambda: list(transformed))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "make",
    [
        lambda cohort: partial(DataLoader, Dataset(cohort, transform=draws())),
        lambda cohort: partial(data.DataLoader, Dataset(cohort, transform=draws())[:4]),
        lambda cohort: partial(DataLoader, SubjectsDataset(cohort, transform=draws())),
        lambda cohort: partial(
            DataLoader, Subset(dataloader(cohort, transform=draws()).dataset, [3, 2, 1, 0])
        ),
    ],
)
def test_under_other_loaders_draws_differ_and_follow_torchs_seed(cohort, make, workers):
    def run():
        torch.manual_seed(1)
        return two_epochs(make(cohort)(num_workers=workers))

    values = run()
    assert_all_differ(values)
    assert torch.equal(run(), values)


def test_a_transform_may_call_a_compiled_kernel_and_hold_a_proxy():
    class Proxy:
        __slots__ = ()

        def __getattr__(self, name):
            return 1

    double, proxy = numba.njit(lambda x: 2 * x), Proxy()

    def transform(sample):
        return {"image": sample["image"] * double(proxy.factor)}

    cohort = scar.Cohort("chain", size=1, resolution=16)
    (batch,) = dataloader(cohort, transform=transform)
    assert np.array_equal(batch["image"][0], 2 * cohort[0]["image"])
