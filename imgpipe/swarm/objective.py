"""A user's function of one point, as code that the swarm's kernel can call."""

import math
from collections.abc import Callable
from functools import cached_property
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np

from imgpipe.compute import Kernel, helper, maths
from imgpipe.compute.kernels import Library
from imgpipe.compute.language import Numbers, f64
from imgpipe.errors import UsageError

_FUNCTIONS = "sqrt exp log log2 log10 log1p expm1 tan tanh sinh cosh floor ceil abs hypot arctan arctan2"
_MATHS = (
    {name: name for name in _FUNCTIONS.split()}
    | {"fabs": "abs", "atan": "arctan", "atan2": "arctan2", "sin": maths.sin, "cos": maths.cos}
    | {name: getattr(math, name) for name in ("pi", "e", "inf", "nan")}
)


class _UsersCode(Kernel):
    """All that it names is settled when it is made, and goes into its digest."""

    vectorises_sums = True

    def __init__(self, body: Callable[..., Any], callers: tuple[Any, ...] = ()) -> None:
        super().__init__(body, sums=0, grain=1)
        if body.__name__ == "<lambda>":
            raise UsageError(
                "A kernel and its helpers must be written with def, since a GPU's compiler reads no lambda."
            )
        self._callers = *callers, body

    @cached_property
    def uses(self) -> dict[str, Any]:
        names = self.body.__code__.co_names
        found = Kernel(self.body, 0, 1).uses
        return {name: self._usable(name, value, names) for name, value in found.items()}

    def _usable(self, name: str, value: Any, names: tuple[str, ...]) -> Any:
        if value is np or value is math:
            return Library({each: _MATHS[each] for each in names if each in _MATHS})
        if getattr(value, "__name__", None) in _MATHS and not isinstance(value, FunctionType):
            known = _MATHS[value.__name__]  # as after `from math import cos`
            return known if isinstance(known, Kernel) else _numpy_function(str(known))
        value = value.function if isinstance(value, KernelObjective) else value
        if isinstance(value, FunctionType) and value not in self._callers:
            return _UsersCode(value, self._callers)
        if isinstance(value, Real | np.bool_):
            return value
        raise UsageError(
            f"The kernel {self.body.__name__} uses '{name}', which is no number, maths function or other "
            "plain function. Pass an array as `data`."
        )


def _numpy_function(name: str) -> Kernel:
    library: Any = Library(function=name)

    @helper
    def call(value: f64) -> f64:
        return library.function(value)

    return call


class KernelObjective:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType) or function.__code__.co_argcount not in (1, 2):
            raise UsageError("A kernel objective is a plain function of a point, and perhaps of data.")
        self.function, self.takes_data = function, function.__code__.co_argcount == 2

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def compiled(self) -> Kernel:
        """With today's values of its globals."""
        body = _UsersCode(self.function)
        return _seen.setdefault(body.digest, body if self.takes_data else _ignoring_data(body))


_seen: dict[str, Kernel] = {}


def _ignoring_data(body: Kernel) -> Kernel:
    @helper
    def call(point: Numbers, data: Numbers) -> f64:
        return body(point)

    return call


def kernel(function: Callable[..., Any]) -> KernelObjective:
    """Mark `f(x)` or `f(x, data)`, a function of one point, for compiling into the swarm on either device.

    >>> @kernel
    ... def sphere(x):
    ...     total = 0.0
    ...     for d in range(len(x)):
    ...         total += x[d] * x[d]
    ...     return total
    >>> sphere([3, 4])
    25.0
    """
    return KernelObjective(function)
