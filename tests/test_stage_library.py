"""Each stage against SciPy, scikit-image or an answer that can be worked out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import filters, measure, morphology, segmentation

from imgpipe import Image, ImgpipeError, ImgpipeWarning, ops
from imgpipe.compute import to_host
from imgpipe.stages import find_stage
from tests.samples import AFFINE

SPACING = (2.0, 0.5, 0.8)


@pytest.fixture(scope="module")
def run(device):
    """Calls a stage on arrays, placed on a grid of SPACING micrometres."""

    def call(name, *arguments, **named):
        def placed(value):
            if isinstance(value, np.ndarray):
                value = Image(value, np.diag([*SPACING, 1]), "um", axes=tuple("zyx"[-value.ndim :]))
            return value.on(device) if isinstance(value, Image) else value

        result = find_stage(name)(*map(placed, arguments), **{key: placed(v) for key, v in named.items()})
        return result.on("cpu") if isinstance(result, Image) else result

    return call


@st.composite
def fields(draw):
    shape = draw(st.lists(st.sampled_from([2, 9, 31, 70]), min_size=2, max_size=3))
    noise = np.random.default_rng(draw(st.integers(0, 1000))).standard_normal(shape, np.float32)
    noise = ndimage.gaussian_filter(noise, draw(st.sampled_from([0, 1.5, 4])))
    return np.array((noise - noise.mean()) / noise.std(), order=draw(st.sampled_from("CF")))


def spacing(array):
    return np.array(SPACING[: array.ndim])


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


@given(fields(), st.integers(0, 80))
def test_background_subtraction(run, field, radius):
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


@given(fields(), st.sampled_from([-2.5, -1, 0, 1.5]))
def test_distance(run, field, level):
    mask = field > max(level, field.min())
    expected = ndimage.distance_transform_edt(mask, spacing(mask))
    np.testing.assert_allclose(run("distance", mask).data, expected, rtol=1e-6)


def test_holes_and_distances_in_long_rows(run):
    mask = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 1500)), (1.5, 20)) > -0.02
    np.testing.assert_array_equal(run("fill_holes", mask).data, ndimage.binary_fill_holes(mask))
    np.testing.assert_allclose(
        run("distance", mask).data, ndimage.distance_transform_edt(mask, SPACING[:2]), 1e-6
    )


def test_distance_far_from_a_few_points(run):
    mask = np.random.default_rng(0).random((1500, 1100)) > 1e-5
    np.testing.assert_allclose(
        run("distance", mask).data, ndimage.distance_transform_edt(mask, SPACING[:2]), 1e-6
    )
    with pytest.warns(ImgpipeWarning, match="infinite"):
        assert np.isinf(run("distance", np.ones((3, 4, 5), bool)).data).all()


@given(fields(), st.sampled_from([0, 1, 2, 3.3]))
def test_morphology(run, field, radius):
    mask, offsets = field > 0.3, np.indices((15,) * field.ndim).T - 7
    ball = (((offsets * spacing(field)) ** 2).sum(-1) <= radius**2 + 1e-9).T
    ball = ball[ndimage.find_objects(ball.astype(int))[0]]
    for name, operation in (
        ("erode", morphology.erosion),
        ("dilate", morphology.dilation),
        ("open", morphology.opening),
        ("close", morphology.closing),
    ):
        expected = operation(mask, ball, mode="ignore")
        np.testing.assert_array_equal(run("morphology", mask, name, f"{radius} um").data, expected, name)


@given(fields(), st.integers(1, 3))
def test_components_holes_and_filters(run, field, connectivity):
    mask = field > 0.5
    labels = measure.label(np.ascontiguousarray(mask), connectivity=min(connectivity, mask.ndim))
    np.testing.assert_array_equal(run("label", mask, connectivity).data, labels)
    np.testing.assert_array_equal(run("fill_holes", mask).data, ndimage.binary_fill_holes(mask))
    sizes = np.bincount(labels.ravel())[labels]
    kept = labels * ((sizes >= 3) & (sizes <= 40))
    scattered = -labels * 1_000_003  # in falling order, and too far apart for a table
    np.testing.assert_array_equal(
        run("filter_size", scattered, 3, 40).data, segmentation.relabel_sequential(kept)[0]
    )
    np.testing.assert_array_equal(
        run("clear_border", labels, renumber=False).data, segmentation.clear_border(labels)
    )


def test_size_filter_by_radius_and_rank(run):
    mask = np.array([[1, 0, 1, 1, 1, 1, 0, 1, 1]] * 2, bool)  # of 2, 8 and 4 square micrometres
    assert run("filter_size", mask, min_radius="1 um").data[0].tolist() == [0, 0, 1, 1, 1, 1, 0, 2, 2]
    assert run("filter_size", mask, max_radius="1.2 um", largest=1).data[0].tolist() == [0] * 7 + [1, 1]


@given(fields(), st.sampled_from([0.02, 0.3, 1.5]))
def test_peaks_equal_h_maxima(put, field, prominence):
    expected = morphology.h_maxima(field.astype(float), prominence) > 0
    found = to_host(ops.peaks(put(field), prominence, connectivity=field.ndim))
    summits, count = ndimage.label(expected, np.ones((3,) * field.ndim))  # neighbours can tie
    assert found[found > 0].tolist() == summits[found > 0].tolist() == list(range(1, count + 1))


@pytest.mark.parametrize(
    ("heights", "mask", "expected"),
    [
        ([0, 5, 5, 5, 0, 5], None, [1, 5]),  # one voxel for a plateau
        ([0, 5, 4, 5, 0, 0], None, [1]),  # and for twins with a shallow pass
        ([3, 3, 3, 3, 3, 3], None, []),
        ([1, 2, 9, 1, 1, 1], [1, 1, 0, 1, 1, 1], [1, 3]),
        ([-9, -2, np.nan, -4, -5, -9], None, [1, 3]),
    ],
)
def test_peaks_among_ties_and_gaps(put, heights, mask, expected):
    assert to_host(ops.peaks(put(np.array(heights)), 2, mask)).nonzero()[0].tolist() == expected


@given(fields(), st.integers(1, 2))
def test_dividing_lines_part_all_labels_and_are_thin(put, field, connectivity):
    markers = ops.peaks(-field, 0.5, connectivity=field.ndim)
    plain = ops.watershed(field, markers, connectivity=connectivity)
    lined = to_host(ops.watershed(put(field), markers, connectivity=connectivity, lines=True))
    near = ndimage.generate_binary_structure(field.ndim, connectivity)
    assert ((lined == plain) | (lined == 0)).all()
    assert (lined == markers)[markers > 0].all()
    assert (ndimage.maximum_filter(lined, footprint=near) == lined)[lined > 0].all()
    assert segmentation.find_boundaries(plain, connectivity)[lined == 0].all()


@given(fields())
def test_measure_equals_regionprops(run, field):
    labels = measure.label(field > 0.6) * 3
    table = run("measure", labels, field)
    regions = measure.regionprops(labels, field, spacing=spacing(field))[:25]
    assert len(table) == labels.max() // 3
    for region, values in zip(regions, table.rows(), strict=False):
        row = dict(zip(table.columns, values, strict=True))
        variances = np.linalg.eigvalsh(np.cov(region.coords_scaled.T, bias=True)).clip(0)
        assert row.pop("unit") == "um"
        assert row.pop("eccentricity") ** 2 * variances[-1] == pytest.approx(
            np.ptp(variances), 1e-4, abs=1e-5
        )
        expected = [
            *(
                region.label,
                region.num_pixels,
                region.area,
                *region.centroid,
                region.equivalent_diameter_area,
            ),
            *2 * np.sqrt((field.ndim + 2) * variances[[-1, 0]]),
            *(getattr(region, f"intensity_{name}") for name in ("mean", "std", "min", "max")),
        ]
        assert list(row.values()) == pytest.approx(expected, 1e-5, abs=1e-5)


def test_measure_gives_world_positions_and_each_channel(run):
    labels = np.zeros((6, 7, 200), np.uint8)
    labels[2, 3, 10:191] = 5
    channels = Image(np.stack([labels * 2.0, labels * np.nan]), AFFINE, "mm", axes=("channel", *"ijk"))
    table = run("measure", Image(labels, AFFINE, "mm"), channels)
    assert [table[f"centroid_{axis}"][0] for axis in "xyz"] == (AFFINE @ [2, 3, 100, 1])[:3].tolist()
    assert (table["size"], table["mean_intensity_0"], table["max_intensity_1"]) == (
        [181 * 31.5],
        [10],
        [None],
    )


def test_scores(run):
    truth, found = np.zeros((2, 40, 60), np.int32)
    truth[5:15, 5:15], truth[25:35, 5:15], truth[5:15, 40:50] = 1, 2, 3
    found[5:15, 5:15], found[25:35, 9:19] = 7, 4  # the second overlaps by 3/7
    table = run("score", found, truth)
    assert [table[name][0] for name in ("dice", "f1", "matched", "found", "true")] == [0.64, 0.4, 1, 2, 3]
    assert table["hausdorff"] == [35 * 0.5]
    shifted = run("score", np.roll(truth == 1, 1, 0), truth == 1)
    assert (shifted["hausdorff"], shifted["f1"]) == ([2], [1])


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
