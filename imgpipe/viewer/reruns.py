"""Run a pipeline again after a change, and prepare whatever must be redrawn. No window is touched here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import psutil

from imgpipe.compute import Device
from imgpipe.compute.devices import choose_device
from imgpipe.compute.interrupts import interrupted_when, stop_if_unwanted
from imgpipe.engine.cache import Cache, keys_of
from imgpipe.engine.evaluate import Trace, evaluate_to_host, on_host
from imgpipe.engine.inputs import load_inputs, workload
from imgpipe.errors import ImgpipeError, ImplausibleError, collect_warnings, explain
from imgpipe.pipeline import Link, Pipeline, Plan
from imgpipe.values import Image, Table, Value
from imgpipe.viewer.layers import LayerData, layers_of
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
    ) -> "Request":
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
    """Call `run` from one thread. Setting `newest`, from any, stops an older run."""

    def __init__(self, device: str) -> None:
        self.newest: Request | None = None
        self.step = ""  # that is running
        self._device, self._cache = device, Cache(int(_SHARE_OF_MEMORY * psutil.virtual_memory().total))
        self._chosen: tuple[str, Device] | None = None  # for the first input with this key

    def stop(self, *_: object) -> None:
        self.newest = None

    def run(self, request: Request) -> Outcome:
        outcome, self.step = Outcome(), ""

        def is_unwanted() -> bool:
            # A step that the newer request needs as well is finished, and it finds that in the cache.
            newest, step = self.newest, self.step
            return newest is not request and not (
                newest and step and newest.keys.get(step) == request.keys[step]
            )

        with interrupted_when(is_unwanted):
            stop_if_unwanted()
            self._cache.turn_to(request.keys)
            try:
                values = self._evaluate(request, outcome.trace)
            except (Exception, SystemExit) as error:  # a user's stage may call sys.exit
                outcome.error, outcome.failed_step = explain(error), self.step
                values = self._salvage(request, outcome, error)
            self.step = ""
            for title, link in request.plan.outputs.items():
                stop_if_unwanted()
                try:
                    if title in values:
                        # What a step rejected must not pass for its result.
                        key = "" if link.source == outcome.failed_step else _key(request.keys, link)
                        outcome.shown[title] = Shown(key, _content(request, title, values[title]))
                except ImgpipeError as error:
                    outcome.error = outcome.error or f"'{title}' cannot be shown. {error}"
        outcome.missing = [title for title in request.plan.outputs if title not in outcome.shown]
        return outcome

    def _begin(self, step: str) -> None:
        self.step = step
        stop_if_unwanted()

    def _evaluate(self, request: Request, trace: Trace) -> dict[str, Value]:
        with collect_warnings() as trace.warnings:
            inputs = load_inputs(
                request.plan, {name: source.image for name, source in request.sources.items()}
            )
        first = request.keys[next(iter(inputs))]
        if not self._chosen or self._chosen[0] != first:
            self._chosen = first, choose_device(self._device, workload(inputs))
        trace.device = self._chosen[1]
        try:
            return evaluate_to_host(request.plan, inputs, trace, self._begin, self._cache)
        finally:
            self._chosen = first, trace.device  # an image that did not fit the GPU stays on the CPU

    def _salvage(self, request: Request, outcome: Outcome, error: BaseException) -> dict[str, Value]:
        """What was made before the error shows what led to it."""
        rejected = error.rejected if isinstance(error, ImplausibleError) else None
        values: dict[str, Value] = {}
        for title, link in request.plan.outputs.items():
            if entry := self._cache.get(link.source, outcome.trace.device):
                values[title] = on_host(entry.values[link])
            elif isinstance(rejected, Image) and (link.source, link.kind) == (
                outcome.failed_step,
                rejected.kind,
            ):
                values[title] = on_host(rejected)
        return values


def _content(request: Request, title: str, value: Value) -> list[LayerData] | Table:
    if isinstance(value, Table):
        return value
    space = request.space or Space(request.sources[next(iter(request.plan.inputs))].image)
    return layers_of(Source.of(title, value), space, title)
