"""Particle swarms find known minima, and the same ones however they are run."""

import math
from itertools import pairwise
from math import cos, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import functions, kernel_functions
from imgpipe import ImgpipeError
from imgpipe import kernel as swarm_kernel
from imgpipe.compute import device_of, kernel, namespace, to_host
from imgpipe.compute.maths import cos as cosine
from imgpipe.compute.maths import sin as sine
from imgpipe.compute.threads import using_threads
from imgpipe.swarm import METHODS, Swarms, minimize, rules
from imgpipe.swarm.objective import compiled

BOUNDS, SHIFT = functions.problem("rastrigin", 1, dimensions=6)
methods = pytest.mark.parametrize("method", METHODS)


def rastrigin(method, device, **options):
    return minimize(kernel_functions.rastrigin, BOUNDS, method, data=SHIFT, device=device, **options)


@methods
def test_an_array_objective_finds_a_shifted_minimum(method, device):
    def sphere(x, shift):
        assert (device_of(x), x.shape) == (device, (20, 6))
        return functions.sphere(x, shift)

    found = minimize(sphere, BOUNDS, method, evaluations=10_019, data=SHIFT, device=device)
    np.testing.assert_allclose(found.x, SHIFT, atol=1e-6)
    assert (found.fun, found.evaluations) == (pytest.approx(((found.x - SHIFT) ** 2).sum()), 10_000)


def test_the_variants_escape_the_local_minima_that_hold_plain_pso(device):
    solved = {
        method: (rastrigin(method, device, swarms=40, evaluations=6e4).funs < 1e-8).mean()
        for method in METHODS
    }
    assert solved["pso"] < 0.6
    assert min(solved["apso"], solved["alc"]) > 0.85


@methods
@pytest.mark.parametrize(("swarms", "particles"), [(1, 2), (11, 20), (3, 70), (1, 300), (1, 70_000)])
def test_devices_threads_and_interfaces_agree_to_the_bit(method, device, swarms, particles):
    options = {"swarms": swarms, "particles": particles, "seed": 3}
    options["evaluations"] = particles * (25 if particles > 1000 else 400)
    found = rastrigin(method, device, **options)
    with using_threads(1):
        np.testing.assert_array_equal(found.xs, rastrigin(method, "cpu", **options).xs)
    if particles == 20:
        by_kernel = minimize(kernel_functions.sphere, BOUNDS, method, data=SHIFT, device=device, **options)
        by_rows = minimize(
            lambda x, s: sum(((x - s) ** 2).T), BOUNDS, method, data=SHIFT, device=device, **options
        )
        np.testing.assert_array_equal(by_kernel.xs, by_rows.xs)
        assert len(np.unique(found.xs, axis=0)) > 1


def test_a_run_has_its_own_generator():
    np.random.seed(0)
    before = np.random.get_state()[1].copy()
    first, other, again = (rastrigin("apso", "cpu", evaluations=200, seed=seed).fun for seed in (1, 2, 1))
    assert first == again != other
    np.testing.assert_array_equal(np.random.get_state()[1], before)


@settings(max_examples=15)
@given(
    st.sampled_from(list(METHODS)),
    st.lists(st.tuples(st.floats(-1e12, 1e12), st.sampled_from([0, 1e-9, 1, 1e15])), min_size=1, max_size=5),
    st.integers(0, 2**70),
)
def test_every_point_is_in_bounds_and_the_best_is_the_best_seen(device, method, sides, seed):
    bounds, seen = np.array([(low, low + width) for low, width in sides]), []

    def towards_a_corner(x):
        values = x[:, 0] - x[:, 1:].sum(1)
        values[::3] = np.nan
        seen.append((to_host(x).copy(), to_host(values)))
        x[...] = np.inf  # the swarm's own points are not these
        return values

    found = minimize(towards_a_corner, bounds, method, 7, 7 * 300, seed, device=device)
    points, values = map(np.concatenate, zip(*seen, strict=True))
    assert len(points) == 7 * 300
    assert ((bounds[:, 0] <= points) & (points <= bounds[:, 1])).all()
    assert found.fun == np.nanmin(values)
    np.testing.assert_array_equal(found.x, points[np.nanargmin(values)])


@methods
def test_a_start_is_one_of_the_particles(method, device):
    assert rastrigin(method, device, start=SHIFT, evaluations=20).fun == 0


def test_apso_takes_its_inertia_from_the_mean_distances():
    from scipy.spatial.distance import cdist

    swarm = Swarms([(0, 1), (0, 100), (-5, 5)], "apso", 15)
    for best in 3, 7, 11:
        unit = swarm.ask() / [1, 100, 10]
        swarm.tell(np.arange(15) != best)
        distances = cdist(unit, unit).sum(1)
        factor = (distances[best] - distances.min()) / np.ptp(distances)
        books = swarm._books[0]
        assert books[rules.INERTIA] == pytest.approx(1 / (1 + 1.5 * np.exp(-2.6 * factor)), 1e-6)
        assert books[rules.OWN_PULL] + books[rules.GUIDE_PULL] <= 4 + 1e-12


def test_an_alc_leader_that_brings_nothing_is_challenged_when_its_age_meets_its_lifespan():
    swarm, trials = Swarms([(0, 1)] * 4, "alc", 5), []
    for _ in range(36):
        swarm.ask()
        swarm.tell(np.zeros(5))
        trials.append(int(swarm._books[0, rules.TRIAL]))
    # The first generation adds 2 to the lifespan of 60. Then it falls by 1 as the age rises by 1.
    assert trials == [0] * 31 + [1, 2, 0, 1, 2]


def test_a_kernel_can_use_maths_helpers_and_constants(device):
    centre = 0.25

    def bowl(t):
        return 1 - cos(t) + math.fabs(np.sin(t)) ** 2

    def mixture(t):
        total = np.tan(t) + np.tanh(t) + np.sinh(t) + np.cosh(t) + math.atan(t) + math.atan2(t, 2.0) + t**3
        total += np.log(t) + np.log2(t) + np.log10(t) + np.log1p(t) + np.expm1(t) + np.hypot(t, 2.0)
        return total + np.floor(t * 7) + math.ceil(t * 7) + max(t, 0.5) + min(t, np.inf)

    @swarm_kernel
    def objective(x):
        return sqrt(bowl(x[0] - centre) + 1) + np.exp(abs(x[1] - math.pi / 4)) + mixture(x[2])

    found = minimize(objective, [(-1, 1), (-1, 1), (0.3, 0.3)], evaluations=8000, device=device)
    np.testing.assert_allclose(found.x, [centre, math.pi / 4, 0.3], atol=1e-6)
    assert found.fun == pytest.approx(objective.function(found.x), 1e-14)
    before, centre = compiled(objective, 3, None)[0].kernel, -0.5
    assert compiled(objective, 3, None)[0].kernel is not before


@kernel()
def _waves(i, angles, sines, cosines):
    sines[i] = sine(angles[i])
    cosines[i] = cosine(angles[i])


def test_sine_and_cosine(put):
    angles = np.random.default_rng(0).standard_normal(10_000) * np.geomspace(1e-12, 1e9, 10_000)
    angles = np.append(angles, np.arange(-8, 9) * np.pi / 2)
    results = [namespace(put(angles)).empty(len(angles)) for _ in range(2)]
    _waves(len(angles), put(angles), *results)
    for found, exact in zip(map(to_host, results), (np.sin(angles), np.cos(angles)), strict=True):
        assert (np.abs(found - exact) <= 6e-16 + 3e-16 * np.abs(angles)).all()
        assert np.abs(found).max() == 1


TABLE = np.zeros(999)


def with_a_table(x):
    return x[0] * TABLE[0]


def past_the_end(x):
    return x[1]


def on_a_whole_array(x):
    return np.sum(x)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"f": lambda x: np.full(len(x), np.nan)}, "NaN or infinite at every point"),
        ({"f": lambda x: x.sum()}, r"one value for each of 20 rows, but gave the shape \(\)"),
        ({"f": swarm_kernel(with_a_table)}, "'TABLE' is no tuple"),
        ({"f": swarm_kernel(past_the_end)}, r"outside an axis of length 1.\n +return x"),
        ({"f": swarm_kernel(on_a_whole_array)}, "line .*: 'np.sum' is not among"),
        ({"f": kernel_functions.sphere}, "needs data"),
        ({"bounds": [(1, 0)]}, "low no higher"),
        ({"bounds": [(0, np.inf)]}, "finite"),
        ({"bounds": (0, 1)}, "pair for each"),
        ({"method": "aspo"}, "Did you mean 'apso'"),
        ({"particles": 1}, "from 2 up"),
        ({"evaluations": 5}, "from 20 up"),
        ({"seed": -1}, "from 0 up"),
        ({"start": [2]}, "within the bounds"),
        ({"swarms": 10**9}, "limits"),
    ],
)
def test_a_wrong_call(change, cause):
    with pytest.raises(ImgpipeError, match=cause):
        minimize(**{"f": lambda x: x[:, 0], "bounds": [(0, 1)], "evaluations": 100, "device": "cpu"} | change)


def best_by_dynamic_programming(counts, classes, merit):
    best = {0: 0.0}
    for _ in range(classes):
        best = {
            stop: max(before + merit(counts, start, stop) for start, before in best.items() if start < stop)
            for stop in range(min(best) + 1, len(counts) + 1)
        }
    return best[len(counts)]


def compactness(counts, start, stop):
    return (counts[start:stop] @ np.arange(start, stop)) ** 2 / counts[start:stop].sum()


def entropy(counts, start, stop):
    shares = counts[start:stop] / counts[start:stop].sum()
    return -shares @ np.log(shares)


@pytest.mark.parametrize(("criterion", "merit"), [("otsu", compactness), ("kapur", entropy)])
@pytest.mark.parametrize("classes", [2, 4, 9])
def test_multilevel_thresholds_reach_the_true_optimum(run, colin, criterion, merit, classes):
    image = np.unique(colin.data[::3, ::3, ::3] // (colin.data.max() / 90), return_inverse=True)[1].astype(
        np.uint8
    )
    labels, counts = (
        run("multilevel_threshold", image, classes=classes, criterion=criterion).data,
        np.bincount(image.ravel()),
    )
    cuts = [*(int(image[labels == n].min()) for n in range(1, classes + 1)), len(counts)]
    found = sum(merit(counts, *ends) for ends in pairwise(cuts))
    assert found == pytest.approx(
        best_by_dynamic_programming(counts, classes, merit), 1e-12 if classes < 5 else 1e-3
    )
