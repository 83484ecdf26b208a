import numpy as np
import pytest
from helpers import cohort_of, labels_by_points
from scipy import ndimage

import scar_datasets as scar

TILTED = {"head.pitch": 12, "head.roll": -7, "head.yaw": 20, "head.x": 4, "head.y": -3, "head.z": 2}


@pytest.fixture(scope="module")
def upright():
    return cohort_of({"head.pitch": 0}, size=1, resolution=2)


@pytest.mark.parametrize(
    ("name", "axes", "sign"), [("pitch", (1, 2), 1), ("roll", (0, 2), -1), ("yaw", (0, 1), 1)]
)
def test_a_turn_is_right_handed_about_the_middle(upright, name, axes, sign):
    expected = ndimage.rotate(upright[0]["image"][0], sign * 15, axes, reshape=False, order=1)
    turned = upright.counterfactual(0, {f"head.{name}": 15})
    assert np.corrcoef(turned["image"].ravel(), expected.ravel())[0, 1] > 0.998
    assert turned["volumes"] == upright[0]["volumes"]


def test_a_shift_by_whole_voxels_adds_no_blur(upright):
    shifted = upright.counterfactual(0, {"head.x": 4, "head.y": -6, "head.z": 2})["image"]
    expected = np.roll(upright[0]["image"], (2, -3, 1), (1, 2, 3))
    np.testing.assert_allclose(shifted, expected, atol=1e-4)


def test_no_voxel_of_a_tilted_head_is_skipped(upright):
    sample = upright.lazy(0, TILTED)
    assert np.count_nonzero(sample["labels"] != labels_by_points(sample)) < 10


def test_the_displacement_is_the_rigid_one():
    pair = cohort_of({"head.yaw": 0}, size=1, resolution=6).pair(0, {"head.yaw": 30, "head.z": 5})
    voxels = np.nonzero(pair["counterfactual"]["labels"][0])
    affine = pair["factual"]["affine"]
    x, y, z = affine[:3, :3] @ voxels + affine[:3, 3:]
    back = (x + 1j * y) * np.exp(-1j * np.radians(30))
    expected = [back.real - x, back.imag - y, np.full_like(z, -5)]
    np.testing.assert_allclose(pair["displacement"][:, *voxels], expected, atol=0.02)


def test_a_recipe_with_a_pose_has_room_but_do_keeps_the_shape(upright):
    assert upright.schema.field_of_view == [192, 224, 192]
    assert scar.Recipe(variables={"head.y": 0}).field_of_view == (192, 256, 192)
    shifted = scar.Recipe(
        variables={"A": 1}, splits={"a": 1, "b": {"size": 1, "do": {"head.x": 3}}}
    )
    assert {shifted.for_split(split).field_of_view for split in "ab"} == {(192, 224, 192)}
    posed = scar.Recipe(variables={"A": 1}).do({"head.yaw": 3})
    assert scar.Recipe.from_yaml(posed.to_yaml()).field_of_view == (160, 224, 160)
    with pytest.raises(scar.UnreachableError, match=r"head.z = 25.*field_of_view"):
        scar.Cohort(posed, size=1, do={"head.z": 25})
