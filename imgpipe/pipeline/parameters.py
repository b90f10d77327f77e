"""Check parameter values against a stage's signature."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from imgpipe.pipeline.document import Node
from imgpipe.stages import Stage


def check_parameters(stage: Stage, given: Mapping[str, Node], step: Node) -> dict[str, Any]:
    """Every parameter of the stage, with defaults filled in."""
    try:
        return dict(stage.parameters.model_validate({key: node.plain() for key, node in given.items()}))
    except ValidationError as error:
        problem = error.errors()[0]
    key, value = str(problem["loc"][0]), problem["input"]
    if key not in given:
        step.fail(f"The stage {stage.name} needs '{key}'. {stage.help.get(key, '')}")
    expectation = (
        problem["msg"]
        .partition(", unable")[0]
        .replace("Input should", "It must")
        .removeprefix("Value error, ")
    )
    hint = " Write decimals with a point." if re.fullmatch(r"-?\d+,\d+\D*", str(value)) else ""
    given[key].fail(f"'{key}' is {'empty' if value is None else repr(value)[:60]}. {expectation}.{hint}")
