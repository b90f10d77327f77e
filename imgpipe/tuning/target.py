"""Which output a search aims at, with which parameters and metric."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from imgpipe.compute import Device
from imgpipe.compute.devices import choose_device
from imgpipe.engine.evaluate import Trace, evaluate
from imgpipe.engine.sizing import Demand
from imgpipe.errors import ImgpipeError, UsageError, notice, suggest
from imgpipe.pipeline import Pipeline
from imgpipe.tuning.scoring import Scoring
from imgpipe.values import Image


def target_of(pipeline: Pipeline, output: str | None, givens: Iterable[Collection[str]]) -> Pipeline:
    """The pipeline with that output alone, and the tunables that can affect it with any of these inputs."""
    fitting = [
        key for kind in ("labels", "mask") for key, link in pipeline.outputs.items() if link.kind == kind
    ]
    if not fitting:
        raise UsageError(
            f"{pipeline.name} has no labels or mask among its outputs, so there is nothing to score."
        )
    if output is not None and output not in fitting:
        raise UsageError(f"'{output}' is no output of labels or a mask. {suggest(output, fitting)}")
    if not pipeline.tunables:
        raise UsageError(
            f"{pipeline.path} names nothing to tune. "
            f"Add a block such as `tune: {{STEP.sigma: {{low: 1, high: 4}}}}`."
        )
    output = output or fitting[0]
    target = replace(pipeline, outputs={output: pipeline.outputs[output]})
    distinct = {frozenset(given) & frozenset(pipeline.inputs) for given in givens}
    needed = {step.name for given in distinct for step in target.plan(given).steps}
    tunables = {name: each for name, each in pipeline.tunables.items() if name.rpartition(".")[0] in needed}
    if not tunables:
        raise UsageError(f"No parameter in the tune: block affects the output '{output}'.")
    if idle := [name for name in pipeline.tunables if name not in tunables]:
        notice(f"Not tuning {', '.join(idle)}, which cannot affect '{output}'.")
    return replace(target, tunables=tunables)


def settled_scoring(
    target: Pipeline, scoring: Scoring, inputs: Mapping[str, Image], truth: Image
) -> tuple[Scoring, bool]:
    """With its metric chosen by a first run, and whether the output lay on the first input's grid."""
    (link,) = target.outputs.values()
    try:
        (output,) = evaluate(target.plan(inputs), inputs, Trace()).values()
    except ImgpipeError:  # other parameters may do better
        return scoring.settled(link.kind == "mask", truth), False
    assert isinstance(output, Image)
    is_on_grid = output.shape == next(iter(inputs.values())).shape
    return scoring.settled(link.kind == "mask" or bool(output.names), truth), is_on_grid


def device_for(requested: str, demand: Demand) -> Device:
    """One for all trials, since the two can differ in the last digits."""
    return choose_device(requested, demand.cases * demand.voxels * demand.is_large)
