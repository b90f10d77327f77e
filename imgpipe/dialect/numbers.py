"""A number in rewritten code: its text, its kind, and what is known of its value."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

LEAST, MOST = -(2**63), 2**63 - 1


class RefusalError(Exception):
    """The code cannot be compiled. Whoever knows its line adds that."""


class Kind(IntEnum):
    """Where two meet, the later wins. FLOAT is Python's, which yields to float32 as it does in NumPy 2."""

    BOOL, INT, UINT, FLOAT, F32, F64 = range(6)

    @classmethod
    def of(cls, number_type: Any) -> Kind:
        """Of a Python type or a dtype. Narrower integers are widened, so that they do not wrap."""
        dtype = np.dtype(number_type)
        if dtype.kind == "f":
            return cls.FLOAT if number_type is float else cls.F32 if dtype.itemsize <= 4 else cls.F64
        return cls.BOOL if dtype.kind == "b" else cls.UINT if dtype == np.uint64 else cls.INT

    @classmethod
    def holding(cls, value: Any) -> Kind:
        return cls.UINT if type(value) is int and value > MOST else cls.of(type(value))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(("?", "i8", "u8", "f8", "f4", "f8")[self])

    @property
    def storage(self) -> np.dtype:
        return np.dtype("u1") if self is Kind.BOOL else self.dtype

    @property
    def cast(self) -> str:
        return ("bool", "i64", "u64", "f64", "f32", "f64")[self]

    @property
    def is_float(self) -> bool:
        return self >= Kind.FLOAT


class Number(NamedTuple):
    code: str
    kind: Kind
    value: Any = None  # as a Python number, if it is constant
    low: int = LEAST  # the bounds of an INT
    high: int = MOST

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    def within(self, low: int, high: int) -> bool:
        if self.is_constant:
            return bool(low <= self.value <= high)
        return self.kind is Kind.INT and low <= self.low and self.high <= high


def constant(value: Any, kind: Kind | None = None) -> Number:
    kind = Kind.holding(value) if kind is None else kind
    if type(value) is int and not (kind.is_float or LEAST <= value < 2**64):
        raise RefusalError("This whole number does not fit in 64 bits.")
    with np.errstate(all="ignore"):
        value = np.array(value).astype(kind.dtype).item()
    if kind is Kind.INT:
        return Number(f"({value})" if value < 0 else str(value), kind, value, value, value)
    text = repr(value)
    if not np.isfinite(value):  # CUDA has these only in its headers
        text = f"float_from({np.float32(value).view(np.int32)})"
    return Number(text if kind is Kind.BOOL else f"{kind.cast}({text})", kind, value)


def whole(code: str, low: int, high: int) -> Number:
    return Number(code, Kind.INT, None, max(low, LEAST), min(high, MOST))


def converted(number: Number, kind: Kind) -> Number:
    if number.kind is kind:
        return number
    if number.kind.is_float and kind in (Kind.INT, Kind.UINT):
        if number.within(0 if kind is Kind.UINT else LEAST, MOST):
            return constant(int(number.value), kind)
        return Number(f"to_{kind.name.lower()}({number.code})", kind)
    if number.is_constant:
        return constant(number.value, kind)
    if kind is Kind.BOOL:
        return Number(f"({number.code} != {constant(0, number.kind).code})", kind)
    code = number.code if number.kind.dtype == kind.dtype else f"{kind.cast}({number.code})"
    return whole(code, 0, 1) if (number.kind, kind) == (Kind.BOOL, Kind.INT) else Number(code, kind)


def loaded(code: str, dtype: np.dtype) -> Number:
    """An element of an array."""
    kind = Kind.of(dtype)
    if kind is Kind.BOOL:
        return Number(f"({code} != 0)", kind)
    if kind is Kind.INT:
        return whole(f"i64({code})", np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Number(code, kind)


def stored(number: Number, dtype: np.dtype) -> str:
    """As an element of an array. An integer that does not fit wraps."""
    number = converted(number, Kind.of(dtype))
    dtype = np.dtype("u1") if dtype.kind == "b" else dtype
    if number.is_constant and dtype.kind != "f":
        return f"np.{dtype}({np.array(number.value).astype(dtype)})"
    return number.code if dtype == number.kind.dtype else f"np.{dtype}({number.code})"


def chosen(condition: Number, first: Number, second: Number) -> Number:
    kind = max(first.kind, second.kind)
    first, second = converted(first, kind), converted(second, kind)
    if condition.is_constant:
        return first if condition.value else second
    return either(f"({first.code} if {condition.code} else {second.code})", first, second)


def either(code: str, *numbers: Number) -> Number:
    """What holds one of these, which are of one kind."""
    return Number(code, numbers[0].kind, None, min(n.low for n in numbers), max(n.high for n in numbers))


def as_number(value: Any) -> Number:
    if isinstance(value, Number):
        return value
    found = "an array or a tuple. Index it, in a loop" if hasattr(value, "at") else "not one"
    raise RefusalError(f"A single number is needed here, but this is {found}.")


def as_whole(value: Any, use: str) -> Number:
    number = as_number(value)
    if number.kind.is_float:
        raise RefusalError(
            f"{use} must be a whole number, but this is a float. A variable is a float everywhere "
            "if it is given one anywhere."
        )
    return converted(number, Kind.INT)
