"""What `kernel` and `bulk` share: sorting a call's arguments, and keeping the code built for each sort."""

import inspect
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, update_wrapper
from types import FunctionType
from typing import Any, NamedTuple, cast

import numpy as np

from imgpipe.compute import Array, Kernel, device_of, namespace, to_device
from imgpipe.dialect.arrays import MAX_TUPLE, Items, View
from imgpipe.dialect.control import Function
from imgpipe.dialect.definitions import Definition
from imgpipe.dialect.functions import NUMBER_TYPES
from imgpipe.dialect.numbers import LEAST, Kind, Number, constant, converted
from imgpipe.dialect.program import Program
from imgpipe.errors import DataError, UsageError, suggest

Names = str | Collection[str]
_MOST_KEPT = 1024


class Form(NamedTuple):
    """What compiled code depends on, of one array or number that it is given."""

    type: Any  # an array's dtype, or a number's Kind
    shape: tuple[int, ...] | None = None  # None for a number
    is_shared: bool = False
    value: int | None = None  # of a whole number that is compiled in


class Call(NamedTuple):
    """Arguments with their tuples flattened. Leaf n is the parameter `a{n}` of the compiled code."""

    definition: Definition
    layout: tuple[tuple[str, Any], ...]  # for each argument, the number of its leaf, or a tuple of these
    forms: tuple[Form, ...]

    @property
    def parameters(self) -> list[str]:
        return [f"a{n}" for n in range(len(self.forms))]

    @property
    def shared(self) -> list[str]:
        return [f"a{n}" for n, form in enumerate(self.forms) if form.is_shared]

    @property
    def mapped(self) -> list[int]:
        """The leaves that are arrays to run over."""
        return [n for n, form in enumerate(self.forms) if form.shape is not None and not form.is_shared]

    def rewrite(self, program: Program, array: Callable[[str, str, Form], Any]) -> Any:
        """Emit the function. `array` makes the value of an unshared array from its two names."""

        def value(name: str, leaf: Any) -> Any:
            if isinstance(leaf, tuple):
                return Items(value(name, each) for each in leaf)
            form = self.forms[leaf]
            if form.is_shared:
                return View(f"a{leaf}", form.type, form.shape or (), is_writable=False)
            if form.shape is not None:
                return array(name, f"a{leaf}", form)
            if form.value is not None:
                return constant(form.value)
            return converted(Number(f"a{leaf}", Kind.INT if form.type is Kind.BOOL else form.type), form.type)

        return Function(program, self.definition).run({name: value(name, leaf) for name, leaf in self.layout})


class Compiled:
    """A user's function. It travels to workers as text, since they may not have its file."""

    __name__: str

    def __init__(self, function: Callable[..., Any], shared: Names) -> None:
        if not isinstance(function, FunctionType):
            raise UsageError(
                f"Only a plain function can be compiled, not {function!r}. Give options by name."
            )
        update_wrapper(cast(Any, self), function)
        self.function, self.definition = function, None
        Definition(function)  # which reads the text, before its file can change
        self.shared = self._named(shared)

    def _named(self, given: Names) -> tuple[str, ...]:
        names = [given] if isinstance(given, str) else given
        known = inspect.signature(self.function).parameters
        for name in names:
            if name not in known:
                raise UsageError(f"{self.__name__} has no argument '{name}'. {suggest(name, known)}")
        return tuple(sorted(names))

    def __getstate__(self) -> dict[str, Any]:
        dropped = "function", "__wrapped__", "__annotations__", "__annotate__"
        state = {name: value for name, value in vars(self).items() if name not in dropped}
        return state | {"definition": self.defined()}

    def defined(self) -> Definition:
        """With today's values of its globals."""
        return self.definition or Definition(self.function)

    def _bound(
        self, definition: Definition, given: tuple[Any, ...], named: Mapping[str, Any]
    ) -> dict[str, Any]:
        try:
            bound = definition.signature.bind(*given, **named)
        except TypeError as error:
            raise UsageError(f"The call of {self.__name__} is wrong: {error}.") from None
        bound.apply_defaults()
        return bound.arguments

    def _sorted(
        self,
        definition: Definition,
        arguments: Mapping[str, Any],
        shape_of: Callable[[Array], tuple[int, ...]],
    ) -> tuple[Call, list[Any]]:
        """The call and its leaves, with arrays on one device. `shape_of` is what code needs of a shape."""
        leaves: list[Any] = []
        forms: list[Form] = []

        def flatten(name: str, value: Any, depth: int = 0) -> Any:
            if isinstance(value, tuple) and len(value) <= MAX_TUPLE and depth < 3:
                return tuple(flatten(name, part, depth + 1) for part in value)
            value = self._usable(
                name, np.array(value) if isinstance(value, list) and name in self.shared else value
            )
            if not np.ndim(value):
                forms.append(Form(kind := Kind.holding(value)))
                value = (np.int64 if kind is Kind.BOOL else kind.dtype.type)(value)
            else:
                is_shared = name in self.shared
                forms.append(
                    Form(np.dtype(value.dtype.str), value.shape if is_shared else shape_of(value), is_shared)
                )
            leaves.append(value)
            return len(leaves) - 1

        layout = tuple((name, flatten(name, arguments[name])) for name in definition.signature.parameters)
        call = Call(definition, layout, tuple(forms))
        devices = {device_of(leaves[n]) for n in call.mapped}
        if len(devices) != 1:
            problem = "arrays on two devices" if devices else "no array to run over"
            raise UsageError(f"{self.__name__} was given {problem}.")
        device = devices.pop()
        for n, form in enumerate(forms):
            if form.is_shared:
                leaves[n] = to_device(namespace(leaves[n]).ascontiguousarray(leaves[n]), device)
        return call, leaves

    def _usable(self, name: str, value: Any) -> Any:
        if isinstance(value, namespace(value).ndarray) and not isinstance(value, np.ma.MaskedArray):
            if value.dtype.kind not in "biuf" or value.dtype.char in "eg" or not value.dtype.isnative:
                raise DataError(
                    f"{self.__name__} cannot take '{name}' as {value.dtype}. Convert it with astype, to "
                    "bool, an integer type, float32 or float64."
                )
            return value if value.ndim else np.dtype(value.dtype.str).type(value.item())
        if type(value) in NUMBER_TYPES and (type(value) is not int or LEAST <= value < 2**64):
            return value
        raise UsageError(
            f"{self.__name__} cannot take this {type(value).__name__} as '{name}'. It takes NumPy and CuPy "
            f"arrays, numbers of up to 64 bits, and tuples of up to {MAX_TUPLE} of those."
        )


def specialised[Built, Options: Hashable](
    build: Callable[[Call, Options], Built],
    call: Call,
    leaves: list[Any],
    options: Options,
    suffices: Callable[[Built], bool] = bool,
) -> Built:
    """Whole numbers are compiled in only where the code needs that, so that few values compile."""

    def with_values(fixed: Collection[int]) -> Built:
        forms = (f._replace(value=int(leaves[n])) if n in fixed else f for n, f in enumerate(call.forms))
        return built(build, call._replace(forms=tuple(forms)) if fixed else call, options)

    def quality(fixed: Collection[int]) -> int:
        with suppress(UsageError):
            return 1 + suffices(with_values(fixed))
        return 0

    remembered = _compiled_in(call, options)
    if not remembered:
        fixed = {n for n, form in enumerate(call.forms) if form.type is Kind.INT}
        if not fixed or (least := quality(())) == 2 or (best := 1 + suffices(with_values(fixed))) <= least:
            fixed = set()
        for n in sorted(fixed):
            fixed -= {n} if quality(fixed - {n}) == best else set()
        remembered.append(fixed)
    return with_values(remembered[0])


@lru_cache(_MOST_KEPT)
def _compiled_in(call: Call, options: Hashable) -> list[set[int]]:
    """A place to keep the answer."""
    return []


@lru_cache(_MOST_KEPT)  # not on the function, of which each task on a worker has its own copy
def built(build: Callable[[Call, Any], Any], call: Call, options: Hashable) -> Any:
    with refusing_deep_code(call.definition):
        return build(call, options)


@contextmanager
def refusing_deep_code(definition: Definition) -> Iterator[None]:
    try:
        yield
    except RecursionError, SyntaxError:
        place = definition.source.place(definition.source.tree)
        raise UsageError(
            place.replace("{}", "With its helpers written out, it nests too deeply.", 1)
        ) from None


def run_checked(kernel: Kernel, faults: list[str], count: int, like: Array, *arguments: Any) -> None:
    """The kernel's first argument is where it notes a fault."""
    xp = namespace(like)
    noted = (xp.zeros if faults else xp.empty)(1, np.int64)
    kernel(count, noted, *arguments)
    if faults and (number := int(noted[0])):
        raise DataError(faults[number - 1])
