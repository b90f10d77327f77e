"""Check parameter values against a stage's signature."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from imgpipe.pipeline.document import Node
from imgpipe.pipeline.graph import Step
from imgpipe.stages import Stage
from imgpipe.values import Length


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


def check_tuning(block: Node, steps: Iterable[Step]) -> None:
    """Each entry names a parameter, and gives it a range or choices that the stage accepts."""
    owners = {f"{step.name}.{key}": (step, key) for step in steps for key in step.parameters}
    for name, node in block.mapping("The list of tunable parameters", owners).items():
        step, key = owners[name]
        current = {other: Node(value, node.where) for other, value in step.parameters.items()}

        def checked(value: Node) -> Any:
            return check_parameters(step.stage, current | {key: value}, node)[key]  # noqa: B023

        if isinstance(node.value, list) and node.value:
            for choice in node.value:
                checked(choice)
            continue
        node.mapping("A range", ("low", "high", "log"))
        low, high = (checked(node.require(end, "A range", "1")) for end in ("low", "high"))
        if isinstance(low, Length) and isinstance(high, Length) and low.unit == high.unit:
            low, high = low.value, high.value
        if not (isinstance(low, int | float) and low < high):
            node.fail("A range needs numbers of one unit, with 'low' below 'high'. For choices, give a list.")
