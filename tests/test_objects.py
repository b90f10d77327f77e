"""Masks, labels and their tables, against SciPy and scikit-image."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import measure, morphology, segmentation

from imgpipe import Image, ImgpipeWarning, ops
from imgpipe.compute import to_host
from tests.samples import AFFINE, SPACING, fields, spacing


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
