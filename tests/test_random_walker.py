"""Against scikit-image's direct solve, and cases whose answer is known."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import segmentation

from imgpipe import Image, ImgpipeError, ops
from imgpipe.compute import to_host
from imgpipe.stages import find_stage
from tests.samples import walker_case


def direct(image, seeds, **options):
    with warnings.catch_warnings(action="ignore"):
        return segmentation.random_walker(image, seeds, mode="bf", return_full_prob=True, **options)


@pytest.mark.parametrize("shape", [(90, 70), (14, 15, 17)], ids=str)
@pytest.mark.parametrize(
    ("contrast", "noise"),
    [(0, 1e-3), (1, 0), (0.5, 0.05), (1, 0.35), (100, 10)],
    ids=["flat", "sealed regions", "usual", "noisy", "nearly all edges at the least weight"],
)
@pytest.mark.parametrize("count", [6, 200])
def test_probabilities_are_the_direct_solves(put, shape, contrast, noise, count):
    image, seeds = walker_case(shape, contrast, noise, count)
    found, expected = ops.random_walker(put(image), put(seeds)), direct(image, seeds)
    np.testing.assert_allclose(to_host(found.probabilities), expected, atol=1e-3)
    np.testing.assert_array_equal(to_host(found.labels), 1 + to_host(found.probabilities).argmax(0))


@settings(max_examples=40)
@given(st.lists(st.integers(2, 14), min_size=2, max_size=3), st.integers(0, 10**6), st.data())
def test_masks_spacing_channels_and_types_are_scikit_images(put, shape, seed, data):
    rng = np.random.default_rng(seed)
    channels, dtype = data.draw(st.sampled_from([1, 3])), data.draw(st.sampled_from(["u1", "f4", "f8"]))
    image = (rng.random((channels, *shape)) * (255 if dtype == "u1" else 1)).astype(dtype)
    image = np.array(image, order=data.draw(st.sampled_from("CF")))
    seeds = rng.choice([0, 4, 9], shape, p=[0.8, 0.1, 0.1])
    seeds.flat[:3] = 4, 0, 9
    mask = rng.random(shape) < 0.9
    mask.flat[:3] = True
    parts, _ = ndimage.label(mask)
    mask = parts == parts.flat[0]
    options = {"beta": data.draw(st.sampled_from([0, 10, 130])), "spacing": rng.uniform(0.7, 3, len(shape))}
    found = ops.random_walker(put(image), put(seeds), mask=put(mask), channel_axis=0, **options)
    expected = direct(
        image.astype(float) / (255 if dtype == "u1" else 1),
        np.where(mask, seeds, -1),
        channel_axis=0,
        **options,
    )
    free = mask & (seeds == 0)
    np.testing.assert_allclose(to_host(found.probabilities)[:, free], expected[:, free], atol=1e-3)
    np.testing.assert_array_equal(to_host(found.labels)[~free], (seeds * mask)[~free])


def test_a_long_line_is_a_ramp(put):
    seeds = np.zeros(20_001, np.uint8)
    seeds[[0, -1]] = 1, 2
    found = ops.random_walker(put(np.ones(len(seeds))), put(seeds))
    np.testing.assert_allclose(to_host(found.probabilities[1]), np.linspace(0, 1, len(seeds)), atol=1e-3)


def test_a_long_thin_vessel_is_a_ramp(put):
    mask, seeds = np.zeros((199, 300), bool), np.zeros((199, 300), np.uint8)
    mask[::2] = mask[1::4, -1] = mask[3::4, 0] = True
    seeds[[0, -1], 0] = 1, 2
    found = to_host(ops.random_walker(put(np.ones(mask.shape)), put(seeds), mask=put(mask)).probabilities)
    np.testing.assert_allclose(np.sort(found[1][mask]), np.linspace(0, 1, mask.sum()), atol=1e-3)


def test_what_no_seed_reaches_has_no_label(put):
    image = np.array([[1, 1, np.nan, 1, 1, 1, 1, 1, 1.0]])
    seeds = np.array([[7, 0, 0, 0, 0, -1, 0, 3, 0]], np.int8)
    found = ops.random_walker(put(image), put(seeds), mask=put(np.arange(9)[None] < 8))
    assert to_host(found.labels).tolist() == [[7, 7, 0, 0, 0, 0, 3, 3, 0]]
    assert to_host(found.probabilities).sum(0).round(3).tolist() == [[1, 1, 0, 0, 0, 0, 1, 1, 0]]


@pytest.mark.parametrize(("seeds", "labels"), [([0, 5, 0], [5, 5, 5]), ([2, 1, 2], [2, 1, 2])])
def test_one_label_or_nothing_to_solve(put, seeds, labels):
    assert ops.random_walker(put(np.arange(3.0)), put(np.array(seeds))).labels.tolist() == labels


def test_it_repeats_bit_for_bit(put):
    image, seeds = map(put, walker_case((40, 50, 60), 1, 0.3, 30))
    first, second = (to_host(ops.random_walker(image, seeds).probabilities) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_it_holds_at_a_gap_that_a_flood_leaks_through(run):
    y, x = np.ogrid[-40:40, -40:40]
    radius = np.hypot(y, x)
    wall = (abs(radius - 20) < 1) & ~((abs(y) < 2) & (x > 0))
    image = wall + np.random.default_rng(0).normal(0, 0.03, wall.shape) - 0.1 * (x > -5)
    seeds = (np.hypot(y, x + 10) < 3) + 2 * (radius > 36)
    flooded, walked = (
        run("watershed", image, seeds).data,
        to_host(run("random_walker", image, seeds).labels.data),
    )
    assert (flooded[radius < 18] == 1).mean() < 0.7
    assert (walked[radius < 18] == 1).mean() > 0.97
    assert (walked[radius > 22] == 2).mean() > 0.99


def test_the_stage_ignores_units_and_names_its_classes(device):
    image, seeds = walker_case((40, 50), 1, 0.2, 20)
    named = Image(np.where(seeds == 2, 0, seeds), kind="labels", names=("a", "b", "c")).on(device)
    plain, scaled = (
        find_stage("random_walker")(Image(each).on(device), named) for each in (image, 3000 * image + 10_000)
    )
    np.testing.assert_allclose(
        to_host(plain.probabilities.data), to_host(scaled.probabilities.data), atol=2e-3
    )
    assert (plain.labels.names, plain.probabilities.names) == (("a", "b", "c"), ("a", "c"))


def test_confident_voxels_seed_a_walk_that_beats_plain_clustering(device):
    truth = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((100, 100)), 6) > 0
    image = Image(truth + np.random.default_rng(1).normal(0, 0.25, truth.shape)).on(device)
    classes = find_stage("fuzzy_cmeans")(image, classes=2)
    seeds = find_stage("confident_seeds")(classes.memberships, 0.95)
    np.testing.assert_array_equal(to_host(seeds.data > 0), to_host(classes.memberships.data).max(0) > 0.95)
    walked = find_stage("random_walker")(image, seeds, beta=10).labels
    before, after = (((to_host(each.data) == 2) != truth).mean() for each in (classes.labels, walked))
    assert after < before / 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seeds": np.zeros((4, 5), int)}, "seeds are empty"),
        ({"seeds": np.ones((4, 5))}, "whole numbers"),
        ({"seeds": np.ones((5, 4), int)}, r"shape of the seeds is \(5, 4\)"),
        ({"beta": -1}, "beta must be"),
        ({"spacing": [1, 0]}, "2 positive numbers"),
    ],
)
def test_bad_calls_name_the_cause(changes, cause):
    with pytest.raises(ImgpipeError, match=cause):
        ops.random_walker(**{"image": np.ones((4, 5)), "seeds": np.eye(4, 5, dtype=int)} | changes)


def test_too_many_labels_for_memory_are_refused_at_once():
    seeds = np.zeros((3000, 3000), np.int32)
    seeds.flat[:30_000] = np.arange(30_000)
    with pytest.raises(ImgpipeError, match="A watershed suits many objects"):
        ops.random_walker(np.zeros(seeds.shape, np.uint8), seeds)
