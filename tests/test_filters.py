"""Filters and thresholds, against SciPy and scikit-image."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import filters

from imgpipe import ImgpipeError, ImgpipeWarning
from imgpipe.ops.median import merge_exchange
from tests.samples import SPACING, fields, spacing


def bimodal(shape=(90, 110)):
    rng = np.random.default_rng(0)
    return rng.poisson(np.where(ndimage.gaussian_filter(rng.normal(size=shape), 3) > 0.04, 120, 30)).astype(
        "u2"
    )


@given(fields(), st.sampled_from([0, 0.4, 1.3, 9]))
def test_gaussian(run, field, sigma):
    expected = ndimage.gaussian_filter(field, sigma / spacing(field))
    np.testing.assert_allclose(run("gaussian", field, f"{sigma} um").data, expected, atol=1e-5)


def test_rows_longer_than_a_block(run):
    field = np.random.default_rng(0).random((3, 1300), np.float32)
    np.testing.assert_allclose(run("gaussian", field, 6).data, ndimage.gaussian_filter(field, 6), atol=1e-5)


@pytest.mark.parametrize("name", ["gaussian", "median", "bilateral", "despeckle"])
def test_a_nan_stays_where_it_is(run, name):
    field = np.random.default_rng(0).normal(5, 0.01, (12, 13))
    field[4, 5:7] = np.nan
    np.testing.assert_allclose(run(name, field).data, field, atol=0.06)


@given(fields(), st.integers(0, 80), st.booleans())
def test_background_subtraction(run, field, radius, in_bytes):
    field = (40 * abs(field)).astype(np.uint8) if in_bytes else field
    expected = field - ndimage.maximum_filter(ndimage.minimum_filter(field, 2 * radius + 1), 2 * radius + 1)
    np.testing.assert_array_equal(run("subtract_background", field, radius).data, expected)


def test_median_over_a_physical_ball(run):
    volume = np.random.default_rng(0).integers(0, 999, (7, 20, 16), np.uint16)
    offsets = np.indices((3, 9, 5)).T - (1, 4, 2)
    ball = (((offsets * SPACING) ** 2).sum(-1) <= 4).T
    np.testing.assert_array_equal(
        run("median", volume, "2 um").data, ndimage.median_filter(volume, footprint=ball)
    )
    with pytest.raises(ImgpipeError, match="can hold at most 2,500"):
        run("median", volume, 30)


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "f4", "i8"])
@pytest.mark.parametrize(("shape", "radius"), [((9, 600), 1.5), ((4, 3, 37), 2.3)])
def test_median_of_any_type_and_size(run, dtype, shape, radius):
    values = np.random.default_rng(0).normal(0, 9000, shape).astype(int) * (1 if dtype != "i8" else 1 << 30)
    image = values > 0 if dtype == "?" else values.astype(dtype)
    ball = (np.square(np.indices([5] * len(shape)) - 2)).sum(0) <= radius**2
    found = run("median", image.astype(image.dtype.newbyteorder("=")), radius).data
    np.testing.assert_array_equal(found, ndimage.median_filter(image, footprint=ball))


@pytest.mark.parametrize("size", range(3, 20, 2))
def test_the_medians_network_sorts_every_row_of_bits(size):
    rows = (np.arange(1 << size) >> np.arange(size)[:, None] & 1).astype(bool)
    for low, high in merge_exchange(size):
        rows[low], rows[high] = rows[low] & rows[high], rows[low] | rows[high]
    assert (rows[:-1] <= rows[1:]).all()


def test_despeckle_removes_only_lone_pixels(run):
    clean = np.full((9, 9), 10, np.uint16)
    clean[5:7, 5:7] = 90
    speckled = clean.copy()
    speckled[0, 0], speckled[2, 3] = 60_000, 0
    np.testing.assert_array_equal(run("despeckle", speckled).data, clean)


@pytest.mark.parametrize("shape", [(80, 300), (20, 30, 40)])
@pytest.mark.parametrize("gain", [1e-6, 1, 1e6])
def test_bilateral_removes_noise_and_keeps_an_edge(run, shape, gain):
    step = np.broadcast_to(np.arange(shape[-1]) >= 20, shape) * 10.0
    noisy = (step + np.random.default_rng(0).normal(size=shape)) * gain
    errors = run("bilateral", noisy).data / gain - step
    assert errors.std() < 0.4
    assert np.abs(errors[..., 19:21].mean(tuple(range(len(shape) - 1)))).max() < 0.3


def test_gradient_is_for_each_unit_of_length(run):
    z, y, x = np.indices((20, 40, 30)) * np.reshape(SPACING, (3, 1, 1, 1))
    steepness = run("gradient_magnitude", 2 * z + 3 * y + 6 * x).data
    np.testing.assert_allclose(steepness[6:-6, 6:-6, 6:-6], 7, rtol=1e-4)


@given(fields())
def test_gradient_is_numpys(run, field):
    slopes = (np.gradient(field, size, axis=n) for n, size in enumerate(spacing(field)) if field.shape[n] > 1)
    expected = np.sqrt(sum(map(np.square, slopes), np.zeros(field.shape)))
    np.testing.assert_allclose(run("gradient_magnitude", field, 0).data, expected, 1e-5, 1e-6)


def test_normalise(run):
    image = bimodal()
    low, high = np.percentile(image, [5, 90], method="inverted_cdf")
    np.testing.assert_allclose(
        run("normalise", image, low=5, high=90).data, (image - low * 1.0) / (high - low), 1e-5
    )
    scores = run("normalise", image, image > 70, "zscore").data[image > 70]
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=1e-4)


@pytest.mark.parametrize("method", ["otsu", "li"])
@pytest.mark.parametrize("convert", [np.uint16, lambda a: a * np.float32(1e-6), lambda a: a * 1e6 - 5e7])
@pytest.mark.parametrize("shape", [(90, 110), (700, 900)])
def test_thresholds(run, method, convert, shape):
    image = bimodal(shape)
    expected = image > getattr(filters, f"threshold_{method}")(image)
    assert (run("threshold", convert(image), method=method).data == expected).mean() > 0.9995


def test_a_fixed_threshold_leaves_out_nan_and_the_unmasked(run):
    values, mask = np.array([[1, 5, np.nan, 2, 0]]), np.array([[1, 1, 1, 1, 0]])
    with pytest.warns(ImgpipeWarning, match="1 NaN"):
        assert run("threshold", values, mask, value=2, invert=True).data.tolist() == [[1, 0, 0, 1, 0]]
    assert run("threshold", np.uint8([[0, 255]]), value=-0.5).data.all()


def test_a_threshold_stays_above_the_noise_when_objects_are_rare(run):
    image = np.random.default_rng(0).normal(100, 1, (400, 400))
    image[:4, :4] += 9
    assert run("threshold", image).data.mean() > 0.3
    assert 16 <= run("threshold", image, above_noise=4).data.sum() < 40


def test_multi_otsu(run):
    truth = np.random.default_rng(0).integers(1, 4, (60, 70))
    image = truth**2 * 30 + np.random.default_rng(1).normal(0, 5, truth.shape)
    np.testing.assert_array_equal(run("multi_otsu", image).data, truth)


def test_local_threshold(run):
    image = bimodal() + np.arange(110) * 3.0
    expected = image > filters.threshold_local(image, offset=-4, param=7)
    assert (run("local_threshold", image, 7, offset=4).data == expected).mean() > 0.9995
    expected = image > 0.71 * ndimage.maximum_filter(image, 7)
    assert (run("local_threshold", image, 3, reference="max", factor=0.71).data == expected).mean() > 0.9995
    assert not run("local_threshold", np.full((20, 20), 77.7), 3).data.any()
