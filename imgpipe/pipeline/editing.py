"""Change parameters in a pipeline file's text. Comments, order and spacing stay as they are."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from imgpipe.errors import PipelineError
from imgpipe.pipeline.document import Node, parse_document, parse_value, read_source, text_of
from imgpipe.pipeline.load import load_pipeline, names_a_file

_PLAIN = re.compile(r"-?[\w.]([\w.%/+ -]*[\w.%])?")
_COMMENT = re.compile(r"(?<=\s)#[^\r\n]*")


def as_yaml(value: Any) -> str:
    """On one line, as `--set` takes it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_yaml, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if not isinstance(value, str):
        return repr(value).removesuffix(".0")
    if _PLAIN.fullmatch(value) and value.lower() != "null":
        return value
    if value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return '"' + value.encode("unicode_escape").decode().replace('"', r"\"") + '"'


def edited_text(path: Path, changes: Mapping[str, Any], destination: Path) -> str:
    """The file with changes such as `{"step.parameter": value}`, and its paths as seen from `destination`."""
    source = read_source(path)
    wanted = parse_document(source, str(path)).plain()
    for name, value in changes.items():
        step, _, parameter = name.partition(".")
        wanted["steps"][step][parameter] = _as_parsed(value)
    home, new_home = path.parent.resolve(), destination.parent.resolve()
    for entries in wanted["steps"].values():
        if names_a_file(entries["use"]) and home != new_home and not Path(entries["use"]).is_absolute():
            entries["use"] = Path(os.path.relpath(home / entries["use"], new_home)).as_posix()

    # A change to what has an anchor reaches its aliases, whose old values are then spelt out in turn.
    text, mended = text_of(source), set()
    while (root := parse_document(text, str(path))).plain() != wanted:
        step, key = next(_differences(root, wanted), ("", ""))
        if not step or (step, key) in mended:
            raise PipelineError(f"{path}: An alias shares a changed value. Spell it out first.")
        mended.add((step, key))
        if key not in wanted["steps"][step]:
            default = load_pipeline(path).plain_parameters()[f"{step}.{key}"]
            wanted["steps"][step][key] = _as_parsed(default)
            if (step, key) not in _differences(root, wanted):
                continue
        text = _with_entry(text, root.value["steps"].value[step], key, as_yaml(wanted["steps"][step][key]))
    return text


def _as_parsed(value: Any) -> Any:
    return parse_value(as_yaml(value), "A changed value").plain()


def _differences(root: Node, wanted: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for step, found in root.value["steps"].plain().items():
        entries = wanted["steps"][step]
        yield from ((step, key) for key in entries | found if found.get(key, ...) != entries.get(key, ...))


def _with_entry(text: str, step: Node, key: str, value: str) -> str:
    start, end, form, *_ = step.span
    newline = next((each for each in ("\r\n", "\r") if each in text), "\n")
    if form == "alias":
        return f"{text[:start]}{{<<: {text[start:end]}, {key}: {value}}}{text[end:]}"
    own = {name: node.span for name, node in step.value.items() if start <= node.span.start <= end}
    if (old := own.get(key)) and old.key:
        value = f"&{old.anchor} {value}" if old.anchor else value
        if (
            old.form == "scalar"
            and old.start < old.end
            and not re.search(r"[\r\n]", text[old.start : old.end])
        ):
            return text[: old.start] + value + text[old.end :]
        replaced = text[old.key.end : old.end]
        comments = "".join(f"  {comment}" for comment in _COMMENT.findall(replaced)) * (old.form != "scalar")
        ending = newline * (replaced.endswith(newline) or bool(comments and form == "flow"))
        return f"{text[: old.key.end]}: {value}{comments}{ending}{text[old.end :]}"
    if form == "flow":
        last = max((span.end for span in own.values()), default=end - 1)
        return f"{text[:last]}, {key}: {value}{text[last:]}"
    first_key = min((span.key.start for span in own.values() if span.key), default=start)
    indent = " " * (first_key - text.rfind(newline[-1], 0, first_key) - 1)
    line_end = re.compile(r"[\r\n]|\Z").search(text, end - 1 - text.startswith("\r\n", end - 2))
    assert line_end
    return f"{text[: line_end.start()]}{newline}{indent}{key}: {value}{text[line_end.start() :]}"
