"""Time whole cohorts through the command line: `python -m benchmarks.cohorts [--peers PYTHON]`."""

import argparse
import json
import shutil
import statistics
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile

import imgpipe
from benchmarks import data, peers
from benchmarks.command import run_pipeline
from imgpipe.compute.gpus import visible_gpus
from imgpipe.compute.threads import thread_count

HEADS = ("colin27", "uih_3t", "contrast_agent")  # those with voxels of about 1 mm
LIGHT = """
version: 1
inputs: {image: intensity}
steps:
  inside: {use: threshold, image: image, method: otsu}
  labels: {use: label, mask: inside}
  objects: {use: measure, labels: labels}
outputs: {labels: labels, objects: objects}
"""


def command(*arguments: object) -> tuple[float, str]:
    """Its time, and the peak memory of the run and of its largest worker."""
    seconds, _, own, workers = run_pipeline(*arguments)
    return (
        seconds,
        f"{own / 1e6:.0f} MB, and {len(workers)} workers of up to {max(workers, default=0) / 1e6:.0f} MB",
    )


def heads(folder: Path, count: int, variants: list[str], peer_python: str | None) -> None:
    scans, out = folder / "heads", folder / "out"
    scans.mkdir()
    for n in range(count):
        shutil.copy(data.head_path(HEADS[n % len(HEADS)]), scans / f"{n:04}.nii.gz")
    theirs = statistics.mean(_n4_atropos(name, peer_python) for name in HEADS) if peer_python else None
    for device in ["cpu", "cuda"] if visible_gpus() else ["cpu"]:  # compiles
        command("brain-tissue", *sorted(scans.iterdir())[: len(HEADS)], "-o", out, "--device", device)
        shutil.rmtree(out)
    for options in variants:
        seconds, memory = command("brain-tissue", scans, "-o", out, *options.split())
        devices = Counter(json.loads(path.read_bytes())["device"] for path in out.glob("*/run.json"))
        beside = f", {theirs * count / seconds:.0f}× N4 + Atropos at {theirs:.1f} s" if theirs else ""
        print(f"{count} heads {options}: {seconds:.1f} s, {count / seconds:.2f} a second{beside}")
        print(
            f"  {dict(devices)}; {memory}; again, {command('brain-tissue', scans, '-o', out)[0]:.2f} s",
            flush=True,
        )
        shutil.rmtree(out)


def _n4_atropos(name: str, peer_python: str) -> float:
    scan = imgpipe.read(data.head_path(name))
    mask = imgpipe.run("brain-tissue", image=scan, device="cpu")["mask"].data
    return float(
        peers.ask(peer_python, "n4_atropos", image=scan.data, mask=mask, spacing=scan.spacing)["seconds"]
    )


def small_cases(folder: Path, count: int) -> None:
    """Overhead is all but the pipeline's steps: start-up, files, pictures, Dask and the report."""
    sample, chance = data.nuclei_sample()[0], np.random.default_rng(0)
    scans, out, pipeline = folder / f"small-{count}", folder / "out", folder / "light.yaml"
    scans.mkdir()
    pipeline.write_text(LIGHT)
    for n, (y, x) in enumerate(chance.integers(0, len(sample) - 64, (count, 2))):
        tifffile.imwrite(scans / f"{n:05}.tif", sample[y : y + 64, x : x + 64])
    seconds, memory = command(pipeline, scans, "-o", out, "--workers", thread_count())
    again, _ = command(pipeline, scans, "-o", out)
    timings = (json.loads(path.read_bytes())["timings"] for path in out.glob("*/run.json"))
    in_steps = sum(time for each in timings for name, time in each.items() if not name.startswith("("))
    overhead = (seconds * thread_count() - in_steps) / count
    print(f"{count:,} cases of 64²: {seconds:.1f} s, {1000 * seconds / count:.2f} ms each")
    print(f"  overhead {1000 * overhead:.1f} ms of a core each; {memory}")
    print(f"  again, {again:.2f} s or 1/{seconds / again:.0f}", flush=True)
    shutil.rmtree(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="a Python that has the packages in peers.txt")
    parser.add_argument("--heads", type=int, default=150)
    parser.add_argument("--small", type=int, nargs="*", default=[1_000, 10_000])
    parser.add_argument("--options", action="append", help="for the heads, as in --options='--device cuda'")
    options = parser.parse_args()
    print(f"{thread_count()} CPU threads", *(gpu.name for gpu in visible_gpus()), sep="; ")
    with tempfile.TemporaryDirectory() as folder:
        if options.heads:
            heads(Path(folder), options.heads, options.options or [""], options.peers)
        for count in options.small:
            small_cases(Path(folder), count)


if __name__ == "__main__":
    main()
