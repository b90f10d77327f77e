"""The built-in pipelines, from Python and from the command line, each on a small and a large input."""

import importlib.util
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import imgpipe
from benchmarks import data, glyph_peer, nuclei_peers, peers
from benchmarks.command import run_pipeline
from benchmarks.survey.clock import Timing, peer_seconds, typical_seconds
from benchmarks.survey.scenes import SCENES
from benchmarks.survey.stages import image_in
from imgpipe import Image, samples
from imgpipe.compute import Device
from imgpipe.stages import find_stage

_HEAD_SPACINGS = {"small": "2.3 mm", "large": "0.83 mm"}
_GLYPH_COUNTS = {"small": 501, "large": 30_001}


class Case(NamedTuple):
    pipeline: str
    title: str
    inputs: dict[str, Any]
    peer: str = ""
    peer_seconds: Callable[[float], float] | None = None  # given ours


def cases(scenes: Iterable[str], peer_python: str | None) -> Iterator[Case]:
    for name in scenes:
        image = image_in(SCENES[name](), "image")
        radius = find_stage("object_size")(image)["radius"][0] or 4
        textbook = partial(peer_seconds, partial(nuclei_peers.textbook, image.data, radius))
        yield Case("nuclei", name, {"image": image}, "skimage", textbook)
    for size, spacing in _HEAD_SPACINGS.items():
        yield from _heads(size, spacing, peer_python)
    for size, count in _GLYPH_COUNTS.items():
        stack = samples.glyphs(count, seed=7)
        # The peer's features alone, with no classifier.
        loop = partial(peer_seconds, partial(glyph_peer.features, 255 - stack.data))
        model = imgpipe.run("glyphs-train", glyphs=stack, device="cpu")["model"]
        yield Case("glyphs-train", size, {"glyphs": stack}, "scipy", loop)
        yield Case("glyphs", size, {"glyphs": stack, "model": model}, "scipy", loop)


def _heads(size: str, spacing: str, peer_python: str | None) -> Iterator[Case]:
    head = find_stage("resample")(imgpipe.read(data.head_path("colin27")), spacing)
    brain = find_stage("brain_mask")(head).data

    def ants(_: float) -> float:
        return peers.ask(peer_python, "n4_atropos", image=head.data, mask=brain, spacing=head.spacing)[
            "seconds"
        ]

    yield Case("brain-tissue", size, {"image": head}, *(("ants", ants) if peer_python else ()))
    if importlib.util.find_spec("SimpleITK"):
        negative = head.with_data(np.where(head.data > 5, head.data.max() - head.data, 0))
        yield Case(
            "brain-tissue-t1-t2", size, {"image": head, "t2": data.moved(negative, (3, -2, 4), (2, 1, -3))}
        )
    for pipeline in "lesion", "refine":
        yield Case(pipeline, size, {"image": data.with_lesion(head, brain, 2, seed=11)[0]})


def in_python(case: Case, device: Device) -> tuple[Timing, dict[str, float]]:
    """From host memory and back, with the time of each step."""
    run = partial(imgpipe.run, case.pipeline, device=device, **case.inputs)
    seconds = typical_seconds(run)
    timing = Timing(seconds, case.peer, case.peer_seconds(seconds)) if case.peer_seconds else Timing(seconds)
    return timing, dict(run().seconds)


def as_command(case: Case, device: str, repeats: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        paths = {key: Path(name, key + _suffix(value)) for key, value in case.inputs.items()}
        for key, path in paths.items():
            imgpipe.write(case.inputs[key], path)
        (_, first), *others = paths.items()
        options = [part for key, path in others for part in ("-i", f"{key}={path}")]

        def once() -> float:
            shutil.rmtree(out := Path(name, "out"), ignore_errors=True)
            return run_pipeline(case.pipeline, first, *options, "-o", out, "--device", device).seconds

        return statistics.median(once() for _ in range(repeats))


def small_cohort(*options: object) -> float:
    """Sixteen small images, which should not wait for workers or a GPU unless they are asked for."""
    with tempfile.TemporaryDirectory() as name:
        image = image_in(SCENES["small-2d"](), "image")
        (images := Path(name, "images")).mkdir()
        for number in range(16):
            imgpipe.write(image, images / f"{number}.tif")
        return run_pipeline("nuclei", images, "-o", Path(name, "out"), *options).seconds


def _suffix(value: Any) -> str:
    return ".npz" if not isinstance(value, Image) or value.is_stack else ".nii.gz" if value.unit else ".tif"
