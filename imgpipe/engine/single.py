"""`imgpipe.run`: one case, with nothing saved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from typing import Any

from imgpipe.compute import Device, device_of
from imgpipe.compute.devices import choose_device
from imgpipe.compute.memory import available_memory
from imgpipe.engine.chunking import Chunking, as_lazy_image, finish, parse_edges
from imgpipe.engine.evaluate import Trace, evaluate_resident, evaluate_with_fallback
from imgpipe.engine.inputs import conform_inputs, images_among, open_inputs, workload
from imgpipe.engine.keywords import load_for
from imgpipe.errors import collect_warnings, suggest, warn
from imgpipe.values import Image, Value


@dataclass(frozen=True, eq=False, repr=False)
class Result(Mapping[str, Any]):
    """A pipeline's outputs by name: Images, Tables and Models."""

    outputs: Mapping[str, Value]
    device: Device
    seconds: Mapping[str, float]  # for each step
    warnings: tuple[str, ...]
    pipeline: str  # its name
    scan: Image  # the first input, which a notebook draws the outputs on

    def __repr__(self) -> str:
        return f"<Result of {self.pipeline} ({', '.join(self.outputs)})>"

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
    chunks: int | Sequence[int] | None = None,
    client: Any = None,
    **inputs: Any,
) -> Result:
    """Run a pipeline on one case, and write nothing.

    Args:
        pipeline: A YAML file, or the name of a built-in.
        device: "auto", "cpu" or "cuda". Results are CuPy arrays only if an input was one and CUDA ran.
        params: Changes to parameters, as in `{"classes.m": 1.8}`.
        chunks: The edge of the chunks to run in, or one for each axis. An image too large for memory runs in
            chunks anyway. Results too large for memory are lazy.
        client: A `dask.distributed.Client`, whose workers then share each random walker and level set. The
            device is theirs.
        inputs: A path, an Image, an array or a Model for each of the pipeline's inputs.

    Raises:
        ImgpipeError: With the cause, if the pipeline or an input is wrong, or a result is implausible.
    """
    loaded = load_for(run, pipeline, params)
    if client is not None:
        from imgpipe.engine.splitting import split_across

        with split_across(client, device):
            return run(
                pipeline,
                device="auto" if device == "cuda" else device,
                params=params,
                chunks=chunks,
                **inputs,
            )
    given = {name: source for name, source in inputs.items() if source is not None}
    plan = loaded.plan(given)
    choose_device(device, voxels=0)  # refuse a wrong device before reading anything
    trace, chunking = Trace(), Chunking(parse_edges(chunks))
    chunking.check(plan)
    with ExitStack() as lasting, collect_warnings() as trace.warnings:
        images = open_inputs(plan, given)
        scan = next(iter(images.values()))
        resident = any(device_of(image.data) == "cuda" for image in images_among(images))
        trace.device = choose_device(
            "cuda" if resident and device == "auto" else device, workload(images, plan)
        )
        if in_chunks := chunking.applies(plan, images, trace.device):
            lasting.enter_context(chunking.driving(images, trace.device, scratch=None))
        images = conform_inputs(plan, given, images, as_lazy_image if in_chunks else Image.loaded)
        outputs = (evaluate_resident if resident else evaluate_with_fallback)(plan, images, trace)
        if in_chunks:
            finish(outputs)
            home: Device = trace.device if resident else "cpu"
            outputs = {name: _loaded_if_small(value, home) for name, value in outputs.items()}
        else:
            scan = next(iter(images.values()))
    for warning in trace.warnings:
        warn(warning)
    return Result(outputs, trace.device, trace.seconds, tuple(trace.warnings), loaded.name, scan)


def _loaded_if_small(value: Value, device: Device) -> Value:
    if isinstance(value, Image) and value.data.nbytes < available_memory() / 4:
        return value.loaded().on(device)
    return value
