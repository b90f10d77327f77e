"""Images larger than memory: `nuclei` from Zarr to Zarr, chunks beside the whole, and dask-image."""

import argparse
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import imgpipe
from benchmarks import data
from benchmarks.command import run_pipeline
from benchmarks.timing import median_seconds, timed
from imgpipe.chunks import Box, Source

LABEL = (
    "version: 1\ninputs: {mask: mask}\nsteps: {found: {use: label, mask: mask}}\noutputs: {labels: found}\n"
)


def mirrored(tile: np.ndarray, shape: tuple[int, ...]) -> imgpipe.Image:
    """A lazy image of any size."""
    places = [
        np.pad(np.arange(n), (0, max(0, edge - n)), "symmetric")
        for n, edge in zip(tile.shape, shape, strict=True)
    ]

    def read(box: Box) -> np.ndarray:
        piece = tile
        for axis in reversed(range(tile.ndim)):
            piece = piece.take(places[axis][box[axis]], axis)
        return piece

    return imgpipe.Image(Source(read, shape, tile.dtype), axes=tuple("zyx"[-tile.ndim :]))


def command(path: Path, *options: str) -> tuple[float, float, dict]:
    """The time of a whole run, the peak memory of all its processes in GB, and its record."""
    usage = run_pipeline("nuclei", path, "-o", out := path.with_name("out"), *options)
    record = json.loads(next(out.glob("*/run.json")).read_bytes())
    shutil.rmtree(out)
    return usage.seconds, usage.peak / 1e9, record


def scaling(folder: Path, edges: list[int], options: list[str]) -> None:
    for edge in edges:
        imgpipe.write(mirrored(data.nuclei_volume()[0], (edge,) * 3), path := folder / "volume.ome.zarr")
        seconds, memory, record = command(path, *options)
        print(
            f"{edge}³, {edge**3 / 1e9:.2f} Gvoxel, {record['rows']['objects']:,} objects: "
            f"{seconds:.1f} s, {edge**3 / seconds / 1e6:.0f} Mvoxel/s, {memory:.2f} GB"
        )
        print(" ", ", ".join(f"{step} {each:.1f}" for step, each in record["timings"].items() if each > 0.05))
        shutil.rmtree(path)


def beside_the_whole(folder: Path, device: str) -> None:
    volume, plane = data.nuclei_volume()[0], data.nuclei_sample()[0]
    for tile, shape, edges in (volume, (384,) * 3, (192, 128, 96)), (plane, (8192,) * 2, (2048, 1024, 512)):
        imgpipe.write(mirrored(tile, shape), path := folder / "fits.ome.zarr")
        for edge in None, *edges:
            options = ["--device", device, *(["--chunks", str(edge)] if edge else [])]
            seconds, memory, _ = sorted((command(path, *options) for _ in range(3)), key=lambda run: run[0])[
                1
            ]
            if not edge:
                whole = seconds
            print(f"{shape}, chunks of {edge}: {seconds:.2f} s, {seconds / whole:.2f}×, {memory:.2f} GB")


def components(folder: Path) -> None:
    import dask.array
    from dask_image import ndmeasure

    (pipeline := folder / "label.yaml").write_text(LABEL)
    mask = data.mirrored_to(data.nuclei_volume()[1] > 0, 512)
    for edge in 256, 171:
        ours = partial(imgpipe.run, pipeline, mask=mask, chunks=edge, device="cpu")
        theirs, (_, count) = timed(lambda: dask.compute(*ndmeasure.label(dask.array.from_array(mask, edge))))  # noqa: B023
        seconds = median_seconds(ours, 3)
        assert ours()["labels"].data.max() == count
        print(
            f"Labels, chunks of {edge}: {seconds:.2f} s, dask-image {theirs:.2f} s, {theirs / seconds:.1f}×"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["fits", "components", "scaling"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--edges", type=int, nargs="+", default=[585, 1260], help="Of the cubes that scale.")
    parser.add_argument("--chunks", default="210", help="The edge of their chunks.")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for part in chosen.parts or ["fits", "components", "scaling"]:
            if part == "scaling":
                scaling(Path(name), chosen.edges, ["--device", chosen.device, "--chunks", chosen.chunks])
            else:
                beside_the_whole(Path(name), chosen.device) if part == "fits" else components(Path(name))
