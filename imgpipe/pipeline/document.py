"""YAML as a tree that remembers where each part stood.

Scalars stay text, so that each is read by the type of the parameter that takes it: `no` is false
for a switch and a word for a name.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader, ReaderError

from imgpipe.errors import PipelineError, suggest, visible

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_NODES = 20_000  # with aliases expanded
_NULLS = ("", "~", "null", "Null", "NULL")
_CONTROL = "[\0-\x1f\x85\xa0\u2028\u2029]"
_MANGLED_PATH = re.compile(f"[A-Za-z]:{_CONTROL}.*|(?=[^ ]*+\\Z).*{_CONTROL}.+", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_BACKSLASHES = "In double quotes, a backslash starts an escape. Use single quotes or forward slashes."


class Span(NamedTuple):
    """Where a value stands in its document's text."""

    start: int
    end: int
    form: Literal["scalar", "flow", "block", "alias"]
    anchor: str | None = None
    key: Span | None = None


_NOWHERE = Span(0, 0, "scalar")


@dataclass(frozen=True)
class Node:
    value: Any  # a dict or a list of nodes, text, or None; from Python, any parameter value
    where: str
    span: Span = _NOWHERE

    def fail(self, message: str) -> NoReturn:
        raise PipelineError(f"{self.where}: {visible(message)}")

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            self.fail(
                f"{what} is missing." if self.value is None else f"{what} must be a single piece of text."
            )
        return self.value

    def mapping(self, what: str, allowed: Collection[str] | None = None) -> dict[str, Node]:
        if not isinstance(self.value, dict) or not self.value:
            self.fail(
                f"{what} must hold `name: value` entries. Check the indentation and the space after colons."
            )
        for key, node in self.value.items():
            if allowed is not None and key not in allowed:
                node.fail(f"{what} has no '{key}'. {_hint(key, allowed)}")
        return self.value

    def require(self, key: str, what: str, example: str) -> Node:
        if key not in self.value:
            self.fail(f"{what} needs '{key}', as in `{key}: {example}`.")
        return self.value[key]


def _hint(key: str, allowed: Collection[str]) -> str:
    if key.isdecimal():
        return "Write decimals with a point, not a comma."
    return "Put a space after the colon." if ":" in key else suggest(key, allowed)


def wrap(value: Any, where: str) -> Node:
    """A value from Python as a tree."""
    if isinstance(value, dict):
        return Node({key: wrap(item, where) for key, item in value.items()}, where)
    return Node([wrap(item, where) for item in value] if isinstance(value, list | tuple) else value, where)


def read_document(path: Path) -> Node:
    return parse_document(read_source(path), str(path))


def read_source(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            source = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise PipelineError(f"{path}: {error.strerror}.") from None
    if len(source) > MAX_BYTES:
        raise PipelineError(f"{path}: The file is over {MAX_BYTES >> 10} KiB, so it is not a pipeline.")
    return source


@lru_cache(32)  # parsing takes a tenth as long as a whole run on a GPU
def parse_document(source: bytes | str, origin: str) -> Node:
    return _Parser(source, origin, numbered=True).document()


def parse_value(text: str, where: str) -> Node:
    """A value as typed on the command line. Only brackets and quotes are YAML, so `run #2` stays whole."""
    if (bare := text.strip()).startswith(("[", "{", "'", '"')):
        return _Parser(text, where, numbered=False).document()
    return Node(None if bare in _NULLS else bare, where)


def text_of(source: bytes | str) -> str:
    return Reader(source).prefix(len(source)).removesuffix("\0")  # the reader marks the end with a NUL


class _Parser:
    def __init__(self, source: bytes | str, origin: str, numbered: bool) -> None:
        self._origin, self._numbered = origin, numbered
        self._events = self._scanned(source)
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._count = 0
        self._end = 0  # of the latest value, without the comments after it

    def document(self) -> Node:
        next(self._events)
        if isinstance(next(self._events), events.StreamEndEvent):
            self._fail(0, "The file is empty, or holds only comments.")
        root = self._node(next(self._events), depth=0)
        next(self._events)
        following = next(self._events)
        if not isinstance(following, events.StreamEndEvent):
            self._fail(following.start_mark.line, "A second document starts here. Remove the `---`.")
        return root

    def _scanned(self, source: bytes | str) -> Iterator[Any]:
        line = 0
        try:
            # Text copied from a web page has no-break spaces.
            for event in YAML(typ="safe", pure=True).parse(
                text_of(source).replace("\N{NO-BREAK SPACE}", " ")
            ):
                line = event.end_mark.line
                yield event
        except ReaderError as error:
            if error.encoding == "unicode" and error.character:  # NULs are more likely from UTF-16
                problem = f"It holds the control character {chr(error.character)!r}. Remove it."
            else:
                problem = "This is not UTF-8 text. Save it as UTF-8."
            raise PipelineError(f"{self._origin}: {problem}") from None
        except MarkedYAMLError as error:
            self._fail(*_explain(error))
        except ValueError, OverflowError:  # an escape past the last character, as in "D:\U20240101"
            self._fail(line, _BACKSLASHES)
        except AssertionError:
            self._fail(line, "This version of YAML is unknown. Remove the `%YAML` line.")

    def _at(self, line: int) -> str:
        return f"{self._origin}, line {line + 1}" if self._numbered else self._origin

    def _fail(self, line: int, message: str) -> NoReturn:
        raise PipelineError(f"{self._at(line)}: {message}") from None

    def _node(self, event: Any, depth: int) -> Node:
        line, before = event.start_mark.line, self._count
        # The marks of an empty value are those of what follows it, so it is placed after its key's colon.
        is_empty = isinstance(event, events.ScalarEvent) and not (event.value or event.style)
        start, self._end = (
            (self._end + 1,) * 2 if is_empty else (event.start_mark.index, event.end_mark.index)
        )
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                self._fail(line, f"The alias *{event.anchor} is not defined above. If it is text, quote it.")
            node, size = self._anchors[event.anchor]
            self._spend(line, size)
            return replace(node, span=Span(start, self._end, "alias"))
        self._spend(line, 1)
        if depth > MAX_DEPTH:
            self._fail(line, f"This is nested more than {MAX_DEPTH} deep.")
        if event.tag is not None:
            self._fail(line, "A pipeline is plain data and takes no `!` tags. If this is text, quote it.")
        value: Any
        if isinstance(event, events.ScalarEvent):
            if event.style == '"' and (
                _MANGLED_PATH.fullmatch(event.value) or _SURROGATE.search(event.value)
            ):
                self._fail(line, _BACKSLASHES)
            value = None if event.style is None and event.value in _NULLS else event.value
        elif isinstance(event, events.SequenceStartEvent):
            value = list(self._children(depth))
        else:
            value = self._mapping(depth)
        form: Any = (
            "scalar" if isinstance(event, events.ScalarEvent) else "flow" if event.flow_style else "block"
        )
        node = Node(value, self._at(line), Span(start, self._end, form, event.anchor))
        if event.anchor:
            self._anchors[event.anchor] = node, self._count - before
        return node

    def _spend(self, line: int, nodes: int) -> None:
        self._count += nodes
        if self._count > MAX_NODES:
            self._fail(line, f"With its aliases expanded, this has over {MAX_NODES:,} entries.")

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield self._node(event, depth + 1)
        if event.end_mark.index > event.start_mark.index:  # a bracket
            self._end = event.end_mark.index

    def _mapping(self, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            name = key.text("A key")
            if name == "<<":
                for base in value.value if isinstance(value.value, list) else [value]:
                    inherited = base.mapping("What `<<` merges") | inherited
            elif name in entries:
                first = entries[name].where.rpartition(", ")[2]
                key.fail(f"'{name}' is repeated from {first}. Remove or rename one.")
            else:
                entries[name] = replace(value, where=key.where, span=value.span._replace(key=key.span))
        return inherited | entries


def _explain(error: MarkedYAMLError) -> tuple[int, str]:
    problem, context = error.problem or "", error.context or ""
    line = error.problem_mark.line
    if "\\t" in problem and "escape" not in problem:
        return line, "YAML does not allow a tab here. Use spaces."
    if "'`'" in problem:
        return line, "YAML does not allow a ` here. Remove the lines of ``` from around a pasted pipeline."
    if "escape" in problem:
        return line, _BACKSLASHES
    if "flow" in context or "quoted" in context or "simple key" in context:
        line = error.context_mark.line
        return line, f"This is not valid YAML: {problem}. Check the colons, commas, brackets and quotes."
    return (
        line,
        f"This is not valid YAML: {problem}. Check the indentation, and quote text that holds a colon.",
    )
