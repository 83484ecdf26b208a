"""Two real processes under each trainer. A case is named `TRAINER KIND SOURCE SIZE`."""

import json
import subprocess
from pathlib import Path

import pytest
from helpers import LOOPBACK, torchrun

TRAINERS = ["plain", "lightning", "accelerate", "transformers"]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder, job = tmp_path_factory.mktemp("job"), Path(__file__).with_name("trainer_job.py")
    subprocess.run([*torchrun(), job, folder, *TRAINERS], check=True, timeout=500, env=LOOPBACK)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def cases(ranks, trainer, kind):
    """Each case's name and size, and for each epoch the steps of each rank."""
    names = [name for name in ranks[0] if name.startswith(f"{trainer} {kind} ")]
    names = [name for name in names if "resumed" not in name]
    assert names
    for name in names:
        epochs = [[rank[name][epoch] for rank in ranks] for epoch in ranks[0][name]]
        yield name, int(name.split()[-1]), epochs


def column(shares, index):
    return [row[index] for steps in shares for step in steps for row in step]


def check_training(ranks, trainer):
    for name, size, epochs in cases(ranks, trainer, "train"):
        for shares in epochs:
            ids = column(shares, 0)
            assert len(ids) == len(set(ids)) == size - size % 2, name
            assert [*map(len, shares[0])] == [*map(len, shares[1])], name
        first, second = epochs
        assert column(first, 0) != column(second, 0), name
        assert not (set(column(first, 1)) & set(column(second, 1))) - {0}, name


def check_evaluation(ranks, trainer):
    for name, size, epochs in cases(ranks, trainer, "test"):
        for shares in epochs:
            assert sorted(column(shares, 0)) == list(range(size)), name


def check_gathering(ranks, trainer):
    for name, size, epochs in cases(ranks, trainer, "gathered"):
        patches = 3 if "loader" in name else 1
        for shares in epochs:
            assert sorted(column(shares[:1], 0)) == sorted([*range(size)] * patches), name


def test_every_trainer_sees_each_subject_once_and_anew_in_each_epoch(ranks):
    """One test, so that parallel test runners start the job only once."""
    for trainer in TRAINERS:
        check_training(ranks, trainer)
    for trainer in ("plain", "lightning", "accelerate"):
        check_evaluation(ranks, trainer)
    for trainer in ("accelerate", "transformers"):
        check_gathering(ranks, trainer)
    for rank in ranks:
        second_epoch = rank["lightning train loader 13"]["1"]
        assert rank["lightning train resumed-3"] == {"1": second_epoch}
        assert rank["lightning train resumed-4"] == {"1": second_epoch[1:]}
        assert rank["accelerate resumed"]["1"] == rank["accelerate train loader 13"]["1"][1:]
