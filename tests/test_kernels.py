import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from imgpipe.compute import device_of, helper, kernel, team_size, to_host
from imgpipe.compute.language import atomic_add, atomic_min, barrier, f32, i32, scratch
from imgpipe.compute.maths import exp2, is_finite, log2


@helper
def affine(value, gain, offset):
    return value * gain + offset


@kernel(grain=64)
def scale(i, gain, offsets, values, out):
    out[i] = affine(values[i], gain, offsets[len(offsets) - 1])


@kernel(sums=2, grain=256)
def moments(i, sums, values):
    sums[0] += values[i]
    sums[1] += values[i] * values[i]


@kernel(grain=16)
def coordinates(z, y, x, shape, out):
    digits = scratch(i32, 3)
    digits[0] = z
    digits[1] = y
    digits[2] = x
    out[(z * shape[1] + y) * shape[2] + x] = digits[0] + 10 * digits[1] + 1_000_000 * digits[2]


@kernel(grain=8)
def tally(i, values, counts, least):
    atomic_add(counts, values[i], 1)
    atomic_min(least, values[i], i32(i))


@kernel()
def pass_round(i, team, rounds, gate, ring):
    for _ in range(rounds):
        received = ring[(i + 1) & (team - 1)]
        barrier(gate)
        ring[i] = received + 1
        barrier(gate)


@kernel()
def functions(i, values, logs, powers, finite):
    logs[i] = log2(values[i])
    powers[i] = exp2(logs[i])
    finite[i] = is_finite(values[i] * f32(1e20))


@pytest.mark.parametrize("size", [0, 1, 255, 100_003])
def test_a_map_rounds_exactly_as_numpy_does(put, device, size):
    values = np.random.default_rng(0).random(size, np.float32)
    out = put(np.zeros(size + 1, np.float32))
    scale(size, 0.1, (9.0, 0.3), put(values), out)
    assert device_of(out) == device
    np.testing.assert_array_equal(to_host(out), [*(values * f32(0.1) + f32(0.3)), 0])


@pytest.mark.parametrize("size", [0, 1, 513, 3_000_001])
def test_sums_match_float64(put, size):
    values = np.random.default_rng(0).random(size, np.float32)
    exact = values.astype(float)
    np.testing.assert_allclose(moments(size, put(values)), [exact.sum(), exact @ exact], rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 131), (70_000, 1, 2), (1, 270_000, 1)])
def test_a_volume_kernel_visits_each_voxel(put, shape):
    out = put(np.empty(shape, np.int32))
    coordinates(shape, shape, out)
    z, y, x = np.indices(shape)
    np.testing.assert_array_equal(to_host(out), z + 10 * y + 1_000_000 * x)


def test_atomics_lose_nothing(put):
    values = np.random.default_rng(0).integers(0, 5, 200_000, np.int32)
    counts, least = put(np.zeros(5, np.int32)), put(np.full(5, 10**9, np.int32))
    tally(values.size, put(values), counts, least)
    _, first, sizes = np.unique(values, return_index=True, return_counts=True)
    assert (counts.tolist(), least.tolist()) == (sizes.tolist(), first.tolist())


def test_a_team_sees_each_other_after_a_barrier(put):
    gate = put(np.zeros(1, np.int32))
    team = team_size(gate)
    ring = put(np.arange(team, dtype=np.int32))
    pass_round(team, team, 300, gate, ring)
    np.testing.assert_array_equal(to_host(ring), np.roll(np.arange(team), -300) + 300)


def test_logarithms_and_powers(put):
    values = np.geomspace(1e-28, 1e30, 999, dtype=np.float32)
    logs, powers, finite = (put(np.empty(999, dtype)) for dtype in (np.float32, np.float32, bool))
    functions(999, put(values), logs, powers, finite)
    np.testing.assert_allclose(to_host(logs), np.log2(values.astype(float)), rtol=2e-7, atol=2e-7)
    np.testing.assert_allclose(to_host(powers), np.exp2(to_host(logs).astype(float)), rtol=5e-7)
    np.testing.assert_array_equal(to_host(finite), values < 3.4e18)


def test_threads_can_share_a_kernel(put):
    arrays = [put(np.full(50_000, n, np.float32)) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(lambda array: moments(array.size, array)[0], arrays)
    assert list(totals) == [50_000 * n for n in range(16)]


def test_a_strided_array_is_refused(put):
    with pytest.raises(TypeError, match="C-contiguous"):
        moments(2, put(np.ones(4, np.float32))[::2])


def test_arrays_on_two_devices_are_refused(gpu):
    import cupy

    with pytest.raises(TypeError, match="two devices"):
        scale(1, 1.0, (0.0, 0.0), cupy.ones(1, "f"), np.ones(1, "f"))


SCRIPT = """
import sys
import numpy as np
from imgpipe.compute import helper, kernel

@helper
def gain():
    return np.float32({gain})

@kernel(sums=1, grain=100)
def total(i, sums, values):
    sums[0] += gain() * values[i]

values = np.random.default_rng(0).random(100_000, np.float32)
print(total(values.size, values)[0], "numba" in sys.modules)
"""


@pytest.fixture
def fresh_process(tmp_path):
    def run(gain=1, threads=2):
        (tmp_path / "script.py").write_text(SCRIPT.format(gain=gain))
        settings = {"IMGPIPE_CACHE": str(tmp_path / "cache"), "IMGPIPE_THREADS": str(threads)}
        command = [sys.executable, tmp_path / "script.py"]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=True)
        total, compiled = done.stdout.split()
        assert ("Compiling kernels" in done.stderr) == (compiled == "True")
        return float(total), compiled == "True"

    return run


def test_the_cache_serves_any_thread_count_but_no_stale_or_damaged_code(fresh_process, tmp_path):
    total, compiled = fresh_process()
    assert compiled
    assert fresh_process(threads=1) == fresh_process(threads=5) == (total, False)
    (stored,) = (tmp_path / "cache").iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert fresh_process() == (total, True)
    assert fresh_process(gain=2) == (2 * total, True)
