"""Each fast kernel against a few lines of scipy."""

import numpy as np
import pytest
from scipy import ndimage

from scar_datasets.anatomy.atlas import load_atlas
from scar_datasets.anatomy.label_map import LabelMap
from scar_datasets.effects.tumor import marching
from scar_datasets.effects.volume.band import make_band
from scar_datasets.render import sampling
from scar_datasets.render.anatomy import Anatomy
from scar_datasets.render.fields import Field
from scar_datasets.render.grid import Grid
from scar_datasets.render.scene import Scene
from scar_datasets.render.warp import Warp


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def atlas():
    return load_atlas()


def linear(volume, points):
    return ndimage.map_coordinates(volume, points, float, order=1, mode="nearest")


def test_interpolation(rng):
    image = rng.integers(256, size=(9, 10, 11), dtype=np.uint8)
    points = np.float32(rng.uniform(-2, 12, (3, 2000)))
    found = sampling.interpolate(image, points)
    np.testing.assert_allclose(found, linear(image, points) / 255, atol=3e-3)
    channels = rng.normal(size=(3, 9, 10, 11))
    found = Field.of(channels, np.ones(3), 2).at(points * 2 + 1)
    np.testing.assert_allclose(found, [linear(channel, points) for channel in channels], atol=0.01)


def test_label_lookup_and_counts(rng):
    labels = rng.integers(4, size=(9, 11, 13), dtype=np.uint8)
    packed, points = LabelMap.pack(labels), np.float32(rng.uniform(-1, 7, (3, 5003)))
    nearest = sampling.nearest_labels(packed, points)
    assert np.array_equal(
        nearest, ndimage.map_coordinates(labels, 2 * points, order=0, mode="nearest")
    )
    assert np.array_equal(sampling.count_labels(nearest), np.bincount(nearest, minlength=256))
    assert np.array_equal(packed.fine(np.array([-1, 0, 0]), (6, 6, 7))[2:], labels)
    soft = sampling.soft_counts(packed, points)
    assert soft.sum() == pytest.approx(5003)
    np.testing.assert_allclose(soft[:4], np.bincount(nearest), rtol=0.03)


def test_the_exponential_follows_the_flow(atlas, rng):
    scores = rng.normal(size=atlas.variation.modes)
    velocity = (
        np.tensordot(np.r_[1, scores] * atlas.variation.gains, atlas.variation.velocities, 1) / 4
    )
    start = rng.integers(10, 33, (3, 300))
    points = start.astype(float)
    for _ in range(100):
        points += np.array([linear(component, points) for component in velocity]) / 100
    found = Anatomy.from_scores(atlas.variation, scores).nodes[:, *start]
    assert (
        np.linalg.norm(found - (4 * points + atlas.variation.origin[:, None]), axis=0).mean() < 0.25
    )


def test_a_fold_is_seen(atlas):
    anatomy = Anatomy.from_velocity(
        atlas.variation, np.zeros(atlas.variation.velocities.shape[1:], np.float32), np.ones(3)
    )
    assert anatomy.least_jacobian() == pytest.approx(1)
    anatomy.nodes[2, 20, 20, 20] += 5
    assert anatomy.least_jacobian() == pytest.approx(-0.25)


@pytest.mark.parametrize("seed", range(2))
def test_rendering_skips_nothing_but_background(atlas, seed):
    anatomy = Anatomy.from_scores(
        atlas.variation, np.random.default_rng(seed).normal(size=atlas.variation.modes)
    )
    grid = Grid.covering(atlas.variation.field_of_view, 1)[:, :, seed::3]
    nodes = np.meshgrid(
        *(
            at / cell + middle
            for at, cell, middle in zip(grid.axes, anatomy.cell, anatomy.centre, strict=True)
        ),
        indexing="ij",
    )
    points = np.array([linear(component, nodes) for component in anatomy.nodes])
    found = Scene(Warp(atlas.brain, anatomy)).render(grid)
    np.testing.assert_allclose(
        found["image"][0], linear(atlas.brain.image, points) / 255, atol=1e-4
    )
    fine = atlas.brain.labels.fine(np.zeros(3, int), atlas.brain.image.shape)
    assert (found["labels"][0] != ndimage.map_coordinates(fine, 2 * points, order=0)).sum() < 50


@pytest.mark.parametrize(
    ("region", "strength"),
    [("left_lateral_ventricle", 3), ("left_lateral_ventricle", -1.5), ("left_amygdala", 3)],
)
def test_a_band_does_not_fold_and_can_be_undone(atlas, rng, region, strength):
    band = make_band(atlas.brain, region)
    points = np.float32(np.argwhere(band.live) + band.corner + rng.random(3)).T.copy()

    def moved(offset):
        result = points + np.float32(offset)[:, None]
        band.flow(strength).apply(result)
        return result

    middle = moved(np.zeros(3))
    jacobians = np.stack([moved(offset) - middle for offset in 0.01 * np.eye(3)]).T / 0.01
    assert np.linalg.det(jacobians).min() > 0
    assert np.abs(middle - points).max() > 1
    band.flow(strength).undo(middle)
    assert np.abs(middle - points).max() < 0.02


def test_fast_marching_measures_distance():
    slowness = np.pad(np.ones((31, 31, 31), np.float32), 1)
    times = marching.fast_march(slowness, np.array([[16, 16, 16]]), np.zeros(1, np.float32), 10**6)
    distance = np.linalg.norm(np.indices(times.shape) - 16, axis=0)
    assert np.abs(times - distance)[1:-1, 1:-1, 1:-1].max() < 2
    assert (times[0] == marching.NEVER).all()
