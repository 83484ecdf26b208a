import json

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from datasets.distributed import split_dataset_by_node
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import scar_datasets as scar
from scar_datasets.sample import RenderedSample
from scar_datasets.streaming.order import Order


def stream(**options):
    return scar.load_dataset(
        "scar/chain", **{"split": "train", "size": 12, "resolution": 8, **options}
    )


def ids(dataset):
    return [sample["id"] for sample in dataset]


@pytest.fixture
def rendered(monkeypatch):
    subjects, render = [], RenderedSample.voxels
    monkeypatch.setattr(
        RenderedSample,
        "voxels",
        lambda self, window: subjects.append(self.id) or render(self, window),
    )
    return subjects


def test_it_is_a_real_iterable_dataset(chain):
    dataset = scar.load_dataset("scar/chain", split="train")
    assert isinstance(dataset, datasets.IterableDataset)
    assert dataset.features["image"] == datasets.Array4D((1, 160, 224, 160), "float32")
    assert json.loads(dataset.take(1).info.dag)["edges"] == [
        {"source": "A", "target": "left_lateral_ventricle"}
    ]
    assert_same(next(iter(dataset)), chain[0])
    splits = scar.load_dataset("scar/chain")
    assert isinstance(splits, datasets.IterableDatasetDict)
    assert list(splits) == ["train", "validation", "test"]


@pytest.mark.parametrize(
    ("change", "count"),
    [
        (lambda d: d.skip(9).take(2), 2),
        (lambda d: d.shuffle(seed=1).take(1), 1),
        (lambda d: d.shard(3, 1), 4),
        (
            lambda d: (
                d.select_columns(["id", "image"]).with_format("numpy").shuffle(seed=1).skip(10)
            ),
            2,
        ),
        (lambda d: split_dataset_by_node(d, 1, 3), 4),
        (lambda d: split_dataset_by_node(d, 1, 5).shuffle(seed=0).skip(1), None),
        (lambda d: datasets.IterableDataset.shuffle(d, seed=1).skip(3).take(2), 2),
        (lambda d: datasets.interleave_datasets([d, d]).skip(21), 2),
    ],
)
def test_only_delivered_subjects_are_rendered(change, count, rendered):
    delivered = ids(change(stream()))
    assert delivered == rendered
    assert count in (None, len(delivered))


def test_scalars_render_nothing(rendered):
    assert len(list(stream().remove_columns(["image", "labels"]))) == 12
    assert rendered == []


def test_ranks_share_the_subjects_in_a_new_order_each_epoch():
    ranks = [
        stream(size=42, shuffle=True, rank=rank, world_size=5).select_columns("id")
        for rank in range(5)
    ]
    first = [ids(rank) for rank in ranks]
    assert sorted(np.concatenate(first)) == list(range(42))
    assert {len(share) for share in first} == {8, 9}
    for rank in ranks:
        rank.set_epoch(1)
    second = [ids(rank) for rank in ranks]
    assert sorted(np.concatenate(second)) == list(range(42))
    assert second != first


def test_resuming_after_a_shuffle_loses_nothing():
    dataset, fresh = (stream().shuffle(seed=3) for _ in range(2))
    iterator = iter(dataset)
    seen = [next(iterator)["id"] for _ in range(5)]
    fresh.load_state_dict(dataset.state_dict())
    assert seen + ids(fresh) == ids(dataset) != list(range(12))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_deliver_the_same_subjects(context):
    recipe = scar.Recipe.load("chain").do({"A": lambda rng: rng.uniform(60, 90)})
    dataset = scar.load_dataset(recipe, "train", size=5, resolution=8)
    batches = list(DataLoader(dataset, num_workers=2, multiprocessing_context=context))
    for batch, sample in zip(batches, dataset, strict=True):
        assert np.array_equal(batch["image"][0], sample["image"])
        assert batch["variables"]["A"].item() == sample["variables"]["A"]


def test_stock_methods_see_real_voxels(tmp_path):
    dataset = stream(size=2)
    first = next(iter(dataset))
    dataset.to_parquet(tmp_path / "out.parquet")
    assert np.array_equal(
        np.float32(pq.read_table(tmp_path / "out.parquet")["image"].to_pylist()[0]), first["image"]
    )
    assert (
        next(iter(dataset.map(lambda s: {"total": s["image"].sum()})))["total"]
        == first["image"].sum()
    )
    assert next(iter(dataset.with_format("torch").batch(2)))["image"].shape == (2, 1, 20, 28, 20)


@given(st.integers(1, 300), st.integers(0, 2**64))
def test_a_shuffle_is_a_permutation(size, key):
    assert sorted(Order(range(size)).shuffled(key)) == list(range(size))
