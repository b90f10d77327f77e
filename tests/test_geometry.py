"""Geometry and arithmetic, against answers that can be worked out."""

import numpy as np
import pytest
from scipy import ndimage

from imgpipe import Image, ImgpipeError, ImgpipeWarning
from tests.samples import AFFINE, SPACING


def test_arithmetic_does_not_wrap(run):
    first, second = np.uint8([[10, 200, 3]]), np.uint8([[20, 100, 0]])
    assert run("arithmetic", first, second, "subtract").data.tolist() == [[-10, 100, 3]]
    assert run("arithmetic", first, second, "add").data.tolist() == [[30, 300, 3]]
    np.testing.assert_array_equal(run("arithmetic", first, second, "divide").data, [[0.5, 2, np.nan]])
    assert run("rescale", first, -2, 1).data.tolist() == [[-19, -399, -5]]
    assert run("combine_masks", first > 5, second > 50, "subtract").data.tolist() == [[True, False, False]]


def world_ramp(image):
    """A linear function of position in millimetres, which interpolation must reproduce."""
    indices = np.indices(image.shape).reshape(len(image.shape), -1)
    world = image.affine_mm[:3, : len(indices)] @ indices + image.affine_mm[:3, 3:]
    return ([1, -2, 3] @ world).reshape(image.shape)


@pytest.mark.parametrize("shape", [(30, 34, 28), (30, 34)])
@pytest.mark.parametrize("order", "CF")
def test_geometry_keeps_each_voxel_in_its_place(run, shape, order):
    grid, rank = Image(np.zeros(shape), AFFINE, "mm"), len(shape)
    ramp = grid.with_data(np.array(world_ramp(grid), order=order))
    turn = np.array([[0.8, -0.6, 0, 12], [0.6, 0.8, 0, 8], [0, 0, 1.3, 9 * (rank == 3)], [0, 0, 0, 1]])
    like = Image(np.zeros((8,) * rank), np.diag([1e3, 1e3, 1e3, 1]) @ AFFINE @ turn, "um")
    for result in (
        run("resample", ramp, "2 mm"),
        run("resample", ramp, 2),
        run("resample_like", ramp, like),
        run("crop", ramp, [3] * rank, [-4] * rank),
        run("crop_to_mask", ramp, ramp.with_data(np.pad(np.ones([n - 20 for n in shape]), 10)), "7 mm"),
    ):
        inner = (slice(2, -2),) * rank
        np.testing.assert_allclose(result.data[inner], world_ramp(result)[inner], atol=0.02)
    assert run("resample", ramp, "2 mm").spacing == pytest.approx((2,) * rank)


def test_resampled_labels_keep_their_values_and_noise_does_not_alias(run):
    labels = Image(np.int64([[0, 2**40], [7, 3]]), kind="labels")
    np.testing.assert_array_equal(
        run("resample", labels, 0.5).data, np.kron(labels.data, np.ones((2, 2), int))
    )
    stripes = np.indices((60, 60))[0] % 2.0
    np.testing.assert_allclose(run("resample", stripes, 3).data[1:-1], 0.5, atol=0.02)
    with pytest.raises(ImgpipeError, match="Check its unit"):
        run("resample", stripes, "0.001 nm")


def test_a_sheared_grid_must_be_squared_before_distances(run):
    tilted = Image(np.ones((20, 20, 12)), [[1, 0, 0, 0], [0, 1, 0.5, 0], [0, 0, 2, 0], [0, 0, 0, 1]], "mm")
    with pytest.raises(ImgpipeError, match=r"sheared.*resample"):
        run("distance", tilted.with_data(np.indices(tilted.shape)[0] > 3))
    squared = run("resample", tilted, "1 mm")
    np.testing.assert_allclose(squared.affine[:3, :3], np.eye(3), atol=1e-9)
    assert squared.data.sum() == pytest.approx(20 * 20 * 12 * 2, rel=0.03)


@pytest.mark.filterwarnings("ignore:.* slice encountered", "ignore:Mean of empty")
@pytest.mark.parametrize("method", ["max", "min", "mean", "sum"])
def test_projections(run, method):
    volume = np.random.default_rng(0).integers(0, 256, (4, 5, 6), np.uint8)
    flat = run("project", volume, method=method)
    np.testing.assert_allclose(flat.data, getattr(volume, method)(0))
    assert (flat.axes, flat.spacing) == (("y", "x"), SPACING[1:])
    gappy = np.where(volume < 30, np.nan, volume)
    np.testing.assert_allclose(
        run("project", gappy, "x", method).data, getattr(np, f"nan{method}")(gappy, 2), 1e-6
    )
    series = Image(volume, AFFINE, "mm", axes=("time", "i", "j"))
    np.testing.assert_allclose(run("project", series, "time", method).data, getattr(volume, method)(0))


def test_pick_needs_an_index_unless_one_channel_alone_is_lit(run):
    colour = Image(np.arange(24).reshape(3, 2, 4), axes=("channel", "y", "x"))
    np.testing.assert_array_equal(run("pick", colour, 1).data, colour.data[1])
    np.testing.assert_array_equal(
        run("pick", colour.with_data(colour.data * [[[0]], [[0]], [[1]]])).data, colour.data[2]
    )
    with pytest.raises(ImgpipeError, match="3 channels"):
        run("pick", colour)


def test_missing_voxels_follow_the_guide(run):
    guide = np.random.default_rng(0).uniform(0, 10, (80, 90))
    gappy = np.where(np.arange(90) < 9, np.nan, 100 - guide**2)
    with pytest.warns(ImgpipeWarning, match="10% of the voxels were missing"):
        np.testing.assert_allclose(run("fill_missing", gappy, guide).data, 100 - guide**2, atol=2)


def test_alignment_in_2d_across_contrasts(run):
    pytest.importorskip("SimpleITK")
    fixed = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(150, 150)), 5)
    fixed = Image(np.pad((fixed - fixed.min()), 25))
    moving = ndimage.shift(ndimage.rotate(np.cos(8 * fixed.data), 8, reshape=False, cval=1), (6, -9), cval=1)
    aligned = run("align", Image(moving), fixed).data
    assert np.abs(aligned - np.cos(8 * fixed.data))[35:-35, 35:-35].mean() < 0.01


def test_alignment_of_unrelated_images_fails(run):
    pytest.importorskip("SimpleITK")
    first, second = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(2, 60, 60, 60)), (0, 2, 2, 2)
    )
    with pytest.raises(ImgpipeError, match="same subject"):
        run("align", Image(first), Image(second))


def test_physical_lengths_need_a_voxel_size(run):
    with pytest.raises(ImgpipeError, match=r"no voxel size, so give 2 mm in voxels"):
        run("gaussian", Image(np.zeros((4, 4))), "2mm")
    with pytest.raises(ImgpipeError, match="at most 4,096"):
        run("gaussian", np.zeros((4, 4)), "5 mm")
