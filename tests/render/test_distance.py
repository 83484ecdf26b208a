import numpy as np
from hypothesis import given, strategies as st
from scipy import ndimage

from scar_datasets.render.distance import distance_transform


@given(st.tuples(*[st.integers(1, 14)] * 3), st.floats(0, 0.5), st.integers(0, 99))
def test_it_gives_scipys_bits(shape, share, seed):
    mask = np.random.default_rng(seed).random(shape) > share
    mask.flat[seed % mask.size] = False
    assert np.array_equal(distance_transform(mask, 2), ndimage.distance_transform_edt(mask, 2))
