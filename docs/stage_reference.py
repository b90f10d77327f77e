"""Write stage-reference.md from the stages' signatures and docstrings. `make docs` runs this."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from imgpipe.cli.describing import ARGUMENT_HEADINGS, argument_rows, devices_of
from imgpipe.stages import Stage, all_stages

PAGE = Path(__file__).with_name("stage-reference.md")
_OPENING = """\
<!-- `make docs` writes this page from the stages' signatures and docstrings. Change those instead. -->
# Stage reference

`imgpipe stages NAME` prints the same. [Stages](stages.md) has the rules that all share, and how to write
a length. "No chunks" marks a stage that cannot run on an [image larger than memory](large-images.md)."""


def reference() -> str:
    stages = [stage for stage in all_stages().values() if stage.built_in]
    return "\n\n".join([_OPENING, _index(stages), *map("\n\n".join, map(_entry, stages))]) + "\n"


def _index(stages: Sequence[Stage]) -> str:
    groups: dict[str, list[str]] = {}
    for stage in sorted(stages, key=lambda stage: stage.function.__module__):
        purpose = (inspect.getmodule(stage.function).__doc__ or "").partition("\n")[0].removesuffix(".")
        groups.setdefault(purpose, []).append(f"[`{stage.name}`](#{stage.name})")
    return _table(["Group", "Stages"], [(purpose, ", ".join(links)) for purpose, links in groups.items()])


def _entry(stage: Stage) -> Iterator[str]:
    yield f"## {stage.name}"
    yield stage.description
    yield _table(ARGUMENT_HEADINGS, [(f"`{name}`", *rest) for name, *rest in argument_rows(stage)])
    kinds = {
        name: "its image's kind" if port.kind == "any" else port.kind for name, port in stage.results.items()
    }
    results = ", ".join(f"`.{name}` ({kind})" if name else kind for name, kind in kinds.items())
    yield f"Gives {results}. Runs on {devices_of(stage)}."


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
