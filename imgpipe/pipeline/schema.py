"""The JSON Schema of pipeline files, for editors."""

from typing import Any

from imgpipe.pipeline.load import VERSION, built_in_pipelines
from imgpipe.stages import Stage, all_stages
from imgpipe.values import INPUT_KINDS

_TEXT = {"type": "string"}
_QUANTITY = {"type": ["number", "string"]}


def pipeline_schema() -> dict[str, Any]:
    kind = {"enum": list(INPUT_KINDS)}
    bounds = {"low": _QUANTITY, "high": _QUANTITY, "log": {"type": "boolean"}}
    step = {
        "type": "object",
        "required": ["use"],
        "properties": {
            "use": {"anyOf": [{"enum": [*all_stages(), *built_in_pipelines()]}, {"pattern": r"\.ya?ml$"}]}
        },
        "allOf": [
            {"if": {"properties": {"use": {"const": name}}}, "then": _step_schema(stage)}
            for name, stage in all_stages().items()
        ],
    }
    sections = {
        "version": {"const": VERSION},
        "name": _TEXT,
        "description": _TEXT,
        "inputs": _each({"anyOf": [kind, _object({"kind": kind, "default": _TEXT}, ["kind"])]}),
        "steps": _each(step),
        "outputs": _each(_TEXT),
        "tune": _each({"anyOf": [{"type": "array"}, _object(bounds, ["low", "high"])]}),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "imgpipe pipeline",
        "$defs": {
            name: definition
            for stage in all_stages().values()
            for name, definition in stage.parameters.model_json_schema().get("$defs", {}).items()
        },
        **_object(sections, ["version", "inputs", "steps", "outputs"]),
    }


def _step_schema(stage: Stage) -> dict[str, Any]:
    parameters = stage.parameters.model_json_schema()
    ports = {
        name: {
            "type": ["string", "array"] if port.many else "string",
            "description": stage.help.get(name, ""),
        }
        for name, port in stage.ports.items()
    }
    required = [name for name, port in stage.ports.items() if not port.optional] + parameters.get(
        "required", []
    )
    return _object({"use": {"description": stage.summary}, **ports, **parameters["properties"]}, required)


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _each(entry: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": entry}
