"""The one evaluator: it runs a plan in this process, on one device."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from imgpipe.compute import Device
from imgpipe.compute.devices import wait_for
from imgpipe.compute.gpus import gpu_fault, release_gpu_memory
from imgpipe.engine.cache import Entry, Store
from imgpipe.errors import DataError, ImgpipeError, ImplausibleError, collect_warnings, describe_fault
from imgpipe.pipeline import Link, Plan, Step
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
    inputs: Mapping[str, Value],
    trace: Trace,
    on_step: Callable[[str], None] = lambda name: None,
    cache: Store | None = None,
) -> dict[str, Value]:
    """The outputs, still on the trace's device. Any other array not cached is freed after its last use.

    Only steps that are not in the cache are run, announced and timed.
    """

    def upload(name: str) -> Entry:
        return Entry({Link(name, "", plan.inputs[name]): _on(inputs[name], trace.device)})

    def compute(step: Step) -> Entry:
        on_step(step.name)
        # A user's stage may write into its arguments, which the cache must keep as they are.
        protected = cache is not None and not step.stage.built_in
        return _run_step(
            step, {link: _copy(values[link]) for link in step.needs()} if protected else values, trace
        )

    def obtain(name: str, make: Callable[[], Entry]) -> Mapping[Link, Value]:
        entry = cache.get(name, trace.device) if cache else None
        if entry:
            trace.warnings += entry.warnings
        else:
            entry = make()
            if cache:
                cache.put(name, trace.device, entry)
        for value in entry.values.values():
            trace.note(value)
        return entry.values

    uses = Counter(link for step in plan.steps for link in step.needs()) + Counter(plan.outputs.values())
    values: dict[Link, Value] = {}
    for name in inputs:
        values |= obtain(name, partial(upload, name))
    for step in plan.steps:
        values |= obtain(step.name, partial(compute, step))
        uses.subtract(step.needs())
        values = {link: value for link, value in values.items() if uses[link] > 0}
    outputs = {name: values[link] for name, link in plan.outputs.items()}
    if any(link.kind in _REGIONS for link in plan.outputs.values()):
        trace.regions.clear()
        for value in reversed(outputs.values()):
            trace.note(value)
    return outputs


def _run_step(step: Step, values: Mapping[Link, Value], trace: Trace) -> Entry:
    linked = {
        name: [values[link] for link in links] if step.stage.ports[name].many else values[links[0]]
        for name, links in step.links.items()
    }
    start, earlier_warnings = time.perf_counter(), len(trace.warnings)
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
            fault = describe_fault(error, step.stage.file)
            advice = " If it takes only NumPy arrays, declare it with gpu=False." * (
                trace.device == "cuda" and step.stage.gpu
            )
            raise DataError(f"Step '{step.name}' failed in {fault}{advice}") from error
        finally:
            trace.seconds[step.name] = time.perf_counter() - start
            trace.warnings += [f"Step '{step.name}': {warning}" for warning in warnings]
    made = {Link(step.name, name, step.results[name]): value for name, value in results.items()}
    return Entry(made, tuple(trace.warnings[earlier_warnings:]))


def _copy(value: Value) -> Value:
    return replace(value, data=value.data.copy("K")) if isinstance(value, Image) else deepcopy(value)


def _from_step(step: Step, error: Exception) -> str:
    """A stage cannot know its step's name, so its advice says STEP."""
    return f"Step '{step.name}': {error}".replace("STEP.", f"{step.name}.")


def evaluate_with_fallback(
    plan: Plan,
    inputs: Mapping[str, Value],
    trace: Trace,
    on_step: Callable[[str], None] = lambda name: None,
    cache: Store | None = None,
    download: bool = True,
) -> dict[str, Value]:
    """What the GPU cannot do is done again on the CPU, with a warning."""
    earlier_warnings = len(trace.warnings)
    try:
        with _launching if trace.device == "cuda" else nullcontext():
            outputs = evaluate(plan, inputs, trace, on_step, cache)
        return {name: on_host(value) if download else value for name, value in outputs.items()}
    except Exception as error:
        if trace.device == "cpu" or not (fault := gpu_fault(error)):
            raise
    trace.device, trace.regions, outputs = "cpu", {}, {}
    trace.warnings[earlier_warnings:] = [f"{fault}, so it ran on the CPU."]
    if cache:
        cache.clear()
    release_gpu_memory()
    return evaluate(plan, inputs, trace, on_step, cache)


def evaluate_resident(plan: Plan, inputs: Mapping[str, Value], trace: Trace) -> dict[str, Value]:
    """For a caller whose arrays are on the GPU, and who expects the results there."""
    try:
        return evaluate(plan, inputs, trace)
    except Exception as error:
        if not (fault := gpu_fault(error)):
            raise
    raise DataError(f'{fault}. Try device="cpu".')


def on_host(value: Value) -> Value:
    return _on(value, "cpu")


def _on(value: Value, device: Device) -> Value:
    return value.on(device) if isinstance(value, Image) else value
