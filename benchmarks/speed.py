"""Time imgpipe: `python -m benchmarks.speed [--device cuda] [--peers PYTHON]`."""

import argparse
import importlib.util
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import imgpipe
from benchmarks import data, nuclei_peers, peers
from benchmarks.command import run_pipeline
from benchmarks.timing import median_seconds, peak_bytes, timed
from imgpipe.compute import Device, to_device
from imgpipe.compute.devices import wait_for
from imgpipe.compute.gpus import visible_gpus
from imgpipe.compute.threads import thread_count
from imgpipe.files import shipped
from imgpipe.ops.clustering.memberships import Rule
from imgpipe.stages import find_stage


@dataclass
class Bench:
    device: Device
    peer_python: str | None

    def seconds(self, work: Callable[[], Any]) -> float:
        return median_seconds(lambda: (work(), wait_for(self.device)))

    def peer(self, job: str, **arrays: Any) -> dict[str, Any]:
        return {"name": job, **peers.ask(self.peer_python, job, **arrays)} if self.peer_python else {}

    def segment(self, **images: imgpipe.Image) -> Callable[[], Any]:
        resident = {name: image.on(self.device) for name, image in images.items()}
        return partial(imgpipe.run, "brain-tissue", device=self.device, **resident)


def show(work: str, seconds: float, peer: dict[str, Any] | None = None, remark: str = "") -> None:
    beside = f"{peer['name']} {peer['seconds']:.3g} s, {peer['seconds'] / seconds:.1f}×" if peer else ""
    print(f"{work:44}{seconds * 1000:11.3f} ms  {beside:34}{remark}", flush=True)


def tissue_with_a_mask(bench: Bench) -> None:
    scan, truth = data.brainweb()
    peer = bench.peer("n4_atropos", image=scan.data, mask=truth > 0, spacing=scan.spacing)
    mask = scan.with_data(truth > 0, "mask")
    show("Tissue, BrainWeb, mask given", bench.seconds(bench.segment(image=scan, mask=mask)), peer)


def raw_heads(bench: Bench) -> None:
    for name in data.HEADS:
        scan, _ = data.head(name)
        shape = "×".join(map(str, scan.shape))
        # The peer has no brain extraction of its own, so it gets this mask for free.
        mask = imgpipe.run("brain-tissue", image=scan, device="cpu")["mask"].data
        peer = bench.peer("n4_atropos", image=scan.data, mask=mask, spacing=scan.spacing)
        show(f"Raw head, {name}", bench.seconds(bench.segment(image=scan)), peer, shape)
        for device in ["cpu"] if bench.device == "cpu" else ["cpu", "auto", "cuda"]:
            peaks: list[int] = []
            seconds = median_seconds(
                partial(_command, "brain-tissue", data.head_path(name), device, peaks), 5
            )
            show(f"  whole command, --device {device}", seconds, peer, f"{max(peaks) / 1e6:.0f} MB")


def first_run(bench: Bench) -> None:
    for pipeline, sample in ("brain-tissue", "colin27.nii.gz"), ("nuclei", "nuclei.tif"):
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(["IMGPIPE_CACHE", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"], empty)
            command = partial(_command, pipeline, shipped("data") / sample, bench.device, [], **caches)
            show(f"First {pipeline}, which compiles", timed(command)[0])


def _command(pipeline: str, path: Path, device: str, peaks: list[int], **settings: str) -> None:
    with tempfile.TemporaryDirectory() as out:
        peaks.append(run_pipeline(pipeline, path, "-o", out, "--device", device, **settings).peak)


def plain_fcm(bench: Bench) -> None:
    scan, truth = data.brainweb()
    values = scan.data[truth > 0].astype(np.float32)
    cluster = partial(imgpipe.ops.fuzzy_cmeans, to_device(values, bench.device))
    seconds, remark = bench.seconds(cluster), ""
    if peer := bench.peer("scikit_fuzzy", values=values):
        gap = np.abs(np.array(cluster().centres.tolist()) - peer["centres"]).max()
        memory = f"{peak_bytes(cluster) / 1e6:.0f} MB against {peer['bytes'] / 1e6:.0f}"
        remark = f"{memory}; centres within {gap:.1g}; the peer made {peer['passes']} passes"
    show(f"Plain FCM, {values.size:,} voxels", seconds, peer, remark)

    volume = to_device(np.resize(values, (1, 256, 256, 256)), bench.device)
    one_pass = partial(Rule(3, 2.0, (1.0,)).sums, volume, np.array([[40.0], [90], [130]]))
    show("One pass of FCM, 256³", median_seconds(one_pass, 99))
    show("  a copy of that volume", bench.seconds(volume.copy))


def watersheds(bench: Bench) -> None:
    edge = 192 if bench.device == "cpu" else 256
    heights, markers = data.smoothed_noise((edge,) * 3, 500)
    for image, job in (heights, "scikit_image"), (data.to_8_bit(heights), "simple_itk"):
        resident = (to_device(array, bench.device) for array in (image, markers))
        seconds = bench.seconds(partial(imgpipe.ops.watershed, *resident))
        peer = bench.peer(job, heights=image, markers=markers)
        show(f"Watershed, {edge}³ {image.dtype}", seconds, peer, f"{image.size / seconds / 1e9:.3f} Gvoxel/s")


def nuclei(bench: Bench) -> None:
    sample = data.nuclei_sample()[0]
    for image in data.mirrored_to(sample, 8192), data.mirrored_to(data.nuclei_volume()[0], 256), sample:
        shape = "×".join(map(str, image.shape))
        # From host memory and back, as the peers work.
        segment = partial(imgpipe.run, "nuclei", image=image, device=bench.device)
        seconds = median_seconds(segment, 5)
        show(f"Nuclei, {shape}", seconds, remark=f"{len(segment()['objects']):,} objects")
        if bench.device == "cuda":
            show(
                "  with the data on the device",
                bench.seconds(partial(segment, image=to_device(image, "cuda"))),
            )
        with tempfile.TemporaryDirectory() as folder:
            imgpipe.write(image, path := Path(folder, "image.tif"))
            peaks: list[int] = []
            whole = median_seconds(partial(_command, "nuclei", path, bench.device, peaks), 3)
            show("  whole command", whole, remark=f"{max(peaks) / 1e6:.0f} MB")
        radius = find_stage("object_size")(imgpipe.Image(image))["radius"][0]
        for peer in (nuclei_peers.same_steps, nuclei_peers.textbook) if bench.peer_python else ():
            theirs, (_, table) = timed(partial(peer, image, radius))
            show(
                "  beside",
                seconds,
                {"name": peer.__name__, "seconds": theirs},
                f"{len(table['label']):,} objects",
            )


def more_heads(bench: Bench) -> None:
    (t1, truth), (t2, _) = data.brainweb(), data.brainweb("t2")
    planted = data.with_lesion(t2, truth > 0, 1.8, seed=1)[0]
    show(
        "Lesion, BrainWeb T2",
        bench.seconds(partial(imgpipe.run, "lesion", image=planted, device=bench.device)),
    )
    if importlib.util.find_spec("SimpleITK"):
        pair = {"image": t1, "t2": data.moved(t2, (5, -4, 7), (6, -4, 3)), "device": bench.device}
        show("T1 and T2, BrainWeb", bench.seconds(partial(imgpipe.run, "brain-tissue-t1-t2", **pair)))


def main() -> None:
    parts = {
        part.__name__: part
        for part in (tissue_with_a_mask, plain_fcm, watersheds, raw_heads, more_heads, nuclei, first_run)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", help="a Python that has the packages in peers.txt")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    print(f"{thread_count()} CPU threads", *(gpu.name for gpu in visible_gpus()), sep="; ")
    for name in options.only:
        parts[name](Bench(options.device, options.peers))


if __name__ == "__main__":
    main()
