import numpy as np
import pytest
from helpers import cohort_of, labels_by_points
from scipy import ndimage
from scipy.stats import qmc

from scar_datasets.anatomy.freesurfer import SYNTHSEG
from scar_datasets.render.sampling import nearest_labels

MODES = ("shape", "shape2", "shape3")


@pytest.fixture(scope="module")
def coarse():
    return cohort_of({"A": 1}, size=2, resolution=2)


def moved_by(cohort, subject, mode, region):
    """`[3, n]`: how far the tissue of each of the region's voxels went, and their `[n]` y."""
    pair = cohort.pair(subject, {f"{mode}.{region}": 1})
    inside = pair["counterfactual"]["labels"][0] == SYNTHSEG[region]
    y = 2.0 * np.nonzero(inside)[1]
    return -pair["displacement"][:, inside], y - y.mean()


@pytest.mark.parametrize("region", ["right_putamen", "right_accumbens_area", "right_amygdala"])
def test_shape_keeps_volumes(coarse, region):
    """They are counted at evenly scattered points, since a small region's voxels are too few."""
    do = dict(zip((f"{mode}.right_putamen" for mode in MODES), (3, -2, 2), strict=True))
    affine, label = coarse[0]["affine"], SYNTHSEG[region]
    centres = affine[:3, :3] @ np.nonzero(coarse[0]["labels"][0] == label) + affine[:3, 3:]
    scatter = qmc.Sobol(3, seed=0).random(2**20)
    positions = qmc.scale(scatter, centres.min(axis=1) - 7, centres.max(axis=1) + 7).T
    warps = (coarse.lazy(0, arm).shape.final for arm in (None, do))
    before, after = (nearest_labels(w.brain.labels, w.to_brain(positions)) == label for w in warps)
    assert np.mean(after[before]) < 0.95
    assert after.sum() == pytest.approx(before.sum(), rel=0.005)


@pytest.mark.parametrize(("subject", "side", "outwards"), [(0, "right", 1), (1, "left", -1)])
def test_each_mode_is_its_wave_in_mm_in_any_subject(coarse, subject, side, outwards):
    waves = [(0, outwards, np.cos), (2, 1, np.cos), (0, outwards, np.sin)]
    for mode, (axis, sign, wave) in zip(MODES, waves, strict=True):
        moved, y = moved_by(coarse, subject, mode, f"{side}_putamen")
        moved[axis] -= sign * wave(2 * np.pi * y / 32)
        assert np.linalg.norm(moved, axis=0).mean() < 0.25, mode


def test_a_shape_that_moves_the_outline_loses_no_voxel(coarse):
    sample = coarse.lazy(0, {"shape.right_cerebellum_cortex": 5, "shape2.brainstem": -3})
    assert np.count_nonzero((sample["labels"] > 0) & (coarse[0]["labels"] == 0)) > 300
    assert np.count_nonzero(sample["labels"] != labels_by_points(sample)) < 10


def test_the_displacement_back_from_a_shape_is_its_inverse(coarse):
    warp = coarse.lazy(0, {"shape.right_putamen": 5, "head.yaw": 4}).shape.final
    positions = np.random.default_rng(0).normal([25, 15, 0], 10, (2000, 3)).T.copy()
    found = warp.to_image(warp.to_brain(positions), positions)
    assert np.abs(found - positions).max() < 0.1


@pytest.mark.parametrize("resolution", [1, 3])
def test_a_gain_is_whole_inside_and_shared_on_the_edge(resolution):
    variables = {"intensity.left_thalamus": 1, "left_thalamus": "1.2 * baseline"}
    cohort = cohort_of(variables, size=1, resolution=resolution)
    before, after = cohort[0], cohort.counterfactual(0, {"intensity.left_thalamus": 1.5})
    share = 2 * (after["image"] - before["image"])[0] / np.maximum(before["image"][0], 1e-6)
    inside = before["labels"][0] == SYNTHSEG["left_thalamus"]
    assert np.array_equal(after["labels"], before["labels"])
    assert np.median(share[ndimage.minimum_filter(inside, 3)]) == pytest.approx(1, abs=0.01)
    assert share.sum() * resolution**3 / 1000 == pytest.approx(
        before["volumes"]["left_thalamus"], rel=0.02
    )
    assert np.count_nonzero((share > 0.1) & (share < 0.9)) > 0.2 * inside.sum()
    centres = [ndimage.center_of_mass(weights) for weights in (share, inside)]
    np.testing.assert_allclose(*centres, atol=0.12)


def test_a_group_stands_for_its_members(coarse):
    both = coarse.counterfactual(0, {"shape.hippocampus": 2, "intensity.hippocampus": 1.2})
    sides = ("left_hippocampus", "right_hippocampus")
    do = {f"shape.{side}": 2 for side in sides} | {f"intensity.{side}": 1.2 for side in sides}
    assert np.array_equal(both["image"], coarse.counterfactual(0, do)["image"])
    assert not np.array_equal(both["labels"], coarse[0]["labels"])


def test_a_parcel_takes_a_gain_and_a_shape():
    anatomy = {"parcels": True}
    cohort = cohort_of({"A": 1}, size=1, anatomy=anatomy)
    parcel = "left_entorhinal_cortex"
    before, after = cohort[0], cohort.counterfactual(0, {f"intensity.{parcel}": 2})
    inside = before["parcels"] == cohort.schema.maps["parcels"][parcel]
    share = (after["image"] - before["image"]) / np.maximum(before["image"], 1e-6)
    assert share.sum() == pytest.approx(inside.sum(), rel=0.05)
    assert share[inside].mean() > 0.75
    moved = cohort.pair(0, {f"shape2.{parcel}": 2})["displacement"][:, inside[0]]
    assert -2 < moved[2].mean() < -1
    assert np.abs(moved[:2]).mean() < 0.3


def test_a_real_brain_bends_in_the_same_pattern():
    real = cohort_of({"A": 1}, 1, 0.3, 2, anatomy={"brains": "colin27"}, splits={"train": 1})
    moved, y = moved_by(real, 0, "shape", "right_putamen")
    moved[0] -= np.cos(2 * np.pi * y / 32)
    assert np.linalg.norm(moved, axis=0).mean() < 0.25


def test_a_rendered_shape_reports_the_volumes_of_the_unbent_head():
    cohort = cohort_of({"left_caudate": "1.2 * baseline"}, size=1)
    bent = cohort.counterfactual(0, {"shape.left_putamen": 3, "shape3.right_amygdala": -2})
    for key in ("volumes", "baseline"):
        assert bent[key] == pytest.approx(cohort.lazy(0)[key], rel=1e-12)
