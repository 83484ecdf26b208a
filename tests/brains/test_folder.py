import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

import scar_datasets as scar
from scar_datasets.brains import shelf
from scar_datasets.brains.conventions import as_labelling
from scar_datasets.brains.sources import open_bank
from scar_datasets.errors import ScanWarning
from scar_datasets.inputs.images import Volume


def test_a_freesurfer_subject_is_the_same_brain(folder, people, save, tmp_path):
    """It is stored as LIA, in a larger grid, at another scale, and with finer labels."""
    image, labels = (np.pad(array, 7) for array in people["sub-ann"])
    labels = labels.astype(np.int32)
    labels[60:80][labels[60:80] == 4] = 31
    for name, voxels in (("norm", np.float32(image) / 8), ("aseg", labels)):
        turned = nib.Nifti1Image(voxels, np.eye(4)).as_reoriented([[0, -1], [2, 1], [1, -1]])
        save(tmp_path / "ann" / "mri" / f"{name}.mgz", np.asarray(turned.dataobj), turned.affine)
    (scan,), known = open_bank(tmp_path).scans, open_bank(folder)
    assert scan.person == "ann"
    assert scan.digest == known.scans[known.people["sub-ann"][0]].digest


def test_parcels_come_from_the_users_aparc(people, save, tmp_path):
    image, labels = people["sub-ann"]
    aparc, front = labels.astype(np.int32), np.arange(labels.shape[1])[:, None] > 112
    for cortex, first in ((3, 1000), (42, 2000)):
        np.copyto(aparc, first + np.where(front, 28, 25), where=labels == cortex)
    for name, voxels in (("norm", image), ("aseg", labels), ("aparc+aseg", aparc)):
        save(tmp_path / "ann" / "mri" / f"{name}.mgz", voxels)
    anatomy = {"brains": tmp_path, "spread": 0, "parcels": True}
    recipe = scar.Recipe(variables={"A": "left_precuneus_cortex"}, anatomy=anatomy, splits={"x": 1})
    sample = scar.Cohort(recipe)[0]
    assert np.unique(sample["parcels"]).tolist() == [0, 1025, 1028, 2025, 2028]
    assert sample["variables"]["A"] == pytest.approx((sample["parcels"] == 1025).sum() / 1000)
    assert sample["variables"]["A"] == pytest.approx((aparc == 1025).sum() / 1000, rel=0.01)


def test_a_tilted_head_with_a_skull_and_thick_slices_is_stripped_and_set_upright(
    people, save, tmp_path
):
    image, labels = (np.pad(array, 16) for array in people["sub-bob"])
    turn = Rotation.from_euler("x", 20, degrees=True).as_matrix()
    matrix = turn * [1.5, 1.5, 2]
    shape = np.array([120, 160, 100])
    matrix = from_matvec(matrix, np.array(image.shape) / 2 - matrix @ shape / 2)
    image, thick = (
        ndimage.affine_transform(array, matrix, output_shape=shape, order=0)
        for array in (image, labels)
    )
    image[thick == 0] = 900
    save(tmp_path / "bob_T1.nii", image, np.diag([1.5, 1.5, 2, 1]))
    save(tmp_path / "bob_aseg.nii", thick, np.diag([1.5, 1.5, 2, 1]))
    anatomy = {"brains": tmp_path, "spread": 0}
    sample = scar.Cohort(scar.Recipe(variables={"A": 1}, anatomy=anatomy, splits={"x": 1}))[0]
    assert (sample["image"] > 0).sum() == pytest.approx((labels > 0).sum(), rel=0.03)
    assert sample["volumes"]["left_thalamus"] == pytest.approx((labels == 10).sum() / 1e3, rel=0.04)
    ours, upright = (
        np.subtract(*ndimage.center_of_mass(own > 0, own, [3, 8]))
        for own in (sample["labels"][0], labels)
    )
    assert np.linalg.norm(ours - upright) < 7  # At 20 degrees, it would be 20 mm.


def test_every_bad_scan_is_named_and_the_good_ones_are_kept(linked, people, save, monkeypatch):
    image, labels = people["sub-ann"]
    open_bank(linked)
    bad = {
        "t2": (np.int16(1100 - image) * (image > 0), labels, "not clearly brighter"),
        "mirrored": (image[::-1], labels[::-1], "left regions on the right"),
        "mask": (image, np.uint8(labels > 0), "does not label the regions"),
        "half": (image[..., :90], labels[..., :90], "top is cut off"),
    }
    for name, (voxels, ids, _) in bad.items():
        save(linked / f"bad{name}_T1w.nii", voxels)
        save(linked / f"bad{name}_synthseg.nii", ids)
    (linked / "badcut_T1w.nii").write_bytes((linked / "badt2_T1w.nii").read_bytes()[:9999])
    (linked / "badcut_synthseg.nii").symlink_to(linked / "sub-ann_synthseg.nii")
    tried, shelve = [], shelf.shelve
    monkeypatch.setattr(shelf, "shelve", lambda files: tried.append(files) or shelve(files))
    with pytest.raises(scar.ScarError, match="5 of the 8 scans") as caught:
        open_bank(linked)
    assert len(tried) == 5
    lines = str(caught.value).splitlines()
    for name, (*_, problem) in (bad | {"cut": ("Cannot read",)}).items():
        assert any(f"bad{name}_" in line and problem in line for line in lines)


def test_without_labels_the_error_says_how_to_get_them(linked):
    (linked / "sub-bob_synthseg.nii").unlink()
    with pytest.raises(scar.ScarError, match=r"no labels: \S+sub-bob_T1w.nii.*mri_synthseg"):
        open_bank(linked)


def test_a_damaged_cache_is_prepared_again(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("SCAR_CACHE", str(tmp_path))
    files = shelf.ScanFiles(folder / "sub-ann_T1w.nii", folder / "sub-ann_synthseg.nii")
    digests, path = [shelf.shelve(files)], next(tmp_path.glob("brains/*.npy"))
    assert path.parent.stat().st_mode & 0o077 == 0
    assert shelf.shelved(files) == digests[0]
    with path.open("r+b") as file:
        file.truncate(10**6)
    assert shelf.shelved(files) is None


def test_a_second_scan_under_another_name_is_the_same_person(linked, people, save):
    image, labels = (ndimage.rotate(a, 6, (1, 2), order=0) for a in people["sub-cyd"])
    save(linked / "sub-zed_T1w.nii", image)
    save(linked / "sub-zed_synthseg.nii", labels)
    with pytest.warns(ScanWarning, match="one person.*sub-cyd and sub-zed"):
        bank = open_bank(linked)
    assert {name: len(own) for name, own in bank.people.items()} == {
        "sub-ann": 1,
        "sub-bob": 1,
        "sub-cyd": 2,
    }


def test_visits_and_a_table_join_scans(linked):
    for path in linked.glob("sub-bob*"):
        path.rename(linked / path.name.replace("sub-bob", "sub-ann_ses-2"))
    assert sorted(map(len, open_bank(linked).people.values())) == [1, 2]
    (linked / "who.csv").write_text("scan,patient\nann,P1\nann_2,P1\ncyd,p1\n")
    assert open_bank(linked).people == {"P1": [0, 1, 2]}


@pytest.mark.parametrize(
    "text",
    [
        "participant_id\tage\tsex\nsub-ann\t61.5\tF\nsub-bob\t75\tM\nsub-cyd\t83\tF\nsub-x\tn/a\tO\n",
        "\ufeffMy study\n\nSubject;Age;Sex\r\nCYD;83;female\r\n;;\r\nann;61,5;f\r\nBob;75;Male\r\n",
        "sex,age,file\nF,61.5,a/sub-ann_T1w.nii\nM,75,a/sub-bob_T1w.nii\nF,83,a/sub-cyd_T1w.nii\n",
    ],
)
def test_a_table_is_read_as_people_save_it(linked, text):
    (linked / "Participants.csv").write_text(text)
    bank = open_bank(linked)
    columns = (bank.columns[name].values for name in ("brain.age", "brain.sex"))
    found = {s.files.image.name[4:7]: row for s, *row in zip(bank.scans, *columns, strict=True)}
    assert found == {"ann": [61.5, 0], "bob": [75, 1], "cyd": [83, 0]}


@pytest.mark.parametrize(
    ("cell", "message"), [("n/a", "no single value for sub-bob"), ("89+", "Line 3.*not a number")]
)
def test_a_column_with_a_gap_is_refused_only_when_it_is_used(linked, cell, message):
    rows = f"id,age,site\nsub-ann,1,b\nsub-bob,{cell},a\nsub-cyd,3,b"
    (linked / "subjects.csv").write_text(rows)
    recipe = scar.Recipe(variables={"A": "brain.site"}, anatomy={"brains": linked})
    assert recipe.bank.columns["brain.site"].levels == ["a", "b"]
    with pytest.raises(scar.RecipeError, match=message):
        recipe.do({"A": "brain.age"})


def test_a_recipes_folder_is_relative_to_it_and_the_command_lists_who_is_who(linked, cli):
    path = linked.parent / "own.yaml"
    path.write_text("anatomy: {brains: scans}\nvariables: {A: 1}")
    assert len(scar.Recipe.load(path).bank.scans) == 3
    assert "sub-ann\tperson-000" in cli("brains", linked)


def test_muse_ids_become_ours_and_keep_their_parcels():
    ids = [47, 48, 51, 52, 82, 95, 95, 81, 39, 71, 72, 38, 100, 117, 1, 69, 35]
    found = as_labelling(Volume(np.int32([[ids]]), np.eye(4)), "map")
    ours = [53, 17, 43, 4, 2, 2, 41, 41, 8, 8, 47, 47, 42, 3, 24, 0, 16]
    assert found.regions.voxels.ravel().tolist() == ours
    assert (found.parcellation, found.parcels.ravel()[12:15].tolist()) == ("muse", [100, 116, 0])
    with pytest.raises(scar.ScarError, match="ids that we do not know, such as 3001"):
        as_labelling(Volume(np.int32([[[2, 41, 3001]]]), np.eye(4)), "map")
