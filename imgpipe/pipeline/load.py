"""Check a pipeline file and build its graph. Nothing in the file is ever run as code."""

import heapq
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from os import PathLike
from pathlib import Path
from typing import Any

from imgpipe.errors import PipelineError, suggest, visible
from imgpipe.files import expanded, shipped
from imgpipe.pipeline.document import Node, read_document, wrap
from imgpipe.pipeline.graph import Input, Link, Pipeline, Step
from imgpipe.pipeline.parameters import check_parameters
from imgpipe.pipeline.tunables import Tunable, read_tunables
from imgpipe.stages import Port, Stage, all_stages, stage_named
from imgpipe.stages.ports import PortKind
from imgpipe.stages.scale import first_percentage
from imgpipe.values import INPUT_KINDS

VERSION = 1
NAME_PATTERN = r"[^\W\d][\w-]{0,63}"  # names become file names, and a dot separates them
MAX_INCLUDES = 64
_SECTIONS = ("version", "name", "description", "inputs", "steps", "outputs", "tune")
SUFFIXES = (".yaml", ".yml")


@cache
def built_in_pipelines() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("pipelines").glob("*.yaml"))}


def names_a_file(use: str) -> bool:
    return use.lower().endswith(SUFFIXES)


def load_pipeline(source: str | PathLike[str], settings: Mapping[str, Any] | None = None) -> Pipeline:
    """Load a file or a built-in, with parameters changed as in `{"step.parameter": value}`."""
    path = built_in_pipelines().get(str(source), expanded(source))
    if not path.is_file():
        hint = "" if names_a_file(path.name) else f" {suggest(source, built_in_pipelines())}"
        raise PipelineError(
            f"'{visible(str(source))}' is neither a pipeline file nor a built-in pipeline.{hint}"
        )
    nodes = {
        key: value if isinstance(value, Node) else wrap(value, f"params['{key}']")
        for key, value in (settings or {}).items()
    }
    return _Loader(path, nodes, including=(), included=[]).pipeline()


class _Loader:
    def __init__(
        self, path: Path, settings: Mapping[str, Node], including: tuple[Path, ...], included: list[Path]
    ) -> None:
        self.path, self.including, self.included = path, (*including, path.resolve()), included
        self.root = read_document(path)
        self.root.mapping("A pipeline", _SECTIONS)
        version = self.root.require("version", "A pipeline", str(VERSION))
        if version.value not in (str(VERSION), f"{VERSION}.0"):
            version.fail(f"This imgpipe reads `version: {VERSION}`. A higher version needs a newer imgpipe.")
        self.input_nodes = self._named("inputs", "{image: intensity}")
        self.step_nodes = self._named("steps", "{classes: {use: fuzzy_cmeans, image: image}}")
        self.uses: dict[str, Stage | Pipeline] = {}
        self.inputs: dict[str, Input] = {}
        self.steps: list[Step] = []
        self.tunables: dict[str, Tunable] = {}  # of the pipelines used, unless this one has its own
        self.offered: dict[str, Link] = {}  # by the names that the file can use
        for name, node in self.step_nodes.items():
            if name in self.input_nodes:
                node.fail(f"'{name}' names both an input and a step. Rename one.")
            node.mapping(f"The step '{name}'")
        for key, value in settings.items():
            name, _, parameter = key.partition(".")
            if name not in self.step_nodes or not parameter:
                hint = suggest(name, self.step_nodes) if parameter else "Write it as step.parameter."
                value.fail(f"'{key}' names no step's parameter. {hint}")
            node = self.step_nodes[name]
            self.step_nodes[name] = replace(node, value=node.value | {parameter: value})

    def pipeline(self) -> Pipeline:
        for name, node in self.step_nodes.items():
            self.uses[name] = self._find_use(name, node)
        for name in self._in_order():
            used = self.uses.get(name)
            if used is None:
                self._add_input(name)
            elif isinstance(used, Stage):
                self._add_step(name, used)
            else:
                self._add_pipeline(name, used)
        outputs = {
            name: self._link(node)
            for name, node in self._named("outputs", "{labels: classes.labels}").items()
        }
        self._check_output_names()
        sections = self.root.value
        if "tune" in sections and sections["tune"].value:
            self.tunables = read_tunables(sections["tune"], self.steps)
        title, description = (
            sections[key].text(f"The {key}") if key in sections and sections[key].value else ""
            for key in ("name", "description")
        )
        inputs = {name: self.inputs[name] for name in self.input_nodes}
        stem, steps = self.path.stem, tuple(self.steps)
        source = stem if built_in_pipelines().get(stem) == self.path else str(self.path.absolute())
        files = self.path, *self.included
        return Pipeline(
            self.path,
            source,
            title or stem,
            description.strip(),
            inputs,
            steps,
            outputs,
            self.tunables,
            files,
        )

    def _named(self, section: str, example: str) -> dict[str, Node]:
        entries = self.root.require(section, "A pipeline", example).mapping(f"'{section}'")
        for name, node in entries.items():
            if not re.fullmatch(NAME_PATTERN, name):
                node.fail(f"'{name}' cannot be a name. Use a letter, then up to 63 letters, digits, _ and -.")
        return dict(entries)

    def _check_output_names(self) -> None:
        taken = {"cases": "the list of cases"}
        for name, node in self.root.value["outputs"].value.items():
            if name.casefold() in taken:
                node.fail(
                    f"The output '{name}' would share its file with {taken[name.casefold()]}. Rename it."
                )
            taken[name.casefold()] = f"'{name}'"

    def _find_use(self, name: str, node: Node) -> Stage | Pipeline:
        if "use" not in node.value:
            misspelt = [key for key in node.value if key.lower().startswith("use")]
            node.fail(f"The step '{name}' needs `use: STAGE`{f', not `{misspelt[0]}`' if misspelt else ''}.")
        use: Node = node.value["use"]
        wanted = use.text("What the step uses")
        path = self.path.parent / wanted if names_a_file(wanted) else built_in_pipelines().get(wanted)
        if path is None:
            return stage_named(wanted) or use.fail(
                f"Unknown stage '{wanted}'. {suggest(wanted, [*all_stages(), *built_in_pipelines()])} "
                "For a stage of your own, give its file with --plugin."
            )
        if not path.is_file():
            use.fail(f"There is no file {path}. The path is relative to this pipeline's folder.")
        if path.resolve() in self.including:
            use.fail(f"'{wanted}' ends up using itself. Remove one of the uses.")
        self.included.append(path)
        if len(self.included) > MAX_INCLUDES:
            use.fail(f"A pipeline can use other pipelines at most {MAX_INCLUDES} times in all.")
        settings = {key: value for key, value in node.value.items() if "." in key}
        return _Loader(path, settings, self.including, self.included).pipeline()

    def _in_order(self) -> Iterable[str]:
        nodes = self.input_nodes | self.step_nodes
        needs: dict[str, list[str]] = {}
        for name, node in nodes.items():
            used = self.uses.get(name)
            keys = ["default"] if used is None else used.ports if isinstance(used, Stage) else used.inputs
            linked = [node.value[key] for key in keys if isinstance(node.value, dict) and key in node.value]
            needs[name] = []
            for reference in (each for entry in linked for each in _references(entry)):
                source = reference.text("The name of an input or a step").partition(".")[0]
                if source not in nodes:
                    reference.fail(f"No input or step is called '{source}'. {suggest(source, nodes)}")
                needs[name].append(source)
        sorter = TopologicalSorter(needs)
        try:
            sorter.prepare()
        except CycleError as error:
            cycle = error.args[1]
            nodes[cycle[0]].fail(
                f"These feed each other in a cycle: {' → '.join(cycle)}. Link one of them elsewhere."
            )
        # As the file lists them, where their links allow that.
        names, places = list(nodes), {name: place for place, name in enumerate(nodes)}
        ready: list[int] = []
        while sorter.is_active():
            for name in sorter.get_ready():
                heapq.heappush(ready, places[name])
            yield (name := names[heapq.heappop(ready)])
            sorter.done(name)

    def _link(self, node: Node, port: Port | None = None) -> Link:
        name = node.text("The name of an input or a step")
        if name not in self.offered:
            results = [offer for offer in self.offered if offer.startswith(f"{name}.")]
            if results:
                node.fail(f"'{name}' has several results. Choose from: {', '.join(results)}.")
            node.fail(f"No input or result is called '{name}'. {suggest(name, self.offered)}")
        link = self.offered[name]
        if port and not port.accepts(link.kind):
            fitting = [offer for offer, other in self.offered.items() if other.kind == port.kind]
            hint = f" {suggest(name, fitting)}" if fitting else ""
            node.fail(f"'{name}' is of the kind {link.kind}, but the kind {port.kind} is needed here.{hint}")
        return link

    def _add_input(self, name: str) -> None:
        node = self.input_nodes[name]
        what = f"The input '{name}'"
        entries = node.mapping(what, ("kind", "default")) if isinstance(node.value, dict) else {}
        kind_node = node.require("kind", what, "mask") if entries else node
        kind = next((kind for kind in INPUT_KINDS if kind == kind_node.value), None)
        if kind is None:
            typed = kind_node.text(f"The kind of '{name}'")
            kind_node.fail(f"'{typed}' is not a kind of input. {suggest(typed, INPUT_KINDS)}")
        if kind == "model" and name == next(iter(self.input_nodes)):
            kind_node.fail("The first input is the case's image, so a model must come after it.")
        default = self._link(entries["default"], Port(kind)) if "default" in entries else None
        self.inputs[name] = Input(kind, default)
        self.offered[name] = Link(name, "", kind)

    def _add_step(self, name: str, stage: Stage) -> None:
        node = self.step_nodes[name]
        entries = node.mapping(
            f"The stage {stage.name}", ["use", *stage.ports, *stage.parameters.model_fields]
        )
        links = {}
        for key, port in stage.ports.items():
            references = _references(entries[key]) if key in entries else []
            if not references and not port.optional:
                node.fail(f"The step '{name}' needs '{key}', as in `{key}: {next(iter(self.input_nodes))}`.")
            if len(references) > 1 and not port.many:
                entries[key].fail(f"'{key}' takes one name, not a list.")
            if references:
                links[key] = tuple(self._link(reference, port) for reference in references)
        given = {key: value for key, value in entries.items() if key in stage.parameters.model_fields}
        parameters = check_parameters(stage, given, node)
        if "scale" not in links and (share := first_percentage(parameters)):
            problem = f"'{share}' is a percentage, so add `scale: STEP`, with a step of object_size."
            given.get(share, node).fail(problem)
        first: PortKind = next((link.kind for each in links.values() for link in each), "intensity")
        results: dict[str, PortKind] = {
            key: first if port.kind == "any" else port.kind for key, port in stage.results.items()
        }
        self.steps.append(Step(name, stage, links, parameters, results))
        for result, kind in results.items():
            link = Link(name, result, kind)
            self.offered[str(link)] = link

    def _add_pipeline(self, name: str, inner: Pipeline) -> None:
        """Take in its steps as `name.step`, and offer its outputs as `name.output`."""
        node = self.step_nodes[name]
        settings = [key for key in node.value if "." in key]
        entries = node.mapping(f"The pipeline {inner.name}", ["use", *inner.inputs, *settings])
        fed = {}
        for key, declared in inner.inputs.items():
            if declared.default is None:
                node.require(key, f"The step '{name}'", next(iter(self.input_nodes)))
            if (key in entries and entries[key].value is not None) or declared.default is None:
                fed[key] = self._link(entries[key], Port(declared.kind))
        plan = inner.plan(fed)

        def outward(link: Link) -> Link:
            return fed.get(link.source) or link._replace(source=f"{name}.{link.source}")

        self.steps += [replace(step.relinked(outward), name=f"{name}.{step.name}") for step in plan.steps]
        used = {step.name for step in plan.steps}
        self.tunables |= {
            f"{name}.{key}": each for key, each in inner.tunables.items() if key.rpartition(".")[0] in used
        }
        self.offered |= {f"{name}.{output}": outward(link) for output, link in plan.outputs.items()}


def _references(node: Node) -> list[Node]:
    if node.value is None:
        return []
    return node.value if isinstance(node.value, list) else [node]
