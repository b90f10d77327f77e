"""The functions of Python, `math` and NumPy that users' code can call."""

import builtins
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from imgpipe.compute.language import FromC
from imgpipe.dialect.arrays import Items, own_array
from imgpipe.dialect.numbers import (
    MOST,
    Kind,
    Number,
    RefusalError,
    as_number,
    as_whole,
    chosen,
    constant,
    converted,
    loaded,
    stored,
    whole,
)
from imgpipe.dialect.operators import binary, compared, negated, opposite
from imgpipe.dialect.program import Program

_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64"
NUMBER_TYPES = (bool, int, float, *(getattr(np, name) for name in _TYPES.split()))
# By C's name. These are rounded exactly, so a constant can be worked out at once.
_EXACT = {name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fabs")}
_FROM_C = (
    "sqrt cbrt fabs exp exp2 expm1 log log2 log10 log1p erf erfc "
    "sin cos tan asin acos atan sinh cosh tanh atan2 hypot copysign fmod"
)
_OWN_IN_FLOAT32 = {
    "exp": "wide_exp(f64({}))",
    "exp2": f"wide_exp(f64({{}}) * {math.log(2)})",
    "log": "wide_log({})",
    "log2": f"wide_log({{}}) * {1 / math.log(2)}",
    "log10": f"wide_log({{}}) * {1 / math.log(10)}",
}


def _maths(name: str, program: Program, *given: Any) -> Number:
    if len(given) != 1 + FromC(name).takes_two:
        raise TypeError
    kind = max(Kind.FLOAT, *(as_number(each).kind for each in given))
    first, *others = (converted(each, kind) for each in given)
    if name in _EXACT and first.is_constant:
        with np.errstate(all="ignore"):
            return constant(_EXACT[name](kind.dtype.type(first.value)), kind)
    if name in ("sin", "cos"):
        return Number(f"{kind.cast}({name}(f64({first.code})))", kind)
    if kind is Kind.F32 and name in _OWN_IN_FLOAT32:
        return Number(f"f32({_OWN_IN_FLOAT32[name].format(first.code)})", kind)
    return Number(f"c_{name}({', '.join(each.code for each in (first, *others))})", kind)


def _rounded(name: str, to_int: bool, program: Program, given: Any) -> Number:
    number = as_number(given)
    if not number.kind.is_float:
        return number
    number = _maths(name, program, number)
    return converted(number, Kind.INT) if to_int else number


def _cast(number_type: type, program: Program, given: Any) -> Number:
    number, dtype = converted(as_number(given), Kind.of(number_type)), np.dtype(number_type)
    if dtype == number.kind.dtype:
        return number
    if number.is_constant:
        return constant(np.array(number.value).astype(dtype)[()])
    return loaded(stored(number, dtype), dtype)


def _abs(program: Program, given: Any) -> Number:
    number = as_number(given)
    if number.kind.is_float:
        return _maths("fabs", program, number)
    number = program.named(converted(number, max(number.kind, Kind.INT)))
    size = chosen(compared(program, "<", number, constant(0)), negated(program, number), number)
    return size._replace(low=0) if not size.is_constant and number.within(-MOST, MOST) else size


def _extreme(symbol: str, keeps_nan: bool, program: Program, *given: Any) -> Number:
    """Python's keep the first unless another beats it. NumPy's keep a NaN."""

    def of_two(a: Number, b: Number) -> Number:
        a, b = program.named(a), program.named(b)
        beats = compared(program, symbol, b, a)
        if keeps_nan and b.kind.is_float:
            beats = binary(program, "|", beats, _is_nan(program, b))
        found, pick = chosen(beats, b, a), min if symbol == "<" else max
        if found.is_constant or not a.kind is b.kind is Kind.INT:
            return found
        return whole(found.code, pick(a.low, b.low), pick(a.high, b.high))

    numbers = given[0] if len(given) == 1 and isinstance(given[0], Items) else given
    return reduce(of_two, map(as_number, numbers))


_minimum, _maximum = partial(_extreme, "<", True), partial(_extreme, ">", True)


def _is_nan(program: Program, given: Any) -> Number:
    number = program.named(as_number(given))
    return compared(program, "!=", number, number)


def _size_is(symbol: str, program: Program, given: Any) -> Number:
    return compared(program, symbol, _maths("fabs", program, given), constant(math.inf))


def _sign(program: Program, given: Any) -> Number:
    number = program.named(as_number(given))
    sign = binary(program, "-", *(compared(program, symbol, number, constant(0)) for symbol in "><"))
    return chosen(_is_nan(program, number), number, sign)


def _bit_count(program: Program, given: Any) -> Number:
    as_whole(given, "A number whose bits are counted")
    return whole(f"bit_count({converted(_abs(program, given), Kind.UINT).code})", 0, 64)


def _length(program: Program, array: Any) -> Number:
    if not getattr(array, "shape", None):
        raise RefusalError("Only a tuple, a shared array or an item of a batch has a length.")
    return constant(array.shape[0])


def _filled(program: Program, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    fill = as_number(fill_value)
    if dtype is not None and not any(dtype is each for each in NUMBER_TYPES):
        raise RefusalError("The dtype must be written as np.float32 or a.dtype are.")
    return own_array(program, shape, np.dtype(dtype or fill.kind.dtype), fill)


def _all_of(value: int) -> Callable[..., Any]:
    return lambda program, shape, dtype=float: _filled(program, shape, constant(value), dtype)


def _like(program: Program, array: Any, dtype: Any = None) -> Any:
    return _all_of(0)(program, Items(map(constant, array.shape)), dtype or array.dtype.type)


def _operator(symbol: str) -> Callable[..., Number]:
    return lambda program, a, b: binary(program, symbol, as_number(a), as_number(b))


def _where(program: Program, condition: Any, first: Any, second: Any) -> Number:
    return chosen(converted(as_number(condition), Kind.BOOL), as_number(first), as_number(second))


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(module, name): partial(_maths, name)
        for module in (math, np)
        for name in _FROM_C.split()
        if hasattr(module, name)
    },
    **{getattr(math, name): partial(_rounded, name, True) for name in ("floor", "ceil", "trunc")},
    **{getattr(np, name): partial(_rounded, name, False) for name in ("floor", "ceil", "trunc", "rint")},
    **{number_type: partial(_cast, number_type) for number_type in NUMBER_TYPES},
    **{module.isnan: _is_nan for module in (math, np)},
    **{module.isinf: partial(_size_is, "==") for module in (math, np)},
    **{module.isfinite: partial(_size_is, "<") for module in (math, np)},
    **dict.fromkeys((builtins.pow, np.power), _operator("**")),
    math.pow: lambda program, a, b: _operator("**")(program, _cast(float, program, a), b),
    round: partial(_rounded, "rint", True),
    np.round: partial(_rounded, "rint", False),
    abs: _abs,
    np.abs: _abs,
    min: partial(_extreme, "<", False),
    max: partial(_extreme, ">", False),
    np.minimum: lambda program, a, b: _minimum(program, a, b),
    np.maximum: lambda program, a, b: _maximum(program, a, b),
    np.clip: lambda program, a, low, high: _minimum(program, _maximum(program, a, low), high),
    np.bitwise_count: _bit_count,
    np.sign: _sign,
    np.square: lambda program, a: _operator("**")(program, a, constant(2)),
    np.where: _where,
    np.logical_not: lambda program, a: opposite(as_number(a)),
    divmod: lambda program, a, b: Items(_operator(symbol)(program, a, b) for symbol in ("//", "%")),
    len: _length,
    np.zeros: _all_of(0),
    np.empty: _all_of(0),
    np.ones: _all_of(1),
    np.full: _filled,
    np.zeros_like: _like,
    np.empty_like: _like,
}
