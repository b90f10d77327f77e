"""Against analytic derivatives, and spheres whose radius is known."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from imgpipe import ImgpipeError, ops
from imgpipe.compute import to_host
from imgpipe.ops.level_sets import weno


def radii(shape, spacing=None, centre=0.47):
    """Each voxel's distance from a point near the middle."""
    sizes = spacing or [1] * len(shape)
    along = np.ix_(*((np.arange(n) - centre * n) * size for n, size in zip(shape, sizes, strict=True)))
    return np.sqrt(sum(each**2 for each in along)).astype(np.float32)


def test_the_fifth_order_is_jiang_and_shus():
    edge, squares = weno._stencil(3, 0)
    assert edge == [Fraction(2, 6), Fraction(-7, 6), Fraction(11, 6)]
    a, b, c = values = [Fraction(3), Fraction(-5), Fraction(11)]
    roughness = sum(factor * np.dot(row, values) ** 2 for factor, row in squares)
    assert roughness == Fraction(13, 12) * (a - 2 * b + c) ** 2 + (a - 4 * b + 3 * c) ** 2 / 4


@pytest.mark.parametrize("order", weno.ORDERS)
def test_the_observed_order_is_the_nominal_one(put, order):
    errors = []
    for points in 40, 80:
        x = np.arange(-5, points + 5) * 2 / points + 0.1
        both = ops.weno_derivatives(put(np.sin(np.pi * x)), order=order, spacing=2 / points)
        errors.append([abs(to_host(each) - np.pi * np.cos(np.pi * x))[5:-5].mean() for each in both])
    np.testing.assert_allclose(np.log2(np.divide(*errors)), order, atol=0.3)


@pytest.mark.parametrize("order", weno.ORDERS)
def test_derivatives_do_not_ring_at_a_kink(put, order):
    x = np.arange(-15.0, 16)[:, None] * [1, 1]
    backward, forward = (to_host(each)[5:-5] for each in ops.weno_derivatives(put(abs(x)), 0, order))
    np.testing.assert_allclose(backward, np.where(x > 0, 1, -1)[5:-5], atol=1e-6)
    np.testing.assert_allclose(forward, np.where(x < 0, -1, 1)[5:-5], atol=1e-6)


@pytest.mark.parametrize("order", weno.ORDERS)
@pytest.mark.parametrize(("start", "speed"), [(7, 1.0), (16, -0.5)])
def test_a_sphere_at_constant_speed_keeps_to_its_radius(put, order, start, speed):
    distances, end = radii((44, 30, 46), (1, 1.5, 1)), start + 9 * speed
    moved = ops.move_front(put(distances - start), speed, 9, order=order, spacing=(1, 1.5, 1))
    near = abs(distances - end) < 1
    np.testing.assert_allclose(to_host(moved)[near], distances[near] - end, atol=0.02)


@pytest.mark.parametrize("shape", [(50, 50), (40, 40, 40)], ids=str)
def test_curvature_shrinks_a_sphere_as_it_should(put, shape):
    distances = radii(shape, [0.5] * len(shape))
    moved = ops.move_front(put(distances - 8), 0, 20, smoothing=0.4, spacing=[0.5] * len(shape))
    exact = np.sqrt(distances**2 + 2 * (len(shape) - 1) * 0.4 * 20) - 8
    np.testing.assert_allclose(to_host(moved)[abs(exact) < 0.5], exact[abs(exact) < 0.5], atol=0.03)


def test_reinitialising_gives_a_distance_to_the_same_circle(put):
    exact = radii((60, 60)) - 15
    skewed = exact * (2 + np.sin(np.arange(60, dtype=np.float32) / 5))
    near = abs(exact) < 4
    np.testing.assert_allclose(to_host(ops.reinitialise(put(skewed), 8))[near], exact[near], atol=0.1)


@pytest.mark.parametrize("spacing", [(1, 1), (0.5, 0.5, 0.5), (2, 1, 1)], ids=str)
@pytest.mark.parametrize("contrast", [100, -0.01])
@pytest.mark.parametrize("off_by", [-1.5, 1.5])
def test_a_rough_sphere_is_placed_to_a_fraction_of_a_voxel(put, spacing, contrast, off_by):
    voxel = min(spacing)
    exact = radii([int(44 * voxel / size) for size in spacing], spacing) - 14 * voxel
    image = contrast * (3 + ndtr(-exact / (0.5 * max(spacing))))
    found = ops.level_set(put(image), put(exact < off_by * voxel), spacing=spacing)
    errors = (to_host(found.distance) - exact)[abs(exact) < 0.7 * voxel] / voxel
    assert np.sqrt(np.mean(errors**2)) < 0.15
    np.testing.assert_array_equal(to_host(found.mask), to_host(found.distance) < 0)


@pytest.mark.parametrize("weights", [{"edge": 0}, {"region": 0}, {}], ids=str)
def test_a_dim_object_beside_a_bright_one_is_judged_by_its_own_contrast(put, weights):
    exact = np.tile(radii((50, 50)) - 12, 2)
    brightness = np.repeat([1000, 30], 50)
    image = brightness * ndtr(-exact / 0.7) + np.random.default_rng(0).normal(100, 3, exact.shape)
    image[20:22, 30:45] = np.nan
    found = ops.level_set(put(image), put(np.roll(exact < 0, 1, 0)), **weights)
    assert abs(exact[to_host(found.mask) != (exact < 0)]).max() < 0.6


@settings(max_examples=25)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=3), st.integers(0, 10**6), st.floats(1, 4))
def test_nothing_changes_beyond_the_reach_and_axes_are_alike(put, shape, seed, reach):
    image = np.random.default_rng(seed).random(shape, np.float32)
    mask = radii(shape) < max(shape) / 3
    found = ops.level_set(put(image), put(mask), reach)
    distances = to_host(found.distance)
    assert abs(distances).max() <= np.float32(reach)
    assert (abs(radii(shape) - max(shape) / 3)[to_host(found.mask) != mask] <= reach + 1).all()
    turned = ops.level_set(put(image.T.copy()), put(mask.T.copy()), reach)
    assert abs(to_host(turned.distance).T - distances).mean() < 0.01


@pytest.mark.parametrize("fill", [False, True])
def test_a_mask_with_no_boundary_stays(put, fill):
    found = ops.level_set(put(radii((9, 9))), put(np.full((9, 9), fill)))
    assert (found.distance == (-3 if fill else 3)).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda a: ops.level_set(a, a > 2, order=4), "3, 5, 7 or 9"),
        (lambda a: ops.level_set(a, a > 2, reach=500), "from 1 to 100"),
        (lambda a: ops.level_set(a, a > 2, edge=-1), "0 or more"),
        (lambda a: ops.move_front(a, 1, 1e9), "cross under"),
        (lambda a: ops.move_front(a, np.nan, 1), "speed holds NaN"),
        (lambda a: ops.reinitialise(a, -1), "depth must be"),
    ],
)
def test_bad_calls_name_the_cause(call, cause):
    with pytest.raises(ImgpipeError, match=cause):
        call(radii((9, 9)))
