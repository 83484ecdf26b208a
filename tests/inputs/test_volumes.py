import pandas as pd
import pytest

from scar_datasets import ScarError
from scar_datasets.anatomy.freesurfer import REGIONS
from scar_datasets.inputs.volumes import read_volume_table, volumes_in_ml

TRUE = {
    "left_cerebral_white_matter": 230.0,
    "right_cerebral_cortex": 250.0,
    "left_thalamus": 7.5,
    "third_ventricle": 1.25,
}
ASEG = {
    "Left-Thalamus-Proper": 7500,
    "3rd-Ventricle": 1250,
    "5th-Ventricle": 0,
    "Left-WM-hypointensities": 3,
    "rhCortexVol": 250_000,
    "CortexVol": 500_000,
    "lhCerebralWhiteMatterVol": 230_000,
    "lhSurfaceHoles": 20,
}


def aseg(measure="volume", **more):
    return pd.DataFrame(ASEG | more, pd.Index(["sub-0", "sub-1"], name=f"Measure:{measure}"))


def read(text, tmp_path):
    (tmp_path / "v.txt").write_text(text, "utf-8")
    find = REGIONS.find
    return volumes_in_ml(read_volume_table(tmp_path / "v.txt", find), find, TRUE)


@pytest.mark.parametrize(
    "text",
    [
        aseg().to_csv(sep="\t"),
        aseg().to_csv(sep=" "),
        aseg().T.rename_axis("Measure:volume").to_csv(),
        aseg(**{"Left-Cerebral-White-Matter": 0, "Left-Thalamus": 0}).to_csv(),
        aseg().to_csv().replace("Cerebral", "Cortical").replace("3rd-", "X3rd."),
        "id,left cerebral white matter (cm³),right_cerebral_cortex_volume_ml,Left thalamus [mm^3],"
        "3rd ventricle\n0,230,250,7500,1250\n",
    ],
)
def test_every_region_is_read_in_ml(text, tmp_path):
    assert read(text, tmp_path).iloc[0].to_dict() == pytest.approx(TRUE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aseg("mean").to_csv(), "--meas volume"),
        ((aseg() / 8).to_csv(), "125 times"),
        (aseg(**{"Left-Thalamus": 7000}).to_csv(), "both left_thalamus"),
        ("id,left thalamus (ml)\n0,7500\n", "should be in ml"),
        ("id,age\n0,7\n", "named after regions"),
    ],
)
def test_other_numbers_are_refused(text, message, tmp_path):
    with pytest.raises(ScarError, match=message):
        read(text, tmp_path)
