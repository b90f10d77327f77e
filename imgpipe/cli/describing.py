"""The commands that describe things and run nothing."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from imgpipe.cli.options import load_with_settings
from imgpipe.compute.cache import cache_folder
from imgpipe.compute.devices import cuda_problem
from imgpipe.compute.gpus import visible_gpus
from imgpipe.compute.threads import thread_count
from imgpipe.errors import UsageError, plural, suggest
from imgpipe.pipeline import built_in_pipelines, load_pipeline
from imgpipe.pipeline.editing import as_yaml
from imgpipe.pipeline.schema import pipeline_schema
from imgpipe.stages import Port, Stage, all_stages, find_stage

ARGUMENT_HEADINGS = "Argument", "Takes", "Default", "Meaning"
_BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}


def show_plan(source: str, settings: Sequence[str]) -> None:
    pipeline = load_with_settings(source, settings)
    plan = pipeline.plan(pipeline.required)
    _console().print(f"{pipeline.name} is valid. {pipeline.description}")
    _table(
        ["Input", "Kind", "If not given"],
        [
            (name, declared.kind, str(declared.default or "required"))
            for name, declared in pipeline.inputs.items()
        ],
    )
    described = plan.resolved()["steps"]
    _table(
        ["Step", "Stage", "Runs on", "Arguments"],
        [
            (step.name, step.stage.name, devices_of(step.stage), _arguments(described[step.name]))
            for step in plan.steps
        ],
    )
    _table(["Output", "Kind", "From"], [(name, link.kind, str(link)) for name, link in plan.outputs.items()])
    running = {step.name for step in plan.steps}
    if idle := [step.name for step in pipeline.steps if step.name not in running]:
        _console().print(f"\nNo output needs these steps, so they do not run: {', '.join(idle)}.")
    if pipeline.tunables:
        _console().print(f"\nimgpipe tune may change: {', '.join(pipeline.tunables)}.")


def list_stages() -> None:
    rows = [(name, devices_of(stage), stage.summary) for name, stage in all_stages().items()]
    _table(["Stage", "Runs on", "What it does"], rows)


def show_stage(name: str) -> None:
    stage = find_stage(name)
    _console().print(f"{name}: {stage.description}\n\nRuns on {devices_of(stage)}.")
    _table(ARGUMENT_HEADINGS, argument_rows(stage))
    _table(
        ["Result", "Kind"],
        [(f"STEP.{key}" if key else "STEP", port.kind) for key, port in stage.results.items()],
    )


def argument_rows(stage: Stage) -> list[tuple[str, str, str, str]]:
    ports = [
        (key, _port(port), "none" if port.optional else "required", stage.help.get(key, ""))
        for key, port in stage.ports.items()
    ]
    return ports + [
        (key, _values(schema), _shown(schema.get("default", "required")), stage.help.get(key, ""))
        for key, schema in stage.parameters.model_json_schema()["properties"].items()
    ]


def list_pipelines() -> None:
    _table(
        ["Pipeline", "What it does"],
        [(name, load_pipeline(name).description) for name in built_in_pipelines()],
    )


def show_pipeline(name: str) -> None:
    if name not in built_in_pipelines():
        raise UsageError(f"Unknown pipeline '{name}'. {suggest(name, built_in_pipelines())}")
    print(built_in_pipelines()[name].read_text("utf-8"), end="")


def show_schema() -> None:
    print(json.dumps(pipeline_schema(), indent=2))


def show_devices() -> None:
    problem = cuda_problem()
    usable = "; ".join(f"{gpu.name}, {gpu.memory / 2**30:.0f} GiB" for gpu in visible_gpus())
    gpus = f"Not usable: {problem}" if problem else usable
    _table(["Device", "State"], [("cpu", plural(thread_count(), "thread")), ("cuda", gpus)])
    _console().print(f"\nCompiled kernels are kept in {cache_folder()}", soft_wrap=True)


def devices_of(stage: Stage) -> str:
    return ("cpu, cuda" if stage.gpu else "cpu only") + "; no chunks" * (not stage.runs_in_chunks)


def _arguments(step: dict[str, Any]) -> str:
    return ", ".join(
        f"{key}={as_yaml(value)}" for key, value in step.items() if key != "use" and value is not None
    )


def _port(port: Port) -> str:
    return port.kind + " image" * (port.kind not in ("table", "model", "stack")) + ", or a list" * port.many


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_values(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema:
        return " or ".join(map(str, schema["enum"]))
    if "items" in schema:
        return f"list of {_values(schema['items'])}"
    bounds = [f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema]
    return f"{schema.get('format') or schema.get('type', 'value')} {', '.join(bounds)}".strip()


def _shown(value: Any) -> str:
    return "none" if value is None else as_yaml(value)


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*headings, box=None, header_style="bold", pad_edge=False)
    table.columns[0].style = "cyan"
    for row in rows:
        table.add_row(*row)
    _console().print("", table)
