"""A valid pipeline, and the plan for running it on a given set of inputs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from imgpipe.errors import UsageError, suggest
from imgpipe.pipeline.tunables import Tunable
from imgpipe.stages import Stage
from imgpipe.stages.ports import PortKind
from imgpipe.values import InputKind


class Link(NamedTuple):
    """An input, or one result of a step."""

    source: str
    result: str
    kind: PortKind

    def __str__(self) -> str:
        return f"{self.source}.{self.result}" if self.result else self.source


@dataclass(frozen=True)
class Input:
    kind: InputKind
    default: Link | None = None  # what stands in for it when it is not given


@dataclass(frozen=True)
class Step:
    name: str
    stage: Stage
    links: Mapping[str, tuple[Link, ...]]
    parameters: Mapping[str, Any]
    results: Mapping[str, PortKind]

    def plain_parameters(self) -> dict[str, Any]:
        return self.stage.parameters.model_construct(**self.parameters).model_dump(mode="json")

    def with_parameters(self, changes: Mapping[str, Any]) -> Step:
        return replace(
            self, parameters=dict(self.stage.parameters.model_validate({**self.parameters, **changes}))
        )

    def needs(self) -> Iterator[Link]:
        return (link for links in self.links.values() for link in links)

    def relinked(self, change: Callable[[Link], Link]) -> Step:
        return replace(self, links={name: tuple(map(change, links)) for name, links in self.links.items()})


@dataclass(frozen=True)
class Plan:
    """Just the steps that the outputs need, each after those that it depends on."""

    name: str
    inputs: Mapping[str, InputKind]
    steps: tuple[Step, ...]
    outputs: Mapping[str, Link]

    @property
    def effort(self) -> float:
        """Its work for each voxel, against a usual pipeline's."""
        return sum(step.stage.effort for step in self.steps) / len(self.steps) if self.steps else 1

    def resolved(self) -> dict[str, Any]:
        """All that decides the results, as plain data."""
        steps = {
            step.name: {
                "use": step.stage.name,
                **{
                    name: list(map(str, links)) if links[1:] else str(links[0])
                    for name, links in step.links.items()
                },
                **step.plain_parameters(),
            }
            for step in self.steps
        }
        outputs = {name: str(link) for name, link in self.outputs.items()}
        return {"name": self.name, "inputs": dict(self.inputs), "steps": steps, "outputs": outputs}


@dataclass(frozen=True)
class Pipeline:
    path: Path
    source: str  # what loads it from any folder: a built-in's name, or the absolute path
    name: str
    description: str
    inputs: Mapping[str, Input]
    steps: tuple[Step, ...]  # each after those that it depends on
    outputs: Mapping[str, Link]
    tunables: Mapping[str, Tunable]  # by step.parameter
    files: tuple[Path, ...]  # its own, and those that it uses

    @property
    def first_input(self) -> str:
        return next(iter(self.inputs))

    @property
    def takes_stacks(self) -> bool:
        return self.inputs[self.first_input].kind == "stack"

    @property
    def required(self) -> list[str]:
        return [name for name, declared in self.inputs.items() if declared.default is None]

    def plain_parameters(self) -> dict[str, Any]:
        """By their names for `--set`."""
        return {
            f"{step.name}.{key}": value
            for step in self.steps
            for key, value in step.plain_parameters().items()
        }

    def with_parameters(self, changes: Mapping[str, Any]) -> Pipeline:
        by_step: dict[str, dict[str, Any]] = {}
        for name, value in changes.items():
            step, _, key = name.rpartition(".")
            by_step.setdefault(step, {})[key] = value
        steps = (
            step.with_parameters(by_step[step.name]) if step.name in by_step else step for step in self.steps
        )
        return replace(self, steps=tuple(steps))

    def changes_from(self, original: Pipeline) -> dict[str, Any]:
        before = original.plain_parameters()
        return {
            name: value for name, value in self.plain_parameters().items() if value != before.get(name, value)
        }

    def check_names(self, given: Collection[str]) -> None:
        for name in given:
            if name not in self.inputs:
                raise UsageError(f"{self.name} has no input '{name}'. {suggest(name, self.inputs)}")

    def check_given(self, given: Collection[str]) -> None:
        self.check_names(given)
        for name in self.required:
            if name not in given:
                raise UsageError(f"{self.name} needs the input '{name}'.")

    def settled(self, link: Link, given: Collection[str]) -> Link:
        """With an input that is not given replaced by its default."""
        while link.source not in given and (declared := self.inputs.get(link.source)) and declared.default:
            link = declared.default
        return link

    def plan(self, given: Collection[str]) -> Plan:
        self.check_given(given)
        settle = partial(self.settled, given=given)
        outputs = {name: settle(link) for name, link in self.outputs.items()}
        needed = {link.source for link in outputs.values()}
        steps = []
        for step in reversed(self.steps):
            if step.name in needed:
                steps.append(step.relinked(settle))
                needed |= {link.source for link in steps[-1].needs()}
        kinds = {name: declared.kind for name, declared in self.inputs.items() if name in given}
        return Plan(self.name, kinds, tuple(reversed(steps)), outputs)
