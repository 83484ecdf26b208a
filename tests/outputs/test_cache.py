import os

import numpy as np
import pytest

from scar_datasets.outputs import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SCAR_CACHE", str(tmp_path))
    return tmp_path / "arrays"


def fetch(key, value):
    return cache.cached_arrays(key, lambda: {"a": np.full(1000, value)})["a"][0]


def test_arrays_are_computed_once_and_kept_private(folder):
    assert [fetch("one", 1), fetch("one", 2), fetch("two", 3)] == [1, 1, 3]
    assert not folder.stat().st_mode & 0o077


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:4000], lambda b: b[:4000] + b"\xff" + b[4001:]]
)
def test_a_damaged_file_is_computed_again(folder, damage):
    fetch("one", 1)
    [path] = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [fetch("one", 2), fetch("one", 3)] == [2, 2]


def test_a_folder_that_cannot_be_written_costs_only_time(folder):
    folder.write_text("mine")
    assert [fetch("one", 1), fetch("one", 2), folder.read_text()] == [1, 2, "mine"]


def test_only_its_own_least_used_files_are_removed(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 20_000)
    fetch("one", 1), fetch("two", 2)
    (folder / "mine.npz").write_bytes(bytes(30_000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    fetch("one", 0), fetch("three", 3)
    assert {path.name.partition(".")[0] for path in folder.iterdir()} == {"one", "three", "mine"}
