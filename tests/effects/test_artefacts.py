import numpy as np
import pytest
import torch
import torchio as tio
from helpers import cohort_of
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.effects.artefacts.ghosting import add_ghosts
from scar_datasets.effects.artefacts.motion import add_motion
from scar_datasets.effects.artefacts.rigid import Movement
from scar_datasets.effects.artefacts.thickness import slicing_matrix
from scar_datasets.render.grid import Grid


@pytest.fixture(scope="module")
def cohort():
    return cohort_of({"A": 1}, size=2, resolution=3, anatomy={"field_of_view": [180, 234, 180]})


@pytest.fixture
def image(cohort):
    return cohort[0]["image"][0]


def difference(ours, theirs, clean):
    """The distance between two results in the brain, over the size of the artefact."""
    brain = clean > 0
    return np.linalg.norm((ours - theirs)[brain]) / np.linalg.norm((theirs - clean)[brain])


def test_motion_is_torchios(image):
    """TorchIO steps through its last axis, in LPS, and keeps the real part of the result.

    Here the head lies still for the middle lines, and in one other pose for the rest, so that the
    image is real. TorchIO turns about the origin, which is put in the middle.
    """
    grid, ours = Grid.covering(image.shape, 1), image.copy()
    poses = 1 * (np.abs(np.fft.fftfreq(78, 1 / 78)) > 5)
    add_motion(ours, grid, [Movement(np.radians([4, 0, 0]), np.array([0.7, 1.2, -0.4]))], poses)
    turned = torch.from_numpy(image.transpose(0, 2, 1).copy())[None]
    affine = grid.affine[:, [0, 2, 1, 3]]
    still = tio.ScalarImage(tensor=turned, affine=affine)
    degrees, shift = np.array([[-4.0, 0, 0]] * 2), np.array([[-0.7, -1.2, -0.4]] * 2)
    theirs = tio.Motion(degrees, shift, np.array([34.5, 45.5]) / 78, "linear")(still)
    assert difference(ours, np.abs(theirs.numpy()[0].transpose(0, 2, 1)), image) < 0.02


@pytest.mark.parametrize(("period", "phase"), [(2, 1), (6, 3)])
def test_ghosts_are_torchios(image, period, phase):
    add_ghosts(ours := image.copy(), period, phase, 0.6)
    theirs = tio.Ghosting(period, 1, 0.6, None)(image[None])[0]
    assert difference(ours, np.abs(theirs), image) < 0.01


def test_ghosts_are_a_comb_in_k_space(image):
    add_ghosts(ours := image.copy(), 3, 1, 0.5)
    comb = np.where(np.arange(78) % 3 == 1, 0.5, 1)[:, None]
    assert (
        difference(ours, np.abs(np.fft.ifft(comb * np.fft.fft(image, axis=1), axis=1)), image)
        < 0.01
    )


def test_thick_slices_are_torchios_after_a_slice_profile(image):
    averaged = ndimage.uniform_filter1d(image, 5, axis=2, mode="constant")
    theirs = tio.RandomAnisotropy(axes=2, downsampling=(5, 5))(averaged[None])[0]
    ours = image @ slicing_matrix(np.arange(60) - 2, 1, 5).T
    assert difference(ours, theirs, image) < 0.01


@pytest.mark.parametrize(
    ("name", "amounts"), [("motion", (0.5, 3)), ("ghosting", (0.02, 0.1)), ("thickness", (4, 9))]
)
def test_an_artefact_grows_with_its_setting_and_changes_only_the_brains_image(
    cohort, name, amounts
):
    clean = cohort[0]
    weak, strong = (cohort.counterfactual(0, {f"scan.{name}": amount}) for amount in amounts)
    errors = [np.abs(sample["image"] - clean["image"]).mean() for sample in (weak, strong)]
    assert 0 < 2 * errors[0] < errors[1]
    assert np.array_equal(strong["image"] > 0, clean["image"] > 0)
    assert np.array_equal(strong["labels"], clean["labels"])
    with pytest.raises(scar.RecipeError, match=f"scan.{name}"):
        cohort.counterfactual(0, {f"scan.{name}": 11})


def test_a_movement_has_its_size_in_a_brain():
    ball = np.random.default_rng(0).uniform(-70, 70, (3, 4000))
    ball = ball[:, np.linalg.norm(ball, axis=0) < 70]
    matrix = Movement.draw(("any",), 3).in_voxels(Grid.covering((1, 1, 1), 1))
    moved = matrix[:, :3] @ ball + matrix[:, 3:] - ball
    assert np.sqrt(np.square(moved).sum(axis=0).mean()) == pytest.approx(3, rel=0.05)


def test_misregistration_moves_each_contrast_but_the_first_in_its_own_way():
    contrasts = ["flair", "t1", "t2"]
    cohort = cohort_of({"scan.misregistration": 0}, size=1, resolution=3, contrasts=contrasts)
    before, after = cohort[0]["image"], cohort.lazy(0, {"scan.misregistration": 2})
    assert np.array_equal(after["image"][0], before[0])
    for index in (1, 2):
        key = after.shape.subject.scan_key("scan.misregistration", contrasts[index])
        matrix = Movement.draw(key, 2).in_voxels(cohort.schema.grid)
        expected = ndimage.affine_transform(before[index], matrix, order=1)
        assert difference(after["image"][index], expected, before[index]) < 0.01
    with pytest.raises(scar.RecipeError, match="two `contrasts`"):
        cohort_of({"scan.misregistration": 1}, contrasts=["t1"])
