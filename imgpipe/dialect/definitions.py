"""A user's function as plain data: its text, and today's value of all that it names."""

import ast
import builtins
import inspect
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from imgpipe.dialect.arrays import MAX_TUPLE
from imgpipe.dialect.functions import FUNCTIONS, NUMBER_TYPES
from imgpipe.errors import UsageError
from imgpipe.files import digest_of

_LOOPS = (range, enumerate, reversed)


@dataclass(frozen=True)
class Source:
    name: str
    file: str
    first_line: int
    lines: tuple[str, ...] = field(repr=False)
    own_names: tuple[str, ...]

    def __reduce__(self) -> Any:
        return Source, (self.name, self.file, self.first_line, self.lines, self.own_names)

    @cached_property
    def tree(self) -> ast.FunctionDef:
        # As the body of an `if`, the text can keep its indentation.
        is_indented = self.lines[0][0].isspace()
        module = ast.parse(("if 1:\n" if is_indented else "\n") + "".join(self.lines))
        return next(node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))

    @cached_property
    def outer_names(self) -> list[str]:
        """With their attributes, as in `np.pi`."""
        names = (name for statement in self.tree.body for name in _dotted_names(statement))
        return [name for name in dict.fromkeys(names) if name.partition(".")[0] not in self.own_names]

    @cached_property
    def digest(self) -> str:
        return digest_of(ascii((self, self.lines)).encode())

    def place(self, node: Any) -> str:
        """With {} for a message."""
        line = self.lines[node.lineno - 2].strip()
        return f"{self.file.replace('{}', '{ }')}, line {self.first_line + node.lineno - 2}: {{}}\n    {line}"


def dotted_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute) and (base := dotted_name(node.value)):
        return f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _dotted_names(node: ast.AST) -> Iterator[str]:
    waiting = [node]
    while waiting:
        if (name := dotted_name(node := waiting.pop())) and not name.endswith(".bit_length"):
            yield name
        else:
            waiting += ast.iter_child_nodes(node)


class Unusable(NamedTuple):
    """It is an error only on a line that uses it."""

    why: str


class Definition:
    """Equal to another if they compile to the same."""

    def __init__(self, function: FunctionType, seen: dict[Any, Any] | None = None) -> None:
        seen = {} if seen is None else seen
        seen[function] = Unusable("calls itself, which a GPU cannot do. Use a loop")
        self.source = _source_of(function.__code__, function.__code__.co_filename)
        self.signature = _signature(function)
        self.outer = {name: _usable(_look_up(name, function), seen) for name in self.source.outer_names}
        seen[function] = self
        # By their text, since 1, 1.0 and True are equal.
        values = (each.key if isinstance(each, Definition) else repr(each) for each in self.outer.values())
        self.key: str = digest_of(
            f"{self.source.digest}{function.__defaults__}{function.__kwdefaults__}{[*values]}".encode()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Definition) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@lru_cache(1024)
def _source_of(code: CodeType, file: str) -> Source:
    """Code objects from two files can be equal."""
    name, where = code.co_name, f"{file}, line {code.co_firstlineno}"
    if name == "<lambda>":
        raise UsageError(f"{where}: A kernel must be written with def.")
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        raise UsageError(
            f"Python kept no text of '{name}' to compile. Define it in a file or a notebook."
        ) from None
    if first != code.co_firstlineno or not any(line.lstrip().startswith(f"def {name}") for line in lines):
        raise UsageError(f"{where}: The file has changed since '{name}' was defined. Load it again.")
    return Source(name, file, first, tuple(lines), (*code.co_varnames, *code.co_cellvars))


@lru_cache(1024)
def _signature(function: FunctionType) -> inspect.Signature:
    """Without annotations, which a worker may not be able to import."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def _look_up(name: str, function: FunctionType) -> Any:
    root, *attributes = name.split(".")
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    with suppress(AttributeError, KeyError, ValueError):
        if root in cells:
            value = cells[root].cell_contents
        else:
            value = function.__globals__[root] if root in function.__globals__ else getattr(builtins, root)
        for attribute in attributes:
            value = getattr(value, attribute)
        return value
    return Unusable("is not defined")


def _usable(value: Any, seen: dict[Any, Any]) -> Any:
    if isinstance(value, Unusable) or type(value) in NUMBER_TYPES:
        return value
    if isinstance(value, tuple | list | np.ndarray):
        return _as_tuple(value) or Unusable(
            f"is no tuple of up to {MAX_TUPLE} numbers. Pass an array as an argument, named in `shared=`"
        )
    if isinstance(value, np.dtype):
        value = value.type
    if isinstance(value, Hashable) and callable(value) and (value in FUNCTIONS or value in _LOOPS):
        return value
    if isinstance(definition := getattr(value, "definition", None), Definition):  # on a worker
        return definition
    function = getattr(value, "function", value)
    if isinstance(function, FunctionType) and function.__module__.partition(".")[0] not in ("numpy", "scipy"):
        return seen.get(function) or Definition(function, seen)
    return Unusable("is not among the numbers and functions that a kernel can use")


def _as_tuple(given: Any, room: int = MAX_TUPLE) -> tuple[Any, ...] | None:
    if not isinstance(given, tuple | list | np.ndarray) or not getattr(given, "ndim", 1) or len(given) > room:
        return None
    room = min(room // max(1, len(given)), room - 1)
    parts = tuple(each if type(each) in NUMBER_TYPES else _as_tuple(each, room) for each in given)
    return None if any(part is None for part in parts) else parts
