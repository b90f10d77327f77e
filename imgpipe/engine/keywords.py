"""A pipeline for a Python function that takes its inputs as keywords, among options of its own."""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import signature
from os import PathLike
from typing import Any

from imgpipe.errors import UsageError
from imgpipe.pipeline import Pipeline, load_pipeline


def load_for(function: Callable[..., Any], source: str | PathLike[str], params: Any) -> Pipeline:
    """An input that has an option's name would be read as that option, so it is refused."""
    pipeline = load_pipeline(source, params if isinstance(params, Mapping) else None)
    options, first_is_positional = _options_of(function)
    for name in list(pipeline.inputs)[first_is_positional:]:
        if name in options:
            raise UsageError(
                f"{pipeline.path}: The input '{name}' has the name of an option of "
                f"imgpipe.{function.__name__}. Rename the input."
            )
    if not isinstance(params, Mapping | None):
        raise UsageError(f"params is {type(params).__name__}, but must be like {{'step.parameter': value}}.")
    return pipeline


@cache
def _options_of(function: Callable[..., Any]) -> tuple[set[str], bool]:
    """And whether the first input comes by position, as `scans`."""
    parameters = signature(function).parameters
    named = (
        each for each in parameters.values() if each.kind not in (each.POSITIONAL_ONLY, each.VAR_KEYWORD)
    )
    return {each.name for each in named}, "scans" in parameters
