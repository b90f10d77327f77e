"""Rewritten code as it is built: statements, variables, and the faults that it can meet."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from imgpipe.compute import Kernel
from imgpipe.compute.kernels import function_from
from imgpipe.compute.language import FromC
from imgpipe.dialect.numbers import Kind, Number, RefusalError, constant
from imgpipe.dialect.support import SCOPE

MAX_STATEMENTS = 10_000
NAME = re.compile(r"\b[a-z_]\w*")


@dataclass
class Statement:
    """A line, or the head of an `if` or a loop without its colon."""

    text: str
    body: Sequence[Statement] = ()
    otherwise: Sequence[Statement] = ()
    trips: int = 1

    @property
    def is_loop(self) -> bool:
        return self.text.startswith(("for ", "while "))

    @cached_property
    def names(self) -> set[str]:
        return set(NAME.findall(self.text))

    def lines(self) -> Iterator[str]:
        is_head = self.is_loop or self.text.startswith(("if ", "def "))
        yield self.text + ":" * is_head
        if is_head:
            yield from (f"    {line}" for each in self.body or [Statement("pass")] for line in each.lines())
        if self.otherwise:
            yield "else:"
            yield from (f"    {line}" for each in self.otherwise for line in each.lines())


def statements(*parts: str | Statement) -> list[Statement]:
    return [Statement(part) if isinstance(part, str) else part for part in parts]


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        yield from walk((*statement.body, *statement.otherwise))


def work(block: Iterable[Statement]) -> int:
    """Roughly how many statements run."""
    return sum(1 + each.trips * max(work(each.body), work(each.otherwise)) for each in block)


def renamed(block: Iterable[Statement], names: Mapping[str, str]) -> list[Statement]:
    return [
        Statement(
            NAME.sub(lambda found: names.get(found[0], found[0]), each.text),
            renamed(each.body, names),
            renamed(each.otherwise, names),
            each.trips,
        )
        for each in block
    ]


@dataclass
class Program:
    kinds: dict[Any, Kind]  # of each variable: the widest that this pass or an earlier one gave it
    block: list[Statement] = field(default_factory=list)
    place: str = ""  # the line that is being rewritten, as a message shows it, with {} for the message
    faults: list[str] = field(default_factory=list)
    on_fault: tuple[str, ...] = ("faults[0] = {}", "return")
    variables: dict[str, Kind] = field(default_factory=dict)
    own_arrays: dict[str, tuple[np.dtype, int]] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    _names: dict[Any, str] = field(default_factory=dict)
    _count: int = 0

    @classmethod
    def settled[Result](cls, rewrite: Callable[[Program], Result]) -> tuple[Program, Result]:
        """Rewrite it again until no variable's kind widens after it was first used."""
        kinds: dict[Any, Kind] = {}
        while True:
            result = rewrite(program := cls(kinds))
            if all(program.variables[name] is kinds[key] for key, name in program._names.items()):
                return program, result

    @property
    def own_bytes(self) -> int:
        return sum(dtype.itemsize * size for dtype, size in self.own_arrays.values())

    def emit(self, *parts: str | Statement) -> None:
        self._count += len(parts)
        if self._count > MAX_STATEMENTS:
            raise RefusalError(f"With its helpers written out, it has over {MAX_STATEMENTS:,} statements.")
        self.block += statements(*parts)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.block = self.block, []
        yield self.block
        self.block = outer

    def fresh(self, kind: Kind = Kind.INT) -> str:
        name = f"v{len(self.variables)}"
        self.variables[name] = kind
        return name

    def variable(self, key: Any, kind: Kind) -> Number:
        """The one place for a user's variable, at least this wide."""
        self.kinds[key] = kind = max(kind, self.kinds.get(key, kind))
        if key not in self._names:
            self._names[key] = self.fresh(kind)
        return Number(self._names[key], kind)

    def copy(self, number: Number) -> Number:
        """Its value now, whatever is assigned later."""
        if number.is_constant:
            return number
        name = self.fresh(number.kind)
        self.emit(f"{name} = {number.code}")
        return number._replace(code=name)

    def named(self, number: Number) -> Number:
        """In a form that is cheap to write twice."""
        return number if number.code.isidentifier() else self.copy(number)

    def fail_if(self, condition: str, message: str) -> None:
        self.faults.append(self.place.replace("{}", message, 1))
        self.emit(
            Statement(f"if {condition}", statements(*(x.format(len(self.faults)) for x in self.on_fault)))
        )

    def declarations(self, lanes: int = 1, spread: Mapping[str, Kind] | None = None) -> list[Statement]:
        """With a copy for each lane of the user's own arrays, and of the `spread` variables."""
        arrays = self.own_arrays | {
            f"{name}_lanes": (kind.storage, 1) for name, kind in (spread or {}).items()
        }
        return statements(
            *(
                f"{name} = scratch(np.{dtype}, {max(size, 1) * lanes})"
                for name, (dtype, size) in arrays.items()
            ),
            *(f"{name} = {constant(0, self.variables[name]).code}" for name in self._names.values()),
        )


def as_kernel(name: str, parameters: Iterable[str], body: Sequence[Statement], grain: int = 1) -> Kernel:
    # CUDA's compiler takes neither its own keywords nor all of Python's letters as a name.
    safe = re.sub(r"[^a-zA-Z]+", "_", name)
    source = "\n".join(Statement(f"def run_{safe}({', '.join(parameters)})", body).lines()) + "\n"
    return _kernel_from(source, grain)


@lru_cache(1024)  # machine code is never unloaded
def _kernel_from(source: str, grain: int) -> Kernel:
    from_c = {f"c_{each}": FromC(each) for each in re.findall(r"\bc_(\w+)\(", source)}
    return Kernel(function_from(source, SCOPE | from_c), sums=0, grain=grain)
