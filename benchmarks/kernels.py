"""Users' kernels and bulk functions, beside what they would otherwise write."""

import argparse
import statistics
from collections.abc import Callable
from typing import Any
from unittest import mock

import numba
import numpy as np
from scipy.sparse import csgraph

from benchmarks.timing import median_seconds, timed
from examples import bitonic_sort, floyd_warshall, montgomery, three_ways
from imgpipe.compute import Device, namespace, to_device, to_host
from imgpipe.compute.devices import wait_for
from imgpipe.compute.threads import thread_count, using_threads
from imgpipe.dialect import compiled, staging


def milliseconds(work: Callable[..., Any], arrays: list[Any], device: Device, repeats: int = 9) -> float:
    """On fresh copies each time, after one run to warm up."""
    resident, times = [to_device(array, device) for array in arrays], []
    for _ in range(repeats + 1):
        copies = [array.copy() for array in resident]
        wait_for(device)
        times.append(timed(lambda: (work(*copies), wait_for(device)))[0])  # noqa: B023 - called at once
    return 1000 * statistics.median(times[1:])


def relax_all(distance: Any) -> None:
    xp = namespace(distance)
    for via in range(distance.shape[1]):
        xp.minimum(distance, distance[:, :, via, None] + distance[:, None, via], out=distance)


def bulk_functions(device: Device) -> None:
    numbers = montgomery.sample(1 << 10)
    words = [np.tile(montgomery.as_words(each), (1 << 6, 1)) for each in numbers]
    links = floyd_warshall.sample(1 << 14)
    for title, function, arrays, library in (
        (
            "Bitonic sort, 2¹⁶ × 256",
            bitonic_sort.bitonic_sort,
            [bitonic_sort.sample(1 << 16)],
            lambda a: a.sort(),
        ),
        ("Floyd-Warshall, 2¹⁴ × 32 × 32", floyd_warshall.floyd_warshall, [links], relax_all),
        ("Montgomery, 2¹⁶ × 1,024 bits", montgomery.montgomery, words, None),
    ):
        with using_threads(1):
            core = milliseconds(function, arrays, "cpu", 3)
            with mock.patch.object(staging, "CPU_LANE_BYTES", -1):
                compiled.built.cache_clear()
                one_by_one = milliseconds(function, arrays, "cpu", 3)
            compiled.built.cache_clear()
        print(f"{title}: one core {core:.1f} ms, or {one_by_one:.1f} ms without vector lanes")
        print(f"  {thread_count()} threads: {milliseconds(function, arrays, 'cpu'):.2f} ms")
        if library:
            print(f"  NumPy: {milliseconds(library, arrays, 'cpu', 3):.1f} ms")
        if device == "cuda":
            ours = milliseconds(function, arrays, device)
            print(f"  GPU: {ours:.3f} ms, {core / ours:.0f}× and {one_by_one / ours:.0f}× one core")
            if library:
                print(f"  CuPy: {milliseconds(library, arrays, device):.2f} ms")
    by_scipy = median_seconds(lambda: [csgraph.floyd_warshall(each) for each in links[:256]], 3)
    print(f"SciPy's Floyd-Warshall, scaled from 256 matrices: {1000 * by_scipy * len(links) / 256:.0f} ms")
    by_python = median_seconds(lambda: [a * b % modulus for a, b, modulus in zip(*numbers, strict=True)], 3)
    print(f"Python's a * b % m, scaled from 1,024 pairs: {1000 * by_python * 64:.0f} ms")


def three_ways_to_write(device: Device) -> None:
    generator = np.random.default_rng(0)
    image, other = generator.random((2, 256, 256, 256), np.float32)
    numba.set_num_threads(thread_count())
    for name, arrays in ("laplace", [image]), ("squared_error", [image, other]):
        ways = {way: getattr(three_ways, f"{name}_{way}") for way in ("kernel", "arrays", "numba")}
        expected = ways["arrays"](*arrays)
        for place in dict.fromkeys(("cpu", device)):
            resident, times = [to_device(each, place) for each in arrays], {}
            for way, function in ways.items():
                if (way, place) != ("numba", "cuda"):
                    np.testing.assert_allclose(to_host(function(*resident)), expected, 1e-5, 1e-5)
                    times[way] = median_seconds(lambda: (function(*resident), wait_for(place)), 21)  # noqa: B023
            times["copy"] = median_seconds(lambda: (resident[0].copy(), wait_for(place)), 21)  # noqa: B023
            print(
                f"{name}, 256³, {place}:", ", ".join(f"{way} {1000 * s:.3f} ms" for way, s in times.items())
            )
    tiny = to_device(image[:4, :4, :4].copy(), device)
    print(f"On 4³, {device}: {1e6 * median_seconds(lambda: three_ways.laplace_kernel(tiny), 201):.0f} µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    chosen = parser.parse_args().device
    bulk_functions(chosen)
    three_ways_to_write(chosen)
