"""`imgpipe.run`: one case, in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from imgpipe.compute import Device, device_of
from imgpipe.compute.devices import choose_device
from imgpipe.engine.evaluate import Trace, evaluate_resident, evaluate_with_fallback
from imgpipe.engine.inputs import images_among, load_inputs, workload
from imgpipe.errors import collect_warnings, suggest, warn
from imgpipe.pipeline import load_pipeline
from imgpipe.values import Value


@dataclass(frozen=True, eq=False)
class Result(Mapping[str, Any]):
    """A pipeline's outputs by name: Images, Tables and Models."""

    outputs: Mapping[str, Value]
    device: Device
    seconds: Mapping[str, float]  # for each step
    warnings: tuple[str, ...]

    def __getitem__(self, name: str) -> Any:
        if name not in self.outputs:
            raise KeyError(f"There is no output '{name}'. {suggest(name, self.outputs)}")
        return self.outputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.outputs)

    def __len__(self) -> int:
        return len(self.outputs)


def run(
    pipeline: str | PathLike[str],
    /,
    *,
    device: str = "auto",
    params: Mapping[str, Any] | None = None,
    **inputs: Any,
) -> Result:
    """Run a pipeline on one case, and write nothing.

    Args:
        pipeline: A YAML file, or the name of a built-in.
        device: "auto", "cpu" or "cuda". Results are CuPy arrays only if an input was one and CUDA ran.
        params: Changes to parameters, as in `{"classes.m": 1.8}`.
        inputs: A path, an Image, an array or a Model for each of the pipeline's inputs.

    Raises:
        ImgpipeError: With the cause, if the pipeline or an input is wrong, or a result is implausible.
    """
    given = {name: source for name, source in inputs.items() if source is not None}
    plan = load_pipeline(pipeline, params).plan(given)
    choose_device(device, voxels=0)  # refuse a wrong device before reading anything
    trace = Trace()
    with collect_warnings() as trace.warnings:
        images = load_inputs(plan, given)
    resident = any(device_of(image.data) == "cuda" for image in images_among(images))
    trace.device = choose_device("cuda" if resident and device == "auto" else device, workload(images, plan))
    outputs = (evaluate_resident if resident else evaluate_with_fallback)(plan, images, trace)
    for warning in trace.warnings:
        warn(warning)
    return Result(outputs, trace.device, trace.seconds, tuple(trace.warnings))
