import numpy as np

from scar_datasets.render.sharp import FAINTEST, SHARPNESS, VOXEL_CENTRE, interpolate_scan


def keys(x, a=SHARPNESS):
    x = np.abs(x)
    near, far = (a + 2) * x**3 - (a + 3) * x**2 + 1, a * (x**3 - 5 * x**2 + 8 * x - 4)
    return np.select([x <= 1, x < 2], [near, far])


def test_it_is_cubic_convolution_inside_the_labels_and_zero_outside():
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(9, 10, 11), dtype=np.uint8)
    points = np.float32(rng.uniform(1.3, 7, (3, 1000)))
    points[:, 0] = np.array([3, 4, 5]) + VOXEL_CENTRE
    labels = np.uint8(np.arange(1000) % 7 < 6)
    weights = [
        keys(at[:, None] - VOXEL_CENTRE - np.arange(side))
        for at, side in zip(points, image.shape, strict=True)
    ]
    expected = np.maximum(np.einsum("ijk,ni,nj,nk->n", image / 255, *weights), FAINTEST) * labels
    found = interpolate_scan(image, points, labels)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert round(255 * found[0], 3) == image[3, 4, 5]


def test_points_beyond_the_image_read_only_its_own_voxels():
    points = np.float32([[-50, 99, np.nan]] * 3)
    found = interpolate_scan(np.full((5, 5, 5), 51, np.uint8), points, np.ones(3, np.uint8))
    np.testing.assert_allclose(found, 0.2, atol=1e-5)
