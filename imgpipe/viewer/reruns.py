"""Run a pipeline again after a change, and prepare whatever must be redrawn. No window is touched here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from imgpipe.compute import Device
from imgpipe.compute.devices import choose_device
from imgpipe.compute.interrupts import Interruption, stop_if_interrupted
from imgpipe.compute.memory import memory_limit
from imgpipe.engine.cache import Cache, keys_of
from imgpipe.engine.evaluate import Trace, evaluate_with_fallback, on_host
from imgpipe.engine.inputs import load_inputs, workload
from imgpipe.engine.sizing import fits_whole
from imgpipe.errors import DataError, ImgpipeError, ImplausibleError, collect_warnings, explain
from imgpipe.pipeline import Link, Pipeline, Plan
from imgpipe.values import Image, Model, Table, Value
from imgpipe.viewer.layers import LayerData, drawable, layers_of
from imgpipe.viewer.sources import Source
from imgpipe.viewer.space import Space

_SHARE_OF_MEMORY = 0.25


@dataclass(frozen=True)
class Request:
    plan: Plan  # its outputs are only what must be redrawn, by title
    sources: Mapping[str, Source]
    space: Space | None
    keys: Mapping[str, str]

    @classmethod
    def of(
        cls,
        pipeline: Pipeline,
        sources: Mapping[str, Source],
        space: Space | None,
        wanted: Mapping[str, Link],
        is_shown: Callable[[str, str], bool],
    ) -> Request:
        """`is_shown` says whether a title already shows the result with that key."""
        # Outputs that are not shown run too, since their steps may fail the case.
        outputs = {f".{name}": link for name, link in pipeline.outputs.items()}
        planned = replace(pipeline, outputs={**outputs, **wanted}).plan(sources)
        keys = keys_of(planned, sources)
        stale = {title: link for title, link in wanted.items() if not is_shown(title, _key(keys, link))}
        return cls(replace(planned, outputs=stale), sources, space, keys)


def _key(keys: Mapping[str, str], link: Link) -> str:
    return keys[link.source] + link.result


class Shown(NamedTuple):
    key: str
    content: list[LayerData] | Table


@dataclass
class Outcome:
    trace: Trace = field(default_factory=Trace)
    shown: dict[str, Shown] = field(default_factory=dict)  # by title
    missing: list[str] = field(default_factory=list)  # titles left without a result by the error
    error: str = ""
    failed_step: str = ""


class Reruns:
    """Call `run` from one thread, and `want` from any."""

    def __init__(self, device: str) -> None:
        self.step = ""  # that is running
        self._device, self._cache = device, Cache(int(_SHARE_OF_MEMORY * memory_limit()))
        self._chosen: tuple[str, Device] | None = None  # for the first input with this key
        self._wanted: Request | None = None
        self._running: tuple[Request, Interruption] | None = None

    def want(self, request: Request | None) -> None:
        """Any other run stops. It first finishes a step that this one needs too, which the cache keeps."""
        self._wanted = request
        self._interrupt_if_unwanted()

    def run(self, request: Request) -> Outcome:
        outcome, interruption = Outcome(), Interruption()
        self.step, self._running = "", (request, interruption)
        with interruption.heeded():
            self._begin("")
            self._cache.turn_to(request.keys)
            try:
                values = self._evaluate(request, outcome.trace)
            except (Exception, SystemExit) as error:  # a user's stage may call sys.exit
                outcome.error, outcome.failed_step = explain(error), self.step
                values = self._salvage(request, outcome, error)
            for title, value in values.items():
                self._begin("")
                link = request.plan.outputs[title]
                # What a step rejected must not pass for its result.
                key = "" if link.source == outcome.failed_step else _key(request.keys, link)
                try:
                    outcome.shown[title] = Shown(key, _content(request, title, value))
                except ImgpipeError as error:
                    outcome.error = outcome.error or f"'{title}' cannot be shown. {error}"
        outcome.missing = [title for title in request.plan.outputs if title not in outcome.shown]
        return outcome

    def _begin(self, step: str) -> None:
        self.step = step
        self._interrupt_if_unwanted()
        stop_if_interrupted()

    def _interrupt_if_unwanted(self) -> None:
        if running := self._running:
            (request, interruption), wanted, step = running, self._wanted, self.step
            is_shared = wanted and step in request.keys and wanted.keys.get(step) == request.keys[step]
            if wanted is not request and not is_shared:
                interruption.request()

    def _evaluate(self, request: Request, trace: Trace) -> dict[str, Value]:
        lazy = [source for source in request.sources.values() if source.is_lazy]
        if lazy and not request.plan.outputs:
            return {}
        for source in lazy:
            if not fits_whole(source.image.data.size):
                raise DataError(
                    f"'{source.name}' is too large to run in the panel. Open a coarser level of it, "
                    "or use `imgpipe run`, which takes it in chunks."
                )
        with collect_warnings() as trace.warnings:
            inputs = load_inputs(
                request.plan, {name: source.image for name, source in request.sources.items()}
            )
        first = request.keys[next(iter(inputs))]
        if not self._chosen or self._chosen[0] != first:
            self._chosen = first, choose_device(self._device, workload(inputs, request.plan))
        trace.device = self._chosen[1]
        try:
            return evaluate_with_fallback(request.plan, inputs, trace, self._begin, self._cache)
        finally:
            self._chosen = first, trace.device  # an image that did not fit the GPU stays on the CPU

    def _salvage(self, request: Request, outcome: Outcome, error: BaseException) -> dict[str, Value]:
        """What was made before the error shows what led to it."""
        rejected = error.rejected if isinstance(error, ImplausibleError) else None
        values: dict[str, Value] = {}
        failed = outcome.failed_step
        for title, link in request.plan.outputs.items():
            if entry := self._cache.get(link.source, outcome.trace.device):
                values[title] = on_host(entry.values[link])
            elif isinstance(rejected, Image) and (link.source, link.kind) == (failed, rejected.kind):
                values[title] = on_host(rejected)
        return values


def _content(request: Request, title: str, value: Value) -> list[LayerData] | Table:
    if isinstance(value, Table):
        return value
    if isinstance(value, Model):
        return value.summary()
    space = request.space or Space(request.sources[next(iter(request.plan.inputs))].image)
    return layers_of(Source.of(title, drawable(value)), space, title)
