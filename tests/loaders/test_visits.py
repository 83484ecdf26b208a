import numpy as np
import pytest

import scar_datasets as scar
from scar_loaders import Slices, Visits, dataloader
from scar_loaders.image_table import ImageTable

RECIPE = scar.Recipe(
    variables={"kind": "categorical(a=0.5, b=0.5)"},
    visits={"count": 3, "attend": "bernoulli(0.6)", "variables": {"scan.noise": "0.01 * visit"}},
    missing={"kind": "bernoulli(0.5)"},
)


@pytest.fixture(scope="module")
def cohort():
    return scar.Cohort(RECIPE, size=12, resolution=8)


def test_pairs_are_two_visits_of_each_person_who_has_two(cohort):
    (batch,) = dataloader(cohort, view=Visits(2, Slices()), batch_size=12, pairs={"kind": "b"})
    items = batch["factual"]
    assert sorted(items["person"].tolist()) == [p for p in range(12) if len(cohort.ids_of(p)) > 1]
    assert items["image"].shape[1:] == (2, 1, 20, 28)
    assert (items["visit"].diff() > 0).all()
    assert items["variables"]["scan.noise"].equal(0.01 * items["visit"].double())
    assert items["labels"][:, 0].equal(items["labels"][:, 1])
    assert batch["counterfactual"]["visit"].equal(items["visit"])


def test_sequences_mark_the_visits_that_were_missed(cohort):
    items = list(dataloader(cohort, view=Visits(None), train=False))
    assert sum(int(item["attended"].sum()) for item in items) == len(cohort)
    for item in items:
        assert item["image"][0].flatten(1).any(1).equal(item["attended"][0])
        for sample in cohort.visits(int(item["person"])):
            assert np.array_equal(item["image"][0, sample["visit"]], sample["image"])
    with pytest.raises(scar.ScarError, match="0 visits"):
        dataloader("chain", view=Visits())


def test_environments_share_a_loader():
    loader = dataloader(RECIPE, ["train", "test"], size=4, keys=["environment"], batch_size=99)
    assert set(next(iter(loader))["environment"]) == {"train", "test"}


def test_models_read_a_missing_value_as_unlabelled_and_know_the_people(cohort):
    found, table = ImageTable.from_cohort(cohort, variables=["kind"]), cohort.table()
    assert np.isnan(found.values[:, 0]).tolist() == table.kind.isna().tolist()
    assert 0 < table.kind.isna().sum() < len(table)
    assert found.people.tolist() == table.person.tolist()
