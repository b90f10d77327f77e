import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.segmentation import watershed as reference

from benchmarks.data import smoothed_noise, to_8_bit, without_ties
from imgpipe import ImgpipeError, ImgpipeWarning
from imgpipe.compute import device_of, to_device, to_host
from imgpipe.errors import collect_warnings
from imgpipe.ops import watershed
from tests.samples import in_chunks


@pytest.fixture
def flood(put, device):
    def run(image, markers, mask=None, connectivity=1, **options):
        labels = watershed(put(image), put(markers), put(mask), connectivity, **options)
        assert device_of(labels) == device
        return to_host(labels)

    return run


@st.composite
def problems(draw, levels=None, ranks=(1, 2, 3)):
    """Heights, markers, a mask and a connectivity. Without `levels`, no two heights tie."""
    rank = draw(st.sampled_from(ranks))
    shape = tuple(draw(st.integers(1, 14)) for _ in range(rank))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    heights = ndimage.gaussian_filter(rng.random(shape), draw(st.sampled_from([0, 1.5])))
    heights = without_ties(heights)
    if levels is not None:
        heights = (heights * draw(levels) // heights.size).astype(np.uint8)
    markers = rng.integers(1, 9, shape, np.int32) * (rng.random(shape) < draw(st.sampled_from([0.01, 0.1])))
    mask = rng.random(shape) < draw(st.sampled_from([0.6, 0.9, 1]))
    return heights, markers, mask, draw(st.integers(1, rank))


@given(problems())
def test_equals_scikit_image_without_ties(flood, problem):
    heights, markers, mask, connectivity = problem
    with collect_warnings():
        labels = flood(heights, markers, mask, connectivity)
    np.testing.assert_array_equal(labels, reference(heights, markers, connectivity, mask=mask))


@pytest.mark.parametrize(("shape", "connectivity"), [((90, 81, 70), 1), ((50, 60, 70), 3), ((700, 600), 2)])
def test_large_images_against_scikit_image(flood, shape, connectivity):
    heights, markers = smoothed_noise(shape, 60)
    exact, coarse = without_ties(heights), to_8_bit(heights)
    labels = flood(exact, markers, None, connectivity)
    np.testing.assert_array_equal(labels, reference(exact, markers, connectivity))
    labels = flood(coarse, markers, None, connectivity)
    assert (labels == reference(coarse, markers, connectivity)).mean() > 0.98


def test_a_plateau_is_shared_by_distance(flood):
    assert flood(np.zeros(8), np.array([1, 0, 0, 0, 0, 0, 0, 2])).tolist() == [1, 1, 1, 1, 2, 2, 2, 2]
    markers = np.zeros((300, 301), int)
    seeds = np.array([[3, 5], [290, 40], [120, 280]])
    markers[tuple(seeds.T)] = 1, 2, 3
    distances = np.abs(np.indices(markers.shape) - seeds[:, :, None, None]).sum(1)
    chosen = np.take_along_axis(distances, flood(np.zeros(markers.shape), markers)[None] - 1, 0)
    np.testing.assert_array_equal(chosen[0], distances.min(0))


def test_a_long_winding_corridor(flood):
    mask = np.zeros((201, 200), bool)
    mask[::2] = mask[1::4, -1] = mask[3::4, 0] = True
    markers = np.zeros(mask.shape, np.int32)
    markers[0, 0], markers[-1, -1] = 1, 2
    assert np.bincount(flood(np.zeros(mask.shape), markers, mask)[mask]).tolist() == [0, 10150, 10150]


def test_a_marker_outside_the_mask_seeds_nothing_and_islands_are_counted(flood):
    markers, mask = np.array([1, 0, 2, 0, 0, 0, 0]), np.array([1, 1, 0, 1, 1, 0, 1])
    with pytest.warns(ImgpipeWarning, match=r"2 islands of the mask \(3 voxels\)"):
        assert flood(np.arange(7.0), markers, mask).tolist() == [1, 1, 0, 0, 0, 0, 0]


def test_nan_is_a_wall(flood):
    with pytest.warns(ImgpipeWarning, match="1 NaN voxel"):
        labels = flood(np.array([0, np.nan, -np.inf, np.inf, 0]), np.array([1, 0, 0, 0, 2]))
    assert labels.tolist() == [1, 0, 2, 2, 2]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_inverting_does_not_wrap_around(flood, dtype):
    limits = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    image = np.array([limits.max, limits.min, 1, 2, 3, limits.max], dtype)
    markers = np.array([1, 0, 0, 0, 0, 2], np.uint16)
    labels = flood(image, markers, invert=True)
    assert (labels.tolist(), labels.dtype) == ([1, 1, 2, 2, 2, 2], np.uint16)


@given(problems(levels=st.integers(1, 6), ranks=(2, 3)))
def test_with_ties_memory_order_does_not_matter_and_regions_hold_their_marker(flood, problem):
    heights, markers, mask, connectivity = problem
    with collect_warnings():
        labels = flood(heights, markers, mask, connectivity)
        np.testing.assert_array_equal(flood(np.asfortranarray(heights), markers, mask, connectivity), labels)
    structure = ndimage.generate_binary_structure(heights.ndim, connectivity)
    np.testing.assert_array_equal(
        labels > 0, ndimage.binary_propagation((markers > 0) & mask, structure, mask)
    )
    for label in np.unique(labels[labels > 0]):
        grown = ndimage.binary_propagation((markers == label) & mask, structure, labels == label)
        np.testing.assert_array_equal(grown, labels == label)


@given(problems(levels=st.sampled_from([1, 3, 200])), st.tuples(*[st.integers(2, 12)] * 3), st.booleans())
def test_chunked_equals_whole(device, problem, edges, lines):
    with collect_warnings() as whole_warnings:
        whole = watershed(*problem, lines=lines)
    with collect_warnings() as warnings:
        np.testing.assert_array_equal(in_chunks(edges, device, watershed, *problem, lines=lines), whole)
    assert warnings == whole_warnings


def test_a_flood_that_winds_through_every_chunk_is_exact(device):
    mask = np.ones((41, 40), bool)
    mask[1::4, :-1] = mask[3::4, 1:] = False
    markers = np.zeros(mask.shape, np.int32)
    markers[0, 0], markers[-1, -1] = 1, 2
    labels = in_chunks([16], device, watershed, np.zeros(mask.shape), markers, mask)
    np.testing.assert_array_equal(labels, watershed(np.zeros(mask.shape), markers, mask))
    assert abs((labels == 1).sum() - (labels == 2).sum()) <= 1


@pytest.mark.parametrize("levels", [2, 16, 256, 10**6])
@pytest.mark.parametrize("connectivity", [1, 3])
def test_devices_agree_on_every_voxel(gpu, levels, connectivity):
    heights, markers = smoothed_noise((130, 140, 150), 300)
    heights = np.rint(heights / np.ptp(heights) * levels)
    labels = watershed(to_device(heights, "cuda"), markers, None, connectivity)
    np.testing.assert_array_equal(to_host(labels), watershed(heights, markers, None, connectivity))


def test_inputs_are_left_alone(put):
    heights, markers = smoothed_noise((20, 30), 5)
    given = put(heights.copy()), put(markers.copy())
    watershed(*given, invert=True)
    np.testing.assert_array_equal(to_host(given[0]), heights)
    np.testing.assert_array_equal(to_host(given[1]), markers)


@pytest.mark.parametrize(
    ("image", "markers", "connectivity", "cause"),
    [
        (np.zeros((2, 2)), np.ones((2, 2)), 3, "from 1 to 2"),
        (np.zeros((2, 2)), np.ones((2, 3)), 1, "shape of the markers"),
        (np.zeros(2), np.array([0.5, 0]), 1, "whole numbers"),
        (np.zeros(2), np.array([2**40, 0]), 1, "32 bits"),
        (np.zeros((2,) * 4), np.ones((2,) * 4), 1, "one to three axes"),
        (np.zeros(2, complex), np.ones(2), 1, "real numbers"),
    ],
)
def test_bad_input_names_its_cause(flood, image, markers, connectivity, cause):
    with pytest.raises(ImgpipeError, match=cause):
        flood(image, markers, None, connectivity)
