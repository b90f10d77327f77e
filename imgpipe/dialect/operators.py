"""Python's operators on numbers. The bounds of integers are followed, to leave out needless checks."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpipe.dialect.numbers import (
    LEAST,
    MOST,
    Kind,
    Number,
    RefusalError,
    chosen,
    constant,
    converted,
    whole,
)
from imgpipe.dialect.program import Program

_LONGEST_PRODUCT = 8  # a higher power is not written out
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_BITWISE = ("&", "|", "^")
_SHIFTS = ("<<", ">>")


def binary(program: Program, symbol: str, a: Number, b: Number) -> Number:
    kind = max(a.kind, b.kind)
    if kind.is_float and symbol in (*_BITWISE, *_SHIFTS):
        raise RefusalError(f"'{symbol}' takes whole numbers, but this is a float.")
    if symbol == "/" or (symbol == "**" and b.within(LEAST, -1)):
        kind = max(kind, Kind.FLOAT)
    elif symbol not in _BITWISE:
        kind = max(a.kind if symbol in _SHIFTS else kind, Kind.INT)
    if symbol == "**":
        return _power(program, converted(a, kind), b if b.is_constant else converted(b, kind))
    a, b = converted(a, kind), converted(b, kind)
    if a.is_constant and b.is_constant and (folded := _folded(symbol, a, b)):
        return folded
    if symbol in _SHIFTS:
        return _shifted(program, symbol, a, b)
    if symbol in ("//", "%"):
        return _divided(program, symbol, a, b)
    code = f"({a.code} {symbol} {b.code})"
    if kind is not Kind.INT:
        return Number(code, kind)
    if symbol in _BITWISE:
        highs = [each.high for each in (a, b) if each.low >= 0]
        if symbol == "&" and highs:
            return whole(code, 0, min(highs))
        return whole(code, 0, 2 ** max(highs).bit_length() - 1) if highs[1:] else Number(code, kind)
    low, high = _extremes(symbol, a, b)
    if low < LEAST or high > MOST:  # C defines only unsigned overflow
        return Number(f"i64({converted(a, Kind.UINT).code} {symbol} {converted(b, Kind.UINT).code})", kind)
    return whole(code, low, high)


def _extremes(symbol: str, a: Number, b: Number) -> tuple[int, int]:
    corners = [_FOLDS[symbol](x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return min(corners), max(corners)


def _folded(symbol: str, a: Number, b: Number) -> Number | None:
    if a.kind is not Kind.INT:
        with np.errstate(all="ignore"):
            return constant(_FOLDS[symbol](*(a.kind.dtype.type(each.value) for each in (a, b))), a.kind)
    if (symbol in ("//", "%") and not b.value) or (symbol in _SHIFTS and b.value < 0):
        return None
    return constant(_FOLDS[symbol](a.value, _capped(b.value) if symbol in ("<<", "**") else b.value))


def _capped(exponent: int) -> int:
    """Still too large for 64 bits if it was, and as odd or even, but quick to raise to."""
    return min(exponent, 66 + exponent % 2)


def _shifted(program: Program, symbol: str, a: Number, b: Number) -> Number:
    if not b.within(0, 63):
        b = program.named(b)
        fits = compared(program, "<", converted(b, Kind.UINT), constant(64))
        if symbol == ">>" and a.kind is Kind.INT:
            return Number(f"({a.code} >> {chosen(fits, b, constant(63)).code})", a.kind)
        b = Number(f"({b.code} & {constant(63, b.kind).code})", b.kind, None, 0, 63)
        code = f"{a.kind.cast}({converted(a, Kind.UINT).code} {symbol} u64({b.code}))"
        return chosen(fits, Number(code, a.kind), constant(0))
    if a.kind is Kind.UINT:
        return Number(f"({a.code} {symbol} {b.code})", a.kind)
    low, high = _extremes(symbol, a, b)
    if symbol == "<<" and (low < 0 or high > MOST):
        return Number(f"i64({converted(a, Kind.UINT).code} << u64({b.code}))", a.kind)
    return whole(f"({a.code} {symbol} {b.code})", low, high)


def _divided(program: Program, symbol: str, a: Number, b: Number) -> Number:
    name = "floor_divide" if symbol == "//" else "remainder"
    if a.kind.is_float:
        return converted(Number(f"float_{name}(f64({a.code}), f64({b.code}))", Kind.F64), a.kind)
    if b.is_constant and b.value > 0 and b.value.bit_count() == 1:
        operands = (">>", b.value.bit_length() - 1) if symbol == "//" else ("&", b.value - 1)
        return binary(program, operands[0], a, constant(operands[1]))
    code = f"{a.kind.name.lower()}_{name}({a.code}, {b.code})"
    if a.kind is Kind.UINT or b.low < 1:
        return Number(code, a.kind)
    if a.low >= 0:
        a, b = program.named(a), program.named(b)
        code = f"quotient({a.code}, {b.code})"
        code = code if symbol == "//" else f"({a.code} - {code} * {b.code})"
    return whole(code, *(_extremes(symbol, a, b) if symbol == "//" else (0, b.high - 1)))


def _power(program: Program, base: Number, exponent: Number) -> Number:
    kind = base.kind
    if (
        base.is_constant
        and exponent.is_constant
        and (folded := _folded("**", base, converted(exponent, kind)))
    ):
        return folded
    if exponent.value == 0.5:
        return Number(f"c_sqrt({base.code})", kind)
    if (
        exponent.within(-_LONGEST_PRODUCT, _LONGEST_PRODUCT)
        and exponent.is_constant
        and not exponent.value % 1
    ):
        product = base = program.named(base) if exponent.value else constant(1, kind)
        for _ in range(abs(int(exponent.value)) - 1):
            product = binary(program, "*", product, base)
        return product if exponent.value >= 0 else binary(program, "/", constant(1), product)
    exponent = converted(exponent, kind)
    if kind.is_float:
        return Number(
            f"{'single_power' if kind is Kind.F32 else 'c_pow'}({base.code}, {exponent.code})", kind
        )
    if kind is Kind.INT and exponent.low < 0:
        exponent = program.named(exponent)
        program.fail_if(f"{exponent.code} < 0", "A whole number was raised to a negative power.")
    unsigned = (converted(each, Kind.UINT).code for each in (base, exponent))
    return Number(f"{kind.cast}(whole_power({', '.join(unsigned)}))", kind)


def compared(program: Program, symbol: str, a: Number, b: Number) -> Number:
    kind = max(a.kind, b.kind, Kind.INT)
    if kind is Kind.UINT and any(each.kind is Kind.INT and each.low < 0 for each in (a, b)):
        a, b = program.named(a), program.named(b)
        is_negative = compared(program, "<", a if a.kind is Kind.INT else b, constant(0))
        then = _FOLDS[symbol](a.kind is Kind.UINT, b.kind is Kind.UINT)
        return chosen(
            is_negative, constant(then), compared(program, symbol, *(converted(n, kind) for n in (a, b)))
        )
    a, b = converted(a, kind), converted(b, kind)
    if a.is_constant and b.is_constant:
        return constant(_FOLDS[symbol](a.value, b.value))
    return Number(f"({a.code} {symbol} {b.code})", Kind.BOOL)


def negated(program: Program, number: Number) -> Number:
    if not number.kind.is_float:
        return binary(program, "-", constant(0), number)
    return (
        constant(-number.value, number.kind)
        if number.is_constant
        else Number(f"(-{number.code})", number.kind)
    )


def opposite(number: Number) -> Number:
    truth = converted(number, Kind.BOOL)
    return constant(not truth.value) if truth.is_constant else Number(f"(not {truth.code})", Kind.BOOL)


def inverted(program: Program, number: Number) -> Number:
    if number.kind is Kind.BOOL:
        raise RefusalError("Python and NumPy disagree about '~' on a truth value. Write 'not'.")
    return binary(program, "^", number, constant(-1))
