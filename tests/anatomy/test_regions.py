from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import scar_datasets as scar
from scar_datasets.anatomy.atlas import load_atlas
from scar_datasets.anatomy.freesurfer import REGIONS, describe_region, from_words
from scar_datasets.anatomy.regions import Regions
from scar_datasets.atlas_build.labels import describe_regions

V1_ATLAS = Path(__file__).parents[1] / "fixtures" / "v1" / "dataset" / "atlas.npz"


@pytest.mark.parametrize(
    ("name", "id_", "tissue", "side"),
    [
        ("ctx_lh_insula", 1035, "cortex", "left"),
        ("wm_rh_insula", 4035, "white_matter", "right"),
        ("left_inf_lat_vent", 5, "ventricle", "left"),
        ("right_ventricles", 200, "ventricle", "right"),
        ("thing", 300, "other", "middle"),
    ],
)
def test_a_region_gets_its_tissue_from_its_id_or_name(name, id_, tissue, side):
    row = describe_region(name, id_)
    assert (row.name, row.id, row.tissue, row.side) == (name, id_, tissue, side)


def test_the_table_agrees_with_the_rules_of_format_1():
    by_words = Regions(from_words(name, id_) for name, id_ in REGIONS.ids.items())
    for query in (
        *({"group": g} for g in ("cerebrum", "cerebellum", "pallidum", "lateral_ventricle")),
        *({"side": side} for side in ("left", "right")),
        {"tissue": ["ventricle"]},
    ):
        assert np.array_equal(by_words.where(**query), REGIONS.where(**query)), query


def test_a_table_of_names_can_say_the_tissue(tmp_path):
    (path := tmp_path / "names.csv").write_text("ID;Name;Tissue;Side\n1;a;Deep Gray;\n2;b;;Left\n")
    one, two = describe_regions({1: "a", 2: "b"}, path)
    assert (one.tissue, one.side, two.tissue, two.side) == ("deep_grey", "middle", "other", "left")
    path.write_text("id,name,tissue\n1,a,bone\n")
    with pytest.raises(scar.ScarError, match=r"Line 2.*bone"):
        describe_regions({1: "a"}, path)


def test_ids_above_255_keep_their_meaning_in_recipes_samples_and_stores(tmp_path):
    old = load_atlas(V1_ATLAS)
    rows = dict(old.brain.regions.table)
    rows["left_cerebral_cortex"] = replace(describe_region("ctx_lh_insula", 1035), label=3)
    replace(old, brain=replace(old.brain, regions=Regions(rows.values()))).save(tmp_path / "a.npz")
    recipe = scar.Recipe(variables={1035: "1.1 * baseline"}, anatomy={"atlas": tmp_path / "a.npz"})
    sample = scar.Cohort(recipe, size=1)[0]
    assert np.unique(sample["labels"]).tolist() == [0, 2, 4, 1035]
    counted = np.count_nonzero(sample["labels"] == 1035) / 1000
    assert counted == pytest.approx(1.1 * sample["baseline"]["ctx_lh_insula"], rel=0.005)
    for form in ("zarr", "parquet"):
        scar.generate(recipe, tmp_path / form, "train", size=1, formats=form, workers=1)
        assert np.array_equal(scar.Cohort(tmp_path / form)[0]["labels"], sample["labels"])
    assert np.array_equal(
        next(iter(scar.load_dataset(recipe, "train", size=1)))["labels"], sample["labels"]
    )
