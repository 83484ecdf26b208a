import pytest

import scar_datasets as scar

MEANT_FOR_THE_IMAGE = """scan_artefact scan_snr scanNoiseLevel scan_nois tumor_size tumour_location
    tumor_edema left_entorhinal left_claustrum right_hipocampus left_hippocampus_volume
    hippocampus_left hippocampal_atrophy ventricles brain_volume head_size icv anatomy_scale
    left_cortical_thickness Corpus_Callosum"""
PLAIN = """d_left_hippocampus left_hippocampus_effect left_handed right_handed scan_site scan_date
    scanner tumor tumor_grade tumor_marker brain_age head_injury csf_tau noise size motion volume x
    left lesion_history intensity age"""


@pytest.mark.parametrize("name", MEANT_FOR_THE_IMAGE.split())
def test_a_name_that_would_silently_do_nothing_is_refused(name):
    with pytest.raises(scar.RecipeError, match=f"'{name}'.*meant for the image"):
        scar.Recipe(variables={name: "uniform(0, 1)", "score": f"2 * {name}"})


@pytest.mark.parametrize("name", PLAIN.split())
def test_a_plain_name_is_a_plain_variable(name):
    assert scar.Recipe(variables={name: "uniform(0, 1)"}).model[name].kind == "variable"


def test_such_a_name_is_fine_where_it_does_reach_the_image():
    recipe = scar.Recipe(variables={"tumor_size": "uniform(1, 3)", "tumor.volume": "tumor_size**3"})
    assert recipe.do({"tumor.volume": 5}).model["tumor_size"].kind == "variable"


def test_a_stored_recipe_keeps_its_plain_variables(tmp_path):
    """As if it had been written before `scan.noise` was a setting, or the check existed."""
    lines = {"scan_noise": 7, "tumor_size": "uniform(0, 1)", "A": 1}
    recipe = scar.Recipe(variables=lines, _plain=lines)
    scar.generate(recipe, tmp_path, "train", size=1, resolution=16, formats="zarr", workers=1)
    stored = scar.Cohort(tmp_path)
    other = stored.counterfactual(0, {"scan_noise": 9})
    assert other["variables"]["scan_noise"] == 9
    assert (other["image"] == stored[0]["image"]).all()
