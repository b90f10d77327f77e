"""Each stage by itself: called from Python, and as a pipeline of one step from the command line."""

import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import imgpipe
from benchmarks.command import run_pipeline, run_python
from benchmarks.survey.clock import Timing, peer_seconds, typical_seconds
from benchmarks.survey.rivals import Job, library
from benchmarks.survey.scenes import Scene
from imgpipe import Image
from imgpipe.compute import Device, to_device
from imgpipe.compute.devices import wait_for
from imgpipe.stages import find_stage

_LABELS = "labels", "truth", "markers", "seeds"
_FIRST_AXES = {"channels": "channel", "memberships": "class", "glyphs": "item", "features": "item"}


def image_in(scene: Scene, name: str) -> Image:
    data, first = scene[name], [_FIRST_AXES[name]] if name in _FIRST_AXES else []
    kinds: dict[str, Any] = {"memberships": "memberships", **dict.fromkeys(_LABELS, "labels")}
    kind = "mask" if data.dtype == bool else kinds.get(name, "intensity")
    return Image(data, kind=kind, axes=(*first, *"zyx"[len(first) - data.ndim :]))


def arguments_of(job: Job, scene: Scene, image: Callable[[str], Any]) -> dict[str, Any]:
    rank = scene["image"].ndim
    given = job.given | ({"start": [3] * rank, "stop": [-3] * rank} if job.stage == "crop" else {})
    for name, port in find_stage(job.stage).ports.items():
        if name in given or not port.optional:
            source = given.get(name, name)
            given[name] = list(map(image, source)) if isinstance(source, list) else image(source)
    return given


def on_device(scene: Scene, device: Device) -> Scene:
    return {name: to_device(array, device) for name, array in scene.items()}


def finished(work: Callable[[], Any], device: Device) -> Callable[[], Any]:
    return lambda: (work(), wait_for(device))


def in_python(job: Job, scene: Scene, device: Device) -> Timing:
    """With the arrays already on the device."""
    call = partial(find_stage(job.stage), **arguments_of(job, scene, partial(image_in, scene)))
    seconds = typical_seconds(finished(call, device))
    peers = {}
    for name, module in _libraries(job, scene, device):
        call = partial(job.peers[name], module, SimpleNamespace(**scene))
        try:
            peers[name] = peer_seconds(finished(call, device), seconds, compiles=device == "cuda")
        except Exception as error:  # not every library has every function, or takes every type
            print(f"{job.title}: no time for {name}: {error!r:.100}", file=sys.stderr)
    return Timing.beside_fastest(seconds, peers)


def as_command(job: Job, scene: Scene, device: Device, repeats: int) -> Timing:
    """From TIFF to TIFF, beside a script that does as much with the library that is fastest in Python."""
    peer = in_python(job, on_device(scene, device), device).peer
    with tempfile.TemporaryDirectory() as name:
        folder, inputs = Path(name), dict[str, Image]()

        def saved(source: str) -> str:
            inputs[source] = image_in(scene, source)
            imgpipe.write(inputs[source], folder / _file_of(source, inputs[source]))
            return source

        step = {"use": job.stage, **arguments_of(job, scene, saved)}
        (folder / "one.yaml").write_text(_pipeline_of(step, inputs))
        first, *others = (f"{source}={folder / _file_of(source, each)}" for source, each in inputs.items())
        options = first.partition("=")[2], *(part for each in others for part in ("-i", each))

        def ours() -> float:
            shutil.rmtree(folder / "out", ignore_errors=True)
            chosen = "auto" if device == "cpu" else device
            return run_pipeline(
                folder / "one.yaml", *options, "-o", folder / "out", "--device", chosen
            ).seconds

        def theirs() -> float:
            return run_python("-m", "benchmarks.survey.script", job.title, peer, device, folder).seconds

        seconds = statistics.median(ours() for _ in range(repeats))
        return (
            Timing(seconds, peer, statistics.median(theirs() for _ in range(repeats)))
            if peer
            else Timing(seconds)
        )


def _libraries(job: Job, scene: Scene, device: Device) -> Iterator[tuple[str, Any]]:
    return ((name, module) for name in job.peers if (module := library(name, device, scene["image"])))


def _file_of(name: str, image: Image) -> str:
    return f"{name}.npz" if image.is_stack else f"{name}.tif"


def _pipeline_of(step: Mapping[str, Any], inputs: Mapping[str, Image]) -> str:
    kinds = {name: "stack" if image.is_stack else image.kind for name, image in inputs.items()}
    results: Sequence[str] = list(find_stage(step["use"]).results)
    outputs = {"result": f"step.{results[0]}" if results[0] else "step"}
    return json.dumps({"version": 1, "inputs": kinds, "steps": {"step": step}, "outputs": outputs})
