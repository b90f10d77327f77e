"""A kernel is the body of a parallel loop. The arrays passed to it choose the device."""

import hashlib
import linecache
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from types import CellType, FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from imgpipe.compute.devices import is_cuda_array
from imgpipe.compute.interrupts import stop_if_interrupted

Launcher = Callable[[tuple[int, ...], tuple[Any, ...]], Callable[[], Any]]

_NARROWED: dict[Any, type] = {bool: np.int64, int: np.int64, float: np.float32, np.bool_: np.int64}
_building = threading.RLock()


class Parameter(NamedTuple):
    """One argument, as the compilers see it."""

    form: Literal["array", "scalar", "constants"]
    dtype: np.dtype
    size: int = 1

    @classmethod
    def of(cls, argument: Any) -> Parameter:
        if isinstance(argument, tuple):
            return cls("constants", cls.of(argument[0]).dtype, len(argument))
        if np.isscalar(argument):
            return cls("scalar", np.dtype(_NARROWED.get(type(argument), type(argument))))
        if not argument.dtype.isnative:
            raise TypeError("A kernel takes arrays in native byte order only.")
        return cls("array", np.dtype("u1" if argument.dtype == bool else argument.dtype.str))


class Variant(NamedTuple):
    """A kernel, for one number of loop indices and one list of argument types."""

    kernel: Kernel
    rank: int
    parameters: tuple[Parameter, ...]

    def identity(self) -> str:
        return repr((self.kernel.digest, self.rank, self.parameters))

    def flat_names(self) -> list[tuple[str, Parameter]]:
        """The driver's arguments: tuples travel as one scalar for each element."""
        flat: list[tuple[str, Parameter]] = []
        for i, parameter in enumerate(self.parameters):
            if parameter.form == "constants":
                flat += [(f"a{i}_{j}", Parameter("scalar", parameter.dtype)) for j in range(parameter.size)]
            else:
                flat.append((f"a{i}", parameter))
        return flat

    def driver_source(self, template: str) -> str:
        """Fill in a driver's `{arguments}`, the `{unpack}` of its tuples, and the body's `{passed}`."""
        unpack = []
        for i, parameter in enumerate(self.parameters):
            if parameter.form == "constants":
                unpack.append(f"a{i} = scratch(np.{parameter.dtype.name}, {parameter.size})")
                unpack += [f"a{i}[{j}] = a{i}_{j}" for j in range(parameter.size)]
        return template.format(
            arguments=", ".join(name for name, _ in self.flat_names()),
            unpack="; ".join(unpack) or "pass",
            passed=", ".join(f"a{i}" for i in range(len(self.parameters))),
        )


class Kernel:
    """`body(i, *args)` for each `i` of a count, or `body(z, y, x, *args)` over a 3D shape.

    Called from another kernel, it is an ordinary function.
    """

    # Whether a CPU computes the terms of its sums side by side. They are still added in order.
    vectorises_sums = False

    def __init__(self, body: Callable[..., Any], sums: int, grain: int, slow: bool = False) -> None:
        self.body = body
        self.sums = sums
        self.grain = grain
        self.slow = slow
        self._launchers: dict[Any, Launcher] = {}

    def __call__(self, *arguments: Any) -> Any:
        stop_if_interrupted()
        return self.prepared(*arguments)()

    def prepared(self, *arguments: Any) -> Callable[[], Any]:
        """The same call, to be made many times at less cost. The caller keeps the arrays alive."""
        extent, arguments = arguments[0], arguments[1:]
        extent = extent if isinstance(extent, tuple) else (extent,)
        key: list[Any] = [len(extent)]
        for argument in arguments:
            kind = type(argument)
            if kind is tuple:
                key.append((type(argument[0]), len(argument)))
            elif hasattr(argument, "__dlpack__"):
                if not argument.flags.c_contiguous:
                    raise TypeError(f"{self.body.__name__} takes C-contiguous arrays only.")
                key.append((kind, argument.dtype))
            else:
                key.append(kind)
        launcher = self._launchers.get(tuple(key)) or self._build(tuple(key), len(extent), arguments)
        return launcher(extent, arguments)

    def _build(self, key: Any, rank: int, arguments: tuple[Any, ...]) -> Launcher:
        on_cuda = any(map(is_cuda_array, arguments))
        if on_cuda and any(isinstance(argument, np.ndarray) for argument in arguments):
            raise TypeError(f"{self.body.__name__} was given arrays on two devices.")
        backend = import_module(f"imgpipe.compute.{'cuda' if on_cuda else 'cpu'}")
        with _building:
            if key not in self._launchers:
                variant = Variant(self, rank, tuple(map(Parameter.of, arguments)))
                self._launchers[key] = backend.launcher(variant)
        return self._launchers[key]

    @cached_property
    def uses(self) -> dict[str, Any]:
        """The globals and closed-over values that the body names. They are compile-time constants."""
        code, scope = self.body.__code__, self.body.__globals__
        cells = (cell.cell_contents for cell in self.body.__closure__ or ())
        named = {name: scope[name] for name in code.co_names if name in scope}
        return named | dict(zip(code.co_freevars, cells, strict=True))

    def calls(self, function: Callable[..., Any]) -> bool:
        uses = self.uses.values()
        return any(each is function or (isinstance(each, Kernel) and each.calls(function)) for each in uses)

    @cached_property
    def digest(self) -> str:
        """Changes whenever the body, a helper or a constant does."""
        code = self.body.__code__
        uses = [(name, _describe(value)) for name, value in self.uses.items()]
        parts = (sys.version_info[:2], code.co_code, code.co_consts, code.co_names, uses, self.sums)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def rebound(self, translate: Callable[[Any], Any], builtins: dict[str, Any]) -> FunctionType:
        """A copy of the body that sees one compiler's version of everything it uses."""
        code = self.body.__code__
        uses = builtins | {name: translate(value) for name, value in self.uses.items()}
        cells = tuple(CellType(uses[name]) for name in code.co_freevars)
        return FunctionType(code, {"__name__": self.body.__module__, **uses}, None, None, cells)


def function_from(source: str, scope: dict[str, Any]) -> FunctionType:
    """The function that this text defines. CuPy's transpiler can read its source."""
    file = f"<imgpipe {hashlib.sha256(source.encode()).hexdigest()}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    defined: dict[str, FunctionType] = {}
    exec(compile(source, file, "exec"), {"__name__": __name__, **scope}, defined)
    return defined.popitem()[1]


def _describe(value: Any) -> str:
    if isinstance(value, Kernel):
        return value.digest
    if isinstance(value, ModuleType | FunctionType | type):
        return value.__name__
    return repr(value)


def kernel(
    *, sums: int = 0, grain: int = 1 << 14, slow: bool = False
) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a kernel.

    With `sums`, the body gets that many float32 accumulators after its index, and the call returns
    their totals as a float64 host array. `grain` is how many items a CPU thread takes at a time.
    A `slow` body takes so long that each item repays waking a thread.
    """
    return lambda body: Kernel(body, sums, 1 if slow else grain, slow)


def helper(body: Callable[..., Any]) -> Kernel:
    """Declare a function for kernels to call."""
    return Kernel(body, sums=0, grain=1)


# The compilers' own `min` and `max` disagree about NaN and mixed types, so kernels get these.
@helper
def _lesser(a: Any, b: Any) -> Any:
    return b if b < a else a


@helper
def _greater(a: Any, b: Any) -> Any:
    return b if b > a else a


def shared_builtins(user: Kernel) -> dict[str, Kernel]:
    replacements = {"min": _lesser, "max": _greater}
    return {name: value for name, value in replacements.items() if name in user.body.__code__.co_names}
