"""The random walker and level sets beside their peers, and one volume split across workers."""

import argparse
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks import peers
from benchmarks.timing import median_seconds, timed
from imgpipe import ops
from imgpipe.compute import Device, to_device, to_host
from imgpipe.compute.devices import wait_for
from imgpipe.compute.threads import using_threads
from imgpipe.engine.local_cluster import LocalWorkers
from imgpipe.engine.sizing import Allotment
from imgpipe.engine.splitting import SlabWorkers
from imgpipe.slabs.splitting import splitting_with

TOLERANCE = 1e-3


def blobs(edge: int, seeds: str = "sparse", rank: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Two phases with 200 seeds, or in far more noise with a seed on every voxel that is clearly one."""
    rng = np.random.default_rng(0)
    phase = ndimage.gaussian_filter(rng.standard_normal((edge,) * rank, np.float32), 5) > 0
    noise = rng.standard_normal(phase.shape, np.float32)
    if seeds == "dense":
        image = (phase + 0.35 * noise + 1) / 3
        return image, ((image < 0.25) + 2 * (image > 0.75)).astype(np.uint8)
    chosen, labels = rng.choice(phase.size, 200, replace=False), np.zeros(phase.shape, np.uint8)
    labels.flat[chosen] = 1 + phase.flat[chosen]
    return np.float32(0.5) * phase + 0.05 * noise, labels


def sphere(edge: int, radius: float) -> np.ndarray:
    """The signed distance to one near the middle of a cube."""
    return np.sqrt(sum((along - edge / 2 + 0.3) ** 2 for along in np.ogrid[:edge, :edge, :edge])) - radius


def on(device: Device, work: Callable[[], object], repeats: int = 5) -> float:
    return median_seconds(lambda: (work(), wait_for(device)), repeats)


def walkers(device: Device, python: str | None) -> None:
    """Each peer's tolerance is tightened until its error is within ours, or it takes over a minute."""
    for kind in "sparse", "dense":
        image, seeds = (to_device(each, device) for each in blobs(128, kind))
        exact = to_host(ops.random_walker(image, seeds, tolerance=1e-7).probabilities)
        error = abs(to_host(ops.random_walker(image, seeds).probabilities) - exact).max()
        ours = on(device, partial(ops.random_walker, image, seeds))
        print(f"Walker, 128³, {kind} seeds, {device}: {ours:.3f} s, error {error:.0e}")
        for mode in ["cg_j"] if device == "cuda" else ["cg_mg", "cg_j"] * bool(python):
            for tolerance in 10.0 ** -np.arange(3, 11):
                seconds, found = _by_peer(image, seeds, mode, tolerance, python if device == "cpu" else None)
                error = abs(found - exact).max()
                print(f"  {mode}, {tolerance:.0e}: {seconds:.2f} s, {seconds / ours:.1f}×, error {error:.0e}")
                if error <= TOLERANCE or seconds > (60 if device == "cpu" else 5):
                    break


def _by_peer(
    image: np.ndarray, seeds: np.ndarray, mode: str, tolerance: float, python: str | None
) -> tuple[float, np.ndarray]:
    if python:
        answer = peers.ask(python, "random_walker", image=image, seeds=seeds, mode=mode, tolerance=tolerance)
        return float(answer["seconds"]), answer["probabilities"]
    walk = import_module("cucim.skimage.segmentation").random_walker
    with warnings.catch_warnings(action="ignore"):
        walk(image[:32], seeds[:32].astype(np.int32), mode=mode, return_full_prob=True)
        return timed(
            lambda: to_host(
                walk(image, seeds.astype(np.int32), mode=mode, tol=tolerance, return_full_prob=True)
            )
        )


def fronts(device: Device) -> None:
    for order in 3, 5, 7, 9:
        errors = []
        for points in 40, 80:
            x = np.arange(-5, points + 5) * 2 / points + 0.1
            slopes, _ = ops.weno_derivatives(to_device(np.sin(np.pi * x), device), 0, order, 2 / points)
            errors.append(abs(to_host(slopes) - np.pi * np.cos(np.pi * x))[5:-5].mean())
        start, end = (sphere(192, radius).astype(np.float32) for radius in (40, 43))
        field = to_device(start, device)
        error = abs(to_host(ops.move_front(field, 1, 3, order=order)) - end)[abs(end) < 1].max()
        with using_threads(1):
            ops.move_front(start[:8], 1, 3, order=order)
            core, _ = timed(partial(ops.move_front, start, 1, 3, order=order))
        ours = on(device, partial(ops.move_front, field, 1, 3, order=order), 3)
        print(
            f"WENO {order}: observed order {np.log2(errors[0] / errors[1]):.2f}, radius off by {error:.0e}, "
            f"192³ in {core:.2f} s on a core and {ours:.3f} s on {device}, {core / ours:.1f}×"
        )
    image, rough = _rough_blobs(192)
    with using_threads(1):
        ops.level_set(image[:16], rough[:16])
        core, _ = timed(partial(ops.level_set, image, rough))
    ours = on(device, partial(ops.level_set, to_device(image, device), to_device(rough, device)), 3)
    print(f"level_set, 192³: {core:.2f} s on a core and {ours:.3f} s on {device}, {core / ours:.1f}×")


def _rough_blobs(edge: int) -> tuple[np.ndarray, np.ndarray]:
    image, _ = blobs(edge)
    return image, np.roll(image > 0.25, 1, 0)


@contextmanager
def _pinned_workers(count: int, slowed: bool = False) -> Iterator[Callable[..., SlabWorkers]]:
    """Each on a core of its own. With `slowed`, a busy loop takes half of the first one's."""
    own, cores = LocalWorkers([Allotment(1, 1)] * count), sorted(os.sched_getaffinity(0))
    with own.serving() as client, ExitStack() as stack:
        client.wait_for_workers(count)
        for core, process in zip(cores, client.run(os.getpid).values(), strict=False):
            for thread in Path(f"/proc/{process}/task").iterdir():
                os.sched_setaffinity(int(thread.name), [core])
        if slowed:
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
            os.sched_setaffinity(busy.pid, cores[:1])
        yield partial(SlabWorkers, client, "cpu", own)


def split() -> None:
    walk, refine = partial(ops.random_walker, *blobs(256)), partial(ops.level_set, *_rough_blobs(160))
    for name, work in ("Walker", lambda: walk().probabilities), ("Level set", lambda: refine().distance):
        with _pinned_workers(1) as one, _pinned_workers(2) as two:
            _in_turns(f"{name}, one worker against two", work, one(), two())
        with _pinned_workers(2, slowed=True) as two:
            _in_turns(f"{name}, one at half speed, equal slabs against sized", work, two(alike=0), two())


def _in_turns(title: str, work: Callable[[], np.ndarray], *both: SlabWorkers) -> None:
    def run(workers: SlabWorkers) -> tuple[float, np.ndarray]:
        with splitting_with(workers):
            return timed(work)

    difference = abs(np.subtract(*(run(workers)[1] for workers in both))).max()
    first, second = np.median([[run(workers)[0] for workers in both] for _ in range(5)], axis=0)
    print(f"{title}: {first:.2f} and {second:.2f} s, {first / second:.2f}×, differing by {difference:.0e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["walkers", "fronts", "split"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--peers", help="A Python that has the packages in peers.txt. A GPU needs cuCIM here."
    )
    chosen = parser.parse_args()
    parts = {
        "walkers": partial(walkers, chosen.device, chosen.peers),
        "fronts": partial(fronts, chosen.device),
        "split": split,
    }
    for part in chosen.parts or parts:
        parts[part]()
