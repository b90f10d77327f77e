"""The brain mask's building blocks, against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from imgpipe.compute import to_host
from imgpipe.ops.components import fill_holes, largest_component
from imgpipe.ops.labels import connected_components, label_sizes
from imgpipe.ops.morphology import dilate, erode
from imgpipe.ops.polynomial import PolynomialFit
from imgpipe.ops.resample import resample


@st.composite
def masks(draw):
    shape = draw(st.tuples(*[st.sampled_from([1, 2, 9, 32, 70])] * 3))
    noise = np.random.default_rng(draw(st.integers(0, 1000))).random(shape)
    noise = ndimage.gaussian_filter(noise, draw(st.sampled_from([0, 1.5])))
    return noise > np.quantile(noise, draw(st.sampled_from([0.1, 0.3, 0.7, 0.97])))


@given(masks(), st.sampled_from([1, 1.5, 2, 3.3]))
def test_morphology_by_a_ball(put, mask, radius):
    ball = ((np.indices((7, 7, 7)) - 3) ** 2).sum(0) <= radius**2
    np.testing.assert_array_equal(to_host(dilate(put(mask), radius)), ndimage.binary_dilation(mask, ball))
    eroded = ndimage.binary_erosion(mask, ball, border_value=1)
    np.testing.assert_array_equal(to_host(erode(put(mask), radius)), eroded)


@given(masks(), st.sampled_from([(14.9,) * 3, (16,) * 3, (2, 5, 3.5), (1, 300, 2)]))
def test_morphology_by_a_large_or_uneven_ball(put, mask, radii):
    if mask.any():
        expected = ndimage.distance_transform_edt(~mask, np.reciprocal(np.float64(radii))) <= 1 + 1e-9
        np.testing.assert_array_equal(to_host(dilate(put(mask), radii)), expected)
        np.testing.assert_array_equal(to_host(erode(put(~mask), radii)), ~expected)


@given(masks(), st.integers(1, 3))
def test_labels_are_scipys(put, mask, connectivity):
    expected, _ = ndimage.label(mask, ndimage.generate_binary_structure(3, connectivity))
    np.testing.assert_array_equal(to_host(connected_components(put(mask), connectivity)), expected)


@given(masks())
def test_components_and_holes(put, mask):
    labels, _ = ndimage.label(mask)
    sizes = np.bincount(labels[mask], minlength=1)
    np.testing.assert_array_equal(
        to_host(largest_component(put(mask))), mask & (sizes == sizes.max())[labels]
    )
    filled = ndimage.binary_fill_holes(np.atleast_1d(mask.squeeze())).reshape(mask.shape)
    np.testing.assert_array_equal(to_host(fill_holes(put(mask))), filled)


def test_resampling_is_trilinear(put):
    rng = np.random.default_rng(0)
    volume = rng.integers(0, 1000, (9, 14, 11), np.int16)
    positions = [
        rng.uniform(0, length - 1, count) for length, count in zip(volume.shape, (20, 5, 11), strict=True)
    ]
    expected = ndimage.map_coordinates(volume, np.meshgrid(*positions, indexing="ij"), float, order=1)
    np.testing.assert_allclose(to_host(resample(put(volume), positions)), expected, atol=1e-3)


def test_a_cubic_is_fitted_exactly(put):
    z, y, x = np.indices((20, 30, 25)) / 25
    cubic = 2 + z - y * x + 0.5 * x**3 - z * z * y + x * y * z - 0.3 * y * y + 0.2 * z * x * x
    fit = PolynomialFit([np.arange(0, length, 2) for length in cubic.shape], degree=3)
    coarse = cubic[::2, ::2, ::2]
    field = fit.field(fit.solve(np.ones_like(coarse), coarse), 0, 10)
    np.testing.assert_allclose(to_host(field.divided(put(np.exp2(cubic, dtype=np.float32)))), 1, rtol=1e-4)


@pytest.mark.parametrize("labels", [[0, 3, 3, 1], [7, 0, 90, 7, -2]])
@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_label_sizes(put, labels, dtype):
    found, sizes = label_sizes(put(np.tile(dtype(labels), 50_001)))
    assert found.tolist() == sorted(set(labels) - {0})
    assert sizes.tolist() == [labels.count(label) * 50_001 for label in found]
