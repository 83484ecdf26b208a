from typing import ClassVar

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.brains.sources import open_bank
from scar_datasets.editing.relabel import relabel
from scar_datasets.effects import registry

SKULL = 165


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Colin27 in a skull, with FreeSurfer's parcels; stored as LIA, in scaled int16."""
    folder, (brain, _) = tmp_path_factory.mktemp("head"), open_bank("colin27").load(0)
    labels = np.pad(brain.labels.coarse(), 6).astype(np.int16)
    image = np.pad(brain.image, 6) * np.int16(7) * (labels > 0)
    shell = ndimage.maximum_filter(labels > 0, 13) & (labels == 0)
    image[shell], labels[shell] = np.random.default_rng(0).integers(900, 1500, shell.sum()), SKULL
    entorhinal = np.pad(brain.parcels, 6) == 116
    for cortex, first in ((3, 1000), (42, 2000)):
        labels[labels == cortex] = first + np.where(entorhinal, 6, 28)[labels == cortex]
    for name, voxels in (("t1", image), ("seg", labels)):
        file = nib.Nifti1Image(voxels, np.eye(4)).as_reoriented([[0, -1], [2, 1], [1, -1]])
        file.header["descrip"] = b"the user's own"
        if name == "t1":
            file.header.set_slope_inter(0.37, 10)
        file.to_filename(folder / f"{name}.nii")
    return folder / "t1.nii", folder / "seg.nii"


def stored(image):
    data = (image if isinstance(image, nib.Nifti1Image) else nib.load(image)).dataobj
    return np.asarray(data.get_unscaled() if nib.is_proxy(data) else data)


def test_the_command_shrinks_a_hippocampus_and_keeps_all_else(files, cli, tmp_path):
    (t1, seg), output = files, tmp_path / "out.nii.gz"
    said = cli("edit", t1, "--labels", seg, "--do left_hippocampus='0.8 * baseline' -o", output)
    assert "left_hippocampus is" in said
    before, old = stored(t1), stored(seg)
    after, new = stored(output), stored(tmp_path / "out_labels.nii.gz")
    shift = stored(tmp_path / "out_displacement.nii.gz")
    assert nib.load(output).header.binaryblock == nib.load(t1).header.binaryblock
    assert nib.load(output).dataobj.slope == nib.load(t1).dataobj.slope

    assert (new == 17).sum() == pytest.approx(0.8 * (old == 17).sum(), rel=0.003)
    assert (new == 18).sum() == pytest.approx((old == 18).sum(), rel=0.005)
    table = pd.read_csv(tmp_path / "out_volumes.csv", index_col="region")
    counted = [(labels == 17).sum() / 1000 for labels in (old, new)]
    assert table.loc["left_hippocampus"].tolist() == counted

    moved = shift.any(axis=3)
    assert not ((after != before) | (new != old))[~moved].any()
    assert not moved[old == SKULL].any()
    assert not moved[~ndimage.maximum_filter(old == 17, 71)].any()
    sharpness = [np.abs(ndimage.laplace(np.float32(a)))[moved].mean() for a in (before, after)]
    assert sharpness[1] == pytest.approx(sharpness[0], rel=0.1)

    # The displacement alone leads to the new image, and to the same loss of volume.
    box = tuple(
        slice(s.start - 5, s.stop + 5) for s in ndimage.find_objects(np.uint8(old == 17))[0]
    )
    field = np.einsum("ij,xyzj->ixyz", np.linalg.inv(nib.load(t1).affine[:3, :3]), shift[box])
    warped = ndimage.map_coordinates(before[box], np.indices(field.shape[1:]) + field, float)
    errors = [np.abs(image - after[box])[new[box] == 17].mean() for image in (warped, before[box])]
    assert errors[0] < 0.15 * errors[1]
    points = np.random.default_rng(0).uniform(0, np.subtract(field.shape[1:], 1), (10**6, 3)).T
    shifted = points + [ndimage.map_coordinates(part, points, order=1) for part in field]
    has, had = (
        (old[box][*np.int32(at.round())] == 17).sum()
        for at in (shifted.clip(0, points.max(1)[:, None]), points)
    )
    assert has / had == pytest.approx(0.8, abs=0.02)


def test_the_users_own_parcel_thins_inside_the_skull(files):
    t1, seg = map(nib.load, files)
    result = scar.edit(t1, seg, {"left_entorhinal_cortex": "0.85 * baseline"})
    old, new = stored(seg), stored(result["labels"])
    assert (new == 1006).sum() == pytest.approx(0.85 * (old == 1006).sum(), rel=0.005)
    assert result["volumes"]["left_entorhinal_cortex"] == pytest.approx((new == 1006).sum() / 1000)
    assert np.array_equal(new == SKULL, old == SKULL)
    assert np.array_equal(result["image"].get_fdata()[old == SKULL], t1.get_fdata()[old == SKULL])


def test_a_tumor_and_a_users_effect_are_painted_on_the_scans_scale(files, monkeypatch):
    class Darken(scar.Effect):
        name = "darken"
        settings: ClassVar = {"darken.gain": scar.Setting(1, 0, 1)}

        def paint(self, subject, warp):
            def multiply(voxels):
                voxels.image[:, voxels.labels == 47] *= subject["darken.gain"]

            return multiply

    monkeypatch.setattr(registry, "_registered", {})
    scar.register_effect(Darken)
    do = {"tumor.volume": 20, "tumor.mass_effect": 0, "darken.gain": 0.5}
    result = scar.edit(*files, do | {"tumor.x": -28, "tumor.y": 5, "tumor.z": 28})
    before, labels = map(stored, files)
    after, tumor = stored(result["image"]), stored(result["tumor"])
    assert (tumor > 0).sum() == pytest.approx(20_000, rel=0.01)
    white = (tumor > 0) & (labels == 2)
    assert 0.5 < after[white].mean() / before[white].mean() < 0.9
    assert np.abs(after - before / 2)[labels == 47].max() <= 0.51
    far = ~ndimage.maximum_filter(tumor > 0, 41) & (labels != 47)
    assert np.array_equal(after[far], before[far])


def test_a_shift_of_the_head_takes_the_skull_along(files):
    t1, seg = (nib.load(path).slicer[::2, ::2, ::3] for path in files)
    result = scar.edit(t1, seg, {"head.y": 3})
    for key, old in (("image", t1), ("labels", seg)):
        arrays = (file.get_fdata() for file in (result[key], old))
        centres = [ndimage.center_of_mass(array - array.min()) for array in arrays]
        assert t1.affine[:3, :3] @ np.subtract(*centres) == pytest.approx([0, 3, 0], abs=0.5)


@pytest.mark.parametrize(
    ("do", "message"),
    [({}, "maps names to values"), ({"age": 80}, "'age' is no region or setting")],
)
def test_an_edit_that_would_change_nothing_is_refused(files, do, message):
    with pytest.raises(scar.RecipeError, match=message):
        scar.edit(*files, do)


def test_a_wall_that_moves_by_a_tenth_of_a_voxel_changes_the_count():
    ball = np.uint8(np.square(np.indices((30,) * 3) - 14.3).sum(axis=0) < 100)
    voxels = np.indices(ball.shape, np.float32).reshape(3, -1)
    wanted = np.bincount([1], [round(ball.sum() / 1.01**3)], 256)
    new = ball.ravel()[relabel(ball, 14.3 + 1.01 * (voxels - 14.3), wanted)].reshape(ball.shape)
    assert abs(int(new.sum()) - wanted[1]) <= 6
    assert (ndimage.binary_erosion(ball) <= new).all()
    assert (new <= ball).all()
