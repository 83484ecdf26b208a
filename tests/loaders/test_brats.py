import nibabel as nib
import numpy as np
import pytest
from helpers import write_case
from nibabel.orientations import axcodes2ornt

import scar_datasets as scar
from scar_loaders import Patches, dataloader
from scar_loaders.brats import BratsCases


@pytest.fixture(scope="module")
def sample():
    return scar.Cohort("tumor", size=1, resolution=3)[0]


@pytest.fixture(scope="module")
def clean(sample, tmp_path_factory):
    return BratsCases(write_case(sample, tmp_path_factory.mktemp("case")))[0]


def test_a_case_is_read_at_1_mm_in_its_true_place(sample, clean):
    fine, coarse = (np.bincount(s["tumor"].ravel())[1:] for s in (clean, sample))
    assert fine == pytest.approx(27 * coarse, rel=0.02)
    centres = [s["affine"] @ [*np.argwhere(s["tumor"][0]).mean(axis=0), 1] for s in (sample, clean)]
    np.testing.assert_allclose(*centres, atol=0.3)


@pytest.mark.parametrize(
    ("layout", "orientation"),
    [("2023", "LPS"), ("2018", "PIL"), ("upper", "RAS"), ("decathlon", "LAS")],
)
def test_every_layout_and_orientation_gives_the_same_case(
    sample, clean, layout, orientation, tmp_path
):
    case = BratsCases(write_case(sample, tmp_path, layout, orientation)).lazy(0)
    assert np.array_equal(case["image"], clean["image"])
    assert np.array_equal(case["tumor"], clean["tumor"])
    case.save(case["tumor"][0], tmp_path / "back.nii")
    expected = nib.Nifti1Image(sample["tumor"][0], sample["affine"])
    expected = expected.as_reoriented(axcodes2ornt(orientation))
    assert np.array_equal(nib.load(tmp_path / "back.nii").dataobj, expected.dataobj)
    assert np.array_equal(nib.load(tmp_path / "back.nii").affine, expected.affine)


def test_a_missing_modality_is_reported_and_patches_can_be_batched(sample, tmp_path):
    write_case(sample, tmp_path).joinpath("case_t2.nii").unlink()
    cases = BratsCases(tmp_path)
    assert cases.lazy(0).missing == ["t2"]
    batch = next(iter(dataloader(cases, view=Patches(32, centre="core", per_subject=2))))
    assert batch["image"].flatten(2).any(2).tolist() == [[True, True, False, True]] * 2


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("flair", lambda voxels, affine: (voxels, affine + np.eye(4, k=3)), "flair is misaligned"),
        ("flair", lambda voxels, affine: (np.roll(voxels, 12, 0), affine), "flair is misaligned"),
        ("t1", lambda voxels, affine: (voxels + 1, affine), "skull-stripped"),
        ("seg", lambda voxels, affine: (voxels * 2, affine), "labels"),
    ],
)
def test_a_bad_case_is_refused(sample, part, change, message, tmp_path):
    path = write_case(sample, tmp_path) / f"case_{part}.nii"
    image = nib.load(path, mmap=False)
    nib.Nifti1Image(*change(np.asarray(image.dataobj), image.affine)).to_filename(path)
    with pytest.raises(scar.ScarError, match=message):
        BratsCases(tmp_path)[0]


def test_n4_flattens_a_bias_field(tmp_path):
    do = {"scan.bias": 0.25, "tumor.volume": 0}
    biased = scar.Cohort("tumor", size=1, resolution=3, do=do)[0]
    write_case(biased, tmp_path).joinpath("case_t2.nii").unlink()
    plain, corrected = (BratsCases(tmp_path, n4=n4)[0]["image"][0] for n4 in (False, True))
    assert np.log(corrected[plain > 0.3]).std() < 0.8 * np.log(plain[plain > 0.3]).std()
