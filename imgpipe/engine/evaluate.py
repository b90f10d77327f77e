"""The one evaluator: it runs a plan in this process, on one device."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from imgpipe.compute import Device
from imgpipe.compute.devices import wait_for
from imgpipe.compute.gpus import gpu_fault, release_gpu_memory
from imgpipe.errors import DataError, ImgpipeError, ImplausibleError, collect_warnings
from imgpipe.pipeline import Link, Plan, Step
from imgpipe.stages.plugins import describe_fault
from imgpipe.values import Image, Value

_REGIONS = ("mask", "labels")
# Each launch gives up the GIL, so two threads that launch at once are slower than one after the other.
_launching = threading.RLock()


@dataclass
class Trace:
    """What a run leaves behind, even if it fails."""

    device: Device = "cpu"
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # A mask and labels for the picture: the first among the outputs, or else the latest made.
    regions: dict[str, Image] = field(default_factory=dict)

    def note(self, value: Any) -> None:
        if isinstance(value, Image) and value.kind in _REGIONS:
            self.regions[value.kind] = value


def evaluate(
    plan: Plan,
    inputs: Mapping[str, Image],
    trace: Trace,
    on_step: Callable[[str], None] = lambda name: None,
) -> dict[str, Value]:
    """The outputs, still on the trace's device. Every other array is freed after its last use."""
    uses = Counter(link for step in plan.steps for link in step.needs()) + Counter(plan.outputs.values())
    values: dict[Link, Value] = {
        Link(name, "", plan.inputs[name]): image.on(trace.device) for name, image in inputs.items()
    }
    for image in inputs.values():
        trace.note(image)
    for step in plan.steps:
        on_step(step.name)
        values |= _run_step(step, values, trace)
        uses.subtract(step.needs())
        values = {link: value for link, value in values.items() if uses[link] > 0}
    outputs = {name: values[link] for name, link in plan.outputs.items()}
    if any(link.kind in _REGIONS for link in plan.outputs.values()):
        trace.regions.clear()
        for value in reversed(outputs.values()):
            trace.note(value)
    return outputs


def _run_step(step: Step, values: Mapping[Link, Value], trace: Trace) -> dict[Link, Value]:
    linked = {
        name: [values[link] for link in links] if step.stage.ports[name].many else values[links[0]]
        for name, links in step.links.items()
    }
    start = time.perf_counter()
    with collect_warnings() as warnings:
        try:
            results = step.stage.run(linked, step.parameters)
            wait_for(trace.device)
        except ImplausibleError as error:
            trace.note(error.rejected)
            raise ImplausibleError(_from_step(step, error), error.rejected) from None
        except ImgpipeError as error:
            raise DataError(_from_step(step, error)) from None
        except Exception as error:
            if isinstance(error, MemoryError) and not gpu_fault(error):
                raise DataError(f"Step '{step.name}' ran out of memory.") from None
            if step.stage.built_in or gpu_fault(error):
                raise
            fault = describe_fault(error, step.stage.function.__code__.co_filename)
            advice = " If it takes only NumPy arrays, declare it with gpu=False." * (
                trace.device == "cuda" and step.stage.gpu
            )
            raise DataError(f"Step '{step.name}' failed in {fault}{advice}") from error
        finally:
            trace.seconds[step.name] = time.perf_counter() - start
            trace.warnings += [f"Step '{step.name}': {warning}" for warning in warnings]
    for value in results.values():
        trace.note(value)
    return {Link(step.name, name, step.results[name]): value for name, value in results.items()}


def _from_step(step: Step, error: Exception) -> str:
    """A stage cannot know its step's name, so its advice says STEP."""
    return f"Step '{step.name}': {error}".replace("STEP.", f"{step.name}.")


def evaluate_to_host(
    plan: Plan, inputs: Mapping[str, Image], trace: Trace, on_step: Callable[[str], None] = lambda name: None
) -> dict[str, Value]:
    """What the GPU cannot do is done again on the CPU, with a warning."""
    earlier_warnings = len(trace.warnings)
    try:
        with _launching if trace.device == "cuda" else nullcontext():
            outputs = evaluate(plan, inputs, trace, on_step)
        return _on_host(outputs)
    except Exception as error:
        if trace.device == "cpu" or not (fault := gpu_fault(error)):
            raise
    trace.device, trace.regions, outputs = "cpu", {}, {}
    trace.warnings[earlier_warnings:] = [f"{fault}, so it ran on the CPU."]
    release_gpu_memory()
    return evaluate(plan, inputs, trace, on_step)


def _on_host(outputs: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value.on("cpu") if isinstance(value, Image) else value for name, value in outputs.items()}
