import json

import pytest

from scar_datasets import ScarError
from scar_datasets.inputs.scan_folders import find_scans
from scar_datasets.inputs.scan_names import parse_name, person_of


def folder_of(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def sorted_out(root, names, **options):
    """Each case's file names by role."""
    cases = find_scans(folder_of(root, names), **options).cases
    return {case.name: {role: case.file(role).name for role in case.candidates} for case in cases}


@pytest.mark.parametrize(
    ("role", "spellings"),
    [
        ("t1", "t1 T1w t1n T1_pre MPRAGE T1_brain t1_n4_reg"),
        ("t1ce", "t1ce t1c T1Gd T1_post t1-ce T1+C CT1 T1w_gad T1GD_brain"),
        ("t2", "t2 T2w T2_TSE"),
        ("flair", "flair t2f T2FLAIR FLAIR_SRI24"),
        ("labels", "seg Segm segmentation labels GT final_seg"),
        ("regions", "aseg synthseg DLMUSE aparc+aseg samseg_seg"),
        ("mask", "brain_mask brainmask"),
        ("other", "adc T2star t1_mask T1map"),
    ],
)
def test_spellings_of_a_role(role, spellings):
    assert {parse_name(f"p1_{word}").role for word in spellings.split()} == {role}


@pytest.mark.parametrize(
    "visits",
    [
        "BraTS-GLI-00001-000 BraTS-GLI-00001-101",
        "Brats18_TCIA02_370_1 Brats18_TCIA02_370_2",
        "sub-01/ses-a/sub-01_ses-a sub-01_ses-b sub-01_run-2",
        "p1_visit1 p1_tp2 p1 p1_2021-03-04 p1_followup",
        "Patient-001/week-000 Patient-001/anything",
        "ann/pre ann/post ann/scan2",
        "OAS1_0001_MR1 OAS1_0001_MR2",
        "first.long.p1 second.long.p1",
    ],
)
def test_visits_are_of_one_person_and_another_number_is_another(visits):
    people = {person_of(visit.split("/")) for visit in visits.split()}
    assert len(people) == 1
    other = visits.split()[0].replace("01", "02").replace("p1", "p2").replace("370", "371")
    assert person_of(other.replace("ann", "bob").split("/")) not in people


def test_bids_with_derivatives(tmp_path):
    prep = "derivatives/fmriprep/sub-01/ses-a/anat/sub-01_ses-a"
    raw = "sub-01/ses-a/anat/sub-01_ses-a"
    names = f"""{raw}_T1w.nii.gz {raw}_ce-gad_T1w.nii.gz {raw}_acq-space_FLAIR.nii.gz
        {prep}_desc-preproc_T1w.nii.gz {prep}_space-MNI_desc-preproc_T1w.nii.gz
        {prep}_desc-brain_mask.nii.gz {prep}_desc-aseg_dseg.nii.gz {prep}_desc-aparcaseg_dseg.nii.gz
        {prep}_label-GM_probseg.nii.gz derivatives/manual/{raw}_desc-tumor_dseg.nii.gz
        sub-02/anat/sub-02_run-1_T1w.nii sub-02/anat/sub-02_run-2_T1w.nii"""
    cases = sorted_out(tmp_path, names)
    assert list(cases) == ["sub-01_ses-a", "sub-02_run-1", "sub-02_run-2"]
    assert {role: name[13:-7] for role, name in cases["sub-01_ses-a"].items()} == {
        "t1": "desc-preproc_T1w",
        "t1ce": "ce-gad_T1w",
        "flair": "acq-space_FLAIR",
        "mask": "desc-brain_mask",
        "regions": "desc-aseg_dseg",
        "tumor": "desc-tumor_dseg",
    }


def test_freesurfer_fastsurfer_and_samseg(tmp_path):
    usual = "T1 brain norm orig orig/001 wm aseg aseg.auto aparc+aseg wmparc ../surf/lh.w-g.pct"
    names = " ".join(f"{who}/mri/{n}.mgz" for who in ("a", "fsaverage") for n in usual.split())
    names += " b/mri/orig.mgz b/mri/mask.mgz b/mri/aparc.DKTatlas+aseg.deep.mgz"
    names += " c/T1.nii.gz c/samseg/seg.mgz c/samseg/template_coregistered.mgz"
    assert sorted_out(tmp_path, names, unnamed="t1") == {
        "a": {"t1": "norm.mgz", "regions": "aseg.mgz"},
        "b": {"t1": "orig.mgz", "mask": "mask.mgz", "regions": "aparc.DKTatlas+aseg.deep.mgz"},
        "c": {"t1": "T1.nii.gz", "labels": "seg.mgz"},
    }


@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("{}_T1.nii", "{}_T1_synthseg.nii"),
        ("{}.nii", "{}_seg.nii"),
        ("{}_SS.nii", "{}_glm.nii"),
        ("T1_{}.nii", "seg_{}.nii"),
        ("images/{}.nii", "labels/{}.nii"),
        ("{}/brain.nii", "{}/aseg.nii"),
        ("{}/scan_t1.nii", "{}/W39_1998.09.19_Segm.nii"),
        ("{0}/{0}_t1.nii/000_brain.nii", "{0}/{0}_seg.nii/000_final.nii"),
    ],
)
def test_each_image_finds_its_labels(image, labels, tmp_path):
    names = " ".join(name.format(who) for name in (image, labels) for who in ("p1", "p12"))
    cases = find_scans(folder_of(tmp_path, names), unnamed="t1").cases
    found = {case.person: (case.file("t1"), case.file("regions", "labels")) for case in cases}
    assert found == {
        who: (tmp_path / image.format(who), tmp_path / labels.format(who)) for who in ("p1", "p12")
    }


def test_nnunet_channels_need_their_description(tmp_path):
    names = "imagesTr/p_0000.nii imagesTr/p_0001.nii labelsTr/p.nii"
    assert sorted_out(tmp_path, names) == {}
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {0: "FLAIR", 1: "T1ce"}}))
    expected = {"p": {"flair": "p_0000.nii", "t1ce": "p_0001.nii", "labels": "p.nii"}}
    assert sorted_out(tmp_path, names) == sorted_out(tmp_path / "imagesTr", "") == expected
    (tmp_path / "dataset.json").write_text("[1")
    with pytest.raises(ScarError, match=r"dataset\.json"):
        find_scans(tmp_path)


def test_no_image_is_passed_over_in_silence(tmp_path):
    names = "a_t1.nii a_t2_flair.nii a_odd.nii a_t2.nrrd b_t1.nii b_T1w.nii x/y/lone.nii .hid.nii"
    found = find_scans(folder_of(tmp_path, names))
    a, b = found.cases
    assert [path.name for path in a.unplaced] == ["a_odd.nii", "a_t2.nrrd"]
    (note,) = found.notes([a.file("t1"), a.file("flair")])
    assert all(name in note for name in ("a_odd", "a_t2.nrrd", "lone"))
    assert "flair" not in note
    with pytest.raises(ScarError, match="keep one"):
        b.file("t1")


def test_linked_folders_are_followed_once(tmp_path):
    folder_of(tmp_path, "elsewhere/p1/t1.nii study/p2/t1.nii")
    (tmp_path / "study/p1").symlink_to(tmp_path / "elsewhere/p1")
    (tmp_path / "study/p2/loop").symlink_to(tmp_path / "study")
    assert [case.name for case in find_scans(tmp_path / "study").cases] == ["p1", "p2"]


def test_our_own_prediction_is_not_the_truth(tmp_path):
    assert sorted_out(tmp_path, "p/t1.nii p/labels.nii.gz")["p"]["labels"] == "labels.nii.gz"
    assert sorted_out(tmp_path, "p/uncertainty.nii.gz") == {"p": {"t1": "t1.nii"}}
