"""What rewritten code calls: operations that C leaves undefined in places, defined as NumPy has them."""

import math
from typing import Any

import numpy as np

from imgpipe.compute import Kernel, helper, language
from imgpipe.compute.language import FromC, bits_of, f32, f64, float_from, fused, i32, i64, quotient, u64
from imgpipe.compute.maths import cos, is_finite, sin

_MOST = 2**63 - 1
_LEAST = -(2**63)
_LN2 = math.log(2)
_floor, _fmod, _rint, _copysign = map(FromC, ("floor", "fmod", "rint", "copysign"))


@helper
def to_int(value: Any) -> i64:
    """NaN gives 0, and a number out of range the nearest that there is."""
    whole = i64(0)
    if value >= f32(2.0**63):
        whole = i64(_MOST)
    elif value >= f32(-(2.0**63)):
        whole = i64(value)
    elif value < f32(0):
        whole = i64(_LEAST)
    return whole


@helper
def to_uint(value: Any) -> u64:
    whole = u64(0)
    if value >= f32(2.0**64):
        whole = ~u64(0)
    elif value > f32(0):
        whole = u64(value)
    return whole


@helper
def int_floor_divide(a: i64, b: i64) -> i64:
    result = i64(0)
    if b == -1:
        result = i64(u64(0) - u64(a))
    elif b != 0:
        result = quotient(a, b)
        result -= i64((result * b != a) & ((a ^ b) < 0))
    return result


@helper
def int_remainder(a: i64, b: i64) -> i64:
    return i64(u64(a) - u64(int_floor_divide(a, b)) * u64(b)) if b != 0 else i64(0)


@helper
def uint_floor_divide(a: u64, b: u64) -> u64:
    return quotient(a, b) if b != u64(0) else u64(0)


@helper
def uint_remainder(a: u64, b: u64) -> u64:
    return a - quotient(a, b) * b if b != u64(0) else u64(0)


@helper
def float_remainder(a: f64, b: f64) -> f64:
    rest = _fmod(a, b)
    if rest == 0.0:
        rest = _copysign(f64(0), b)
    elif (rest < 0.0) != (b < 0.0):
        rest += b
    return rest


@helper
def float_floor_divide(a: f64, b: f64) -> f64:
    rest = _fmod(a, b)
    nearly = (a - rest) / b - f64((rest != 0.0) & ((rest < 0.0) != (b < 0.0)))
    whole = _floor(nearly)
    whole += f64(nearly - whole > 0.5)
    if b == 0.0:
        whole = a / b
    elif whole == 0.0:
        whole = _copysign(f64(0), a / b)
    return whole


@helper
def whole_power(base: u64, exponent: u64) -> u64:
    result = u64(1)
    while exponent != u64(0):
        result *= base if exponent & u64(1) else u64(1)
        base *= base
        exponent >>= u64(1)
    return result


@helper
def bit_count(word: u64) -> i64:
    """In the form that LLVM knows an instruction for."""
    pairs = word - ((word >> u64(1)) & u64(0x5555555555555555))
    fours = (pairs & u64(0x3333333333333333)) + ((pairs >> u64(2)) & u64(0x3333333333333333))
    eights = (fours + (fours >> u64(4))) & u64(0x0F0F0F0F0F0F0F0F)
    return i64((eights * u64(0x0101010101010101)) >> u64(56))


@helper
def wide_exp(power: f64) -> f64:
    """To 1e-11, over float32's range. Unlike C's, it vectorises and rounds alike on both devices."""
    x = min(max(power, f64(-110)), f64(110))
    twos = _rint(x * (1 / _LN2))
    r = fused(twos, -_LN2, x)
    tail = fused(r, fused(r, fused(r, fused(r, 1 / 362880, 1 / 40320), 1 / 5040), 1 / 720), 1 / 120)
    series = fused(r, fused(r, fused(r, fused(r, fused(r, tail, 1 / 24), 1 / 6), 0.5), 1.0), 1.0)
    count = i32(twos if twos == twos else f64(0))
    half = count >> 1
    return (
        series * f64(float_from(i32((half + 127) << 23))) * f64(float_from(i32((count - half + 127) << 23)))
    )


@helper
def wide_log(value: f32) -> f64:
    """To 1e-11, as `wide_exp`."""
    tiny = value < f32(2.0**-100)
    bits = bits_of(value * f32(2.0**64) if tiny else value)
    exponent = i32(i32(bits - 0x3F3504F3) >> 23)  # leaves a mantissa between √½ and √2
    mantissa = f64(float_from(i32(bits - (exponent << 23))))
    t = (mantissa - 1.0) / (mantissa + 1.0)
    s = t * t
    tail = fused(s, fused(s, fused(s, 2 / 13, 2 / 11), 2 / 9), 2 / 7)
    series = fused(s, fused(s, fused(s, tail, 2 / 5), 2 / 3), 2.0)
    logarithm = fused(f64(exponent) - 64.0 * f64(tiny), _LN2, t * series)
    special = f64(value) if value > f32(0) else f64(-1) / f64(value * value)
    special = special if value >= f32(0) else f64(float_from(0x7FC00000))
    return logarithm if (value > f32(0)) & is_finite(value) else special


@helper
def single_power(base: f32, exponent: f32) -> f32:
    size = _copysign(base, f32(1))
    result = f32(wide_exp(f64(exponent) * wide_log(size)))
    result = f32(1) if (exponent == f32(0)) | (size == f32(1)) else result
    is_whole = _floor(exponent) == exponent
    is_odd = is_whole & (_floor(exponent * f32(0.5)) != exponent * f32(0.5))
    has_none = (base < f32(0)) & is_finite(base) & (not is_whole)
    return float_from(0x7FC00000) if has_none else _copysign(result, base if is_odd else f32(1))


_BUILT_IN = (
    "f32 f64 i64 u64 float_from quotient pinned scratch group_scratch group_barrier stay_rolled side_by_side"
)
SCOPE: dict[str, Any] = {
    "np": np,
    **{name: getattr(language, name) for name in _BUILT_IN.split()},
    **{name: value for name, value in globals().items() if isinstance(value, Kernel)},
    "sin": sin,
    "cos": cos,
}
