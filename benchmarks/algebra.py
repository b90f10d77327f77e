"""Where a GPU starts to pay: a matrix product, a solve, conjugate gradient and `pca`, by size."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.refining import blobs, on
from imgpipe import ops
from imgpipe.compute import Device, namespace, to_device, to_host


def row(title: str, work: Callable[..., np.ndarray], arrays: list[np.ndarray], device: Device) -> None:
    """In milliseconds: the CPU, then the GPU with the arrays there, and with their transfers."""
    repeats = 3 if arrays[0].size > 1 << 21 else 15
    seconds = [on("cpu", partial(work, *arrays), repeats)]
    if device == "cuda":
        seconds.append(on(device, partial(work, *(to_device(each, device) for each in arrays)), repeats))
        seconds.append(on(device, lambda: to_host(work(*(to_device(a, device) for a in arrays))), repeats))
    print(f"| {title} |", *(f"{1000 * each:,.{3 if each < 1e-3 else 1}f} |" for each in seconds), flush=True)


def main(device: Device) -> None:
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    for n in 64, 256, 1024, 4096:
        row(f"Product, {n:,}²", np.matmul, [normal((n, n)), normal((n, n))], device)
    for n in 64, 256, 1024, 4096:
        arrays = [normal((n, n)), normal(n)]
        row(f"Solve, {n:,}²", lambda a, b: namespace(a).linalg.solve(a, b), arrays, device)
    for n in 16, 32, 64, 128, 256:
        row(f"Conjugate gradient, {n}³", lambda *a: ops.random_walker(*a).probabilities, [*blobs(n)], device)
    for n in 64, 256, 1024:
        row(f"`pca`, 128 channels of {n:,}²", lambda a: ops.pca(a).scores, [normal((128, n, n))], device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    main(parser.parse_args().device)
