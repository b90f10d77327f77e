"""Time and judge the swarms: `python -m benchmarks.swarms [--device cuda] [--peers PYTHON]`."""

import argparse
import importlib.util
from functools import partial
from statistics import median
from typing import Any

from benchmarks import functions, kernel_functions, peers
from benchmarks.timing import median_seconds
from imgpipe.compute.threads import using_threads
from imgpipe.swarm import METHODS, minimize

BOUNDS, SHIFT = functions.problem("rastrigin", 0)
GPU_SHAPES = (
    (8192, 20, 1000),
    (256, 20, 10_000),
    (1, 65_536, 2000),
    (1, 1 << 20, 200),
)  # swarms, particles, generations


def accuracy(device: str, interfaces: dict[str, Any]) -> None:
    for method in METHODS:
        for interface, module in interfaces.items():
            medians = []
            for name in functions.HALF_WIDTHS:
                problems = [functions.problem(name, seed) for seed in range(11)]
                found = [
                    minimize(getattr(module, name), bounds, method, seed=seed, data=shift, device=device).fun
                    for seed, (bounds, shift) in enumerate(problems)
                ]
                medians.append(f"{name} {median(found):.2g}")
            print(f"{method:5}{interface:7}", *medians, sep="  ", flush=True)


def against_pyswarms(python: str | None) -> None:
    peer = peers.ask(python, "pyswarms", bounds=BOUNDS, shift=SHIFT) if python else {}
    print("PySwarms:", peer)
    for interface, module in ("kernel", kernel_functions), ("array", functions):
        for method in METHODS:
            seconds = median_seconds(
                partial(minimize, module.rastrigin, BOUNDS, method, data=SHIFT, device="cpu")
            )
            ratio = f"{peer['seconds'] / seconds:.1f}×" if peer else ""
            print(f"{method:5}{interface:7}{seconds * 1000:7.1f} ms  {ratio}", flush=True)


def rate(method: str, swarms: int, particles: int, generations: int, device: str) -> float:
    """Evaluations a second, of the whole call."""
    call = partial(minimize, kernel_functions.rastrigin, BOUNDS, method, particles, particles * generations)
    seconds = median_seconds(partial(call, swarms=swarms, data=SHIFT, device=device), 3)
    return swarms * particles * generations / seconds


def on_a_gpu() -> None:
    for method in METHODS:
        with using_threads(1):
            core = rate(method, 4, 20, 10_000, "cpu")
        print(f"{method}: one core, {core / 1e6:.1f} million a second")
        for shape in GPU_SHAPES:
            found = rate(method, *shape, "cuda")
            print(
                f"  {shape[0]:,} × {shape[1]:,} particles: {found / 1e6:,.0f} million, {found / core:.0f}×",
                flush=True,
            )
    if importlib.util.find_spec("evox"):
        for particles in 65_536, 1 << 20:
            for compiled in False, True:
                how = "compiled" if compiled else "eager"
                found = evox_rate(particles, compiled)
                print(f"EvoX PSO, {particles:,} particles, {how}: {found / 1e6:,.0f} million", flush=True)


def evox_rate(particles: int, compiled: bool) -> float:
    """In float64, as imgpipe runs. Only its steps are timed."""
    import torch
    from evox.algorithms import PSO
    from evox.core import Problem
    from evox.workflows import StdWorkflow

    torch.set_default_device("cuda")
    torch.set_default_dtype(torch.float64)
    shift, (low, high) = torch.tensor(SHIFT), torch.tensor(BOUNDS.T.copy())

    class Rastrigin(Problem):
        def evaluate(self, points: Any) -> Any:
            z = points - shift
            return (z * z - 10 * torch.cos(2 * torch.pi * z) + 10).sum(1)

    workflow = StdWorkflow(PSO(particles, low, high, 0.72984, 1.49618, 1.49618), Rastrigin())
    workflow.init_step()
    step = torch.compile(workflow.step, dynamic=False) if compiled else workflow.step

    def steps() -> None:
        for _ in range(100):
            step()
        torch.cuda.synchronize()

    return 100 * particles / median_seconds(steps, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--peers")
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        on_a_gpu()
    else:
        against_pyswarms(arguments.peers)
        accuracy("cpu", {"kernel": kernel_functions, "array": functions})


if __name__ == "__main__":
    main()
