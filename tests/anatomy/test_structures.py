"""Groups, lobes and parcels, from their names to their voxels."""

import networkx as nx
import numpy as np
import pytest
from helpers import assert_same, cohort_of, counted

import scar_datasets as scar
from scar_datasets.anatomy.parcels import PARCEL_IDS
from scar_datasets.simulate.accuracy import counted_volumes


@pytest.fixture(scope="module")
def regional():
    variables = {
        "A": 1,
        "Left Temporal Cortex": "baseline * (1 - 0.1 * A)",
        "left_entorhinal_cortex": "baseline * (1 - 0.25 * A)",
        "left_precuneus_cortex": "baseline * (1 + 0.05 * A)",
        "Y": "left_fusiform_cortex + left_lingual_cortex",
    }
    return cohort_of(variables, size=2, anatomy={"parcels": True})


def test_every_voxel_of_cortex_has_a_parcel_of_its_side_in_its_place(regional):
    sample = regional[0]
    parcels, labels = sample["parcels"][0], sample["labels"][0]
    assert np.array_equal(parcels % 2 == 1, labels == 3)
    assert np.array_equal(parcels > 0, np.isin(labels, [3, 42]))
    assert set(parcels[parcels > 0].tolist()) == set(PARCEL_IDS.values())

    def centre(name):
        return np.argwhere(parcels == PARCEL_IDS[f"left_{name}_cortex"]).mean(axis=0)

    front_to_back = ["frontal_pole", "precentral", "postcentral", "precuneus", "occipital_pole"]
    assert np.diff([centre(name)[1] for name in front_to_back]).max() < 0
    assert np.linalg.norm(centre("entorhinal") - np.argwhere(labels == 18).mean(axis=0)) < 15


def test_parcels_and_lobes_get_their_volumes_and_the_rest_is_held(regional):
    for subject in range(2):
        sample = regional.lazy(subject)
        found, volumes, baseline = counted_volumes(sample), sample["volumes"], sample["baseline"]
        assert len(volumes) == len(baseline) == 32 + 5
        for name in volumes:
            assert found[name] == pytest.approx(volumes[name], rel=0.005), name
        assert volumes["left_temporal_cortex"] == 0.9 * baseline["left_temporal_cortex"]
        assert volumes["left_lingual_cortex"] == baseline["left_lingual_cortex"]
        assert 0.9 < volumes["left_fusiform_cortex"] / baseline["left_fusiform_cortex"] < 0.92
        read = volumes["left_fusiform_cortex"] + volumes["left_lingual_cortex"]
        assert sample["variables"]["Y"] == read
        white = "left_cerebral_white_matter"
        assert found[white] == pytest.approx(baseline[white], rel=0.001)
    assert nx.has_path(regional.full_graph, "left_entorhinal_cortex", "Y")
    assert not nx.has_path(regional.full_graph, "left_precuneus_cortex", "Y")


def test_a_parcel_gets_thinner_and_its_borders_stay(regional):
    name = "left_precuneus_cortex"
    before, after = (regional.lazy(0, {"A": 0, name: f"{f} * baseline"}) for f in (1, 0.75))
    lost = (before["parcels"] == PARCEL_IDS[name]) & (after["parcels"] != PARCEL_IDS[name])
    assert np.mean(after["parcels"][lost] > 0) < 0.1
    assert np.abs(after["image"] - before["image"])[lost].mean() > 0.04
    old, new = (np.bincount(sample["parcels"].ravel()) for sample in (before, after))
    near = [PARCEL_IDS[f"left_{n}_cortex"] for n in ("cuneus", "superior_parietal", "postcentral")]
    assert new[near] == pytest.approx(old[near], rel=0.005)


@pytest.mark.parametrize("neighbours", ["held", "free"])
def test_a_group_is_shared_in_proportion_and_reading_changes_no_voxel(neighbours):
    lines = {"hippocampus": "0.8 * baseline"}
    reads = {"Y": "left_hippocampus", "Z": "striatum", "W": "left_inf_lat_vent"}
    keys = {"anatomy": {"neighbours": neighbours}, "size": 1}
    cohort = cohort_of(lines | reads, groups={"striatum": "caudate, Putamen"}, **keys)
    sample = cohort[0]
    assert np.array_equal(sample["image"], cohort_of(lines, **keys)[0]["image"])
    assert list(sample["variables"]) == ["hippocampus", "Y", "Z", "W"]
    for name in ("left_hippocampus", "right_hippocampus"):
        assert sample["volumes"][name] == pytest.approx(0.8 * sample["baseline"][name])
        assert counted(sample, name) == pytest.approx(sample["volumes"][name], rel=0.01)
    found, values = counted_volumes(cohort.lazy(0)), sample["variables"]
    assert values["Y"] == sample["volumes"]["left_hippocampus"]
    assert values["Z"] == pytest.approx(found["striatum"], rel=0.003)
    assert values["W"] == pytest.approx(found["left_inferior_lateral_ventricle"])
    assert values["W"] != sample["baseline"]["left_inferior_lateral_ventricle"]
    assert {"Y", "W"} <= nx.descendants(cohort.full_graph, "hippocampus")
    assert nx.is_directed_acyclic_graph(cohort.full_graph)


def test_a_region_can_be_read_when_none_is_controlled():
    sample = cohort_of({"Y": "2 * thalamus"}, size=1)[0]
    both = counted(sample, "left_thalamus") + counted(sample, "right_thalamus")
    assert sample["variables"] == {"Y": pytest.approx(2 * both)}


def test_groups_and_parcels_are_stored_and_rendered_again(tmp_path):
    recipe = scar.Recipe(
        variables={"hippocampus": "baseline * uniform(0.7, 1)"},
        groups={"limbic": ["amygdala", 17]},
        anatomy={"parcels": "yes"},
        splits={"train": 2},
    )
    scar.generate(recipe, tmp_path, resolution=8, formats="zarr,parquet,nifti", workers=1)
    stored = scar.Cohort(tmp_path)
    assert_same(stored[1], scar.Cohort(recipe, resolution=8)[1], half=True)
    assert stored.table().columns[-1] == "limbic"
    again = stored.counterfactual(1, {"hippocampus": stored[1]["variables"]["hippocampus"]})
    assert_same(again | {"dag": ""}, stored[1] | {"dag": ""})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"variables": {"putamen": 8, "left_putamen": 4, "right_putamen": 4}}, "is the sum of"),
        ({"variables": {"temporal_cortex": 99, "left_cerebral_cortex": 250}}, "overlap"),
        ({"variables": {"a": 8, "putamen": 8}, "groups": {"a": ["putamen"]}}, "are the same"),
        ({"variables": {"cuneus_cortex": 8}, "anatomy": {"neighbours": "free"}}, "needs `neighb"),
        ({"variables": {"putamen": "0.1 * csf"}}, "add the line `csf: baseline`"),
        ({"variables": {"precuneus": 8}}, "Did you mean precuneus_cortex"),
        ({"groups": {"Thalamus": ["putamen"]}}, "another name"),
        ({"groups": {"a": ["putamn"]}}, "Did you mean .*putamen"),
        ({"groups": {"a": None}}, "no members"),
        ({"groups": {"baseline": ["putamen"]}}, "reserved"),
        ({"groups": {"scan_noise": ["putamen"]}}, "reserved"),
        ({"anatomy": {"neighbours": "fixed"}}, "neighbours"),
    ],
)
def test_a_contradiction_or_a_slip_is_named(keys, message):
    with pytest.raises(scar.RecipeError, match=message):
        scar.Recipe(**{"variables": {"A": 1}} | keys)


def test_a_member_cannot_exceed_its_group():
    with pytest.raises(scar.UnreachableError, match="hippocampus is smaller than its members"):
        cohort_of({"hippocampus": 3, "left_hippocampus": 4}, size=1)
