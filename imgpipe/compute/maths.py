"""Helpers for kernels. Unlike the C library's, these vectorise, and round alike on both devices."""

import math

from imgpipe.compute.kernels import helper
from imgpipe.compute.language import bits_of, f32, f64, float_from, fused, i32

INFINITY_BITS = 0x7F800000


@helper
def is_finite(value: f32) -> bool:
    return bool((bits_of(value) & INFINITY_BITS) != INFINITY_BITS)


@helper
def log2(value: f32) -> f32:
    """For positive normal numbers, to about 1e-7."""
    exponent = i32(bits_of(value) - 0x3F3504F3) >> 23  # leaves a mantissa between √½ and √2
    mantissa = float_from(i32(bits_of(value) - (exponent << 23)))
    t = (mantissa - f32(1)) / (mantissa + f32(1))
    s = t * t
    series = f32(2.88539008) + s * (f32(0.96179669) + s * (f32(0.57707802) + s * f32(0.43425594)))
    return f32(i32(exponent)) + t * series


@helper
def exp2(value: f32) -> f32:
    """For values up to 127, to about 2e-7. Values below -100 count as -100."""
    clamped = max(value, f32(-100))
    whole = i32(i32(clamped + f32(127.5)) - 127)
    t = clamped - f32(whole)
    tail = f32(0.05550411) + t * (f32(0.00961813) + t * (f32(0.00133336) + t * f32(0.00015404)))
    series = f32(1) + t * (f32(0.69314718) + t * (f32(0.24022651) + t * tail))
    return series * float_from(i32((whole + 127) << 23))


# Of sin(πt) / t in powers of t², for t within ±½.
_SINE = [(-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(11)]
_S0, _S1, _S2, _S3, _S4, _S5, _S6, _S7, _S8, _S9, _S10 = _SINE
_ROUNDER = 1.5 * 2**52  # adding it rounds a float64 to a whole number
_HALF_TURNS = 1 / math.pi


@helper
def _sine_of_half_turns(turns: f64) -> f64:
    t = fused(fused(turns, 0.5, _ROUNDER) - _ROUNDER, -2.0, turns)
    t = min(max(t, -1.0 - t), 1.0 - t)
    s = t * t
    q = s * s
    even = fused(q, fused(q, fused(q, fused(q, fused(q, _S10, _S8), _S6), _S4), _S2), _S0)
    sine = t * fused(s, fused(q, fused(q, fused(q, fused(q, _S9, _S7), _S5), _S3), _S1), even)
    return min(max(sine, f64(-1)), f64(1))


@helper
def sin(angle: f64) -> f64:
    """In float64, to about the angle's last digit or 5e-16."""
    return _sine_of_half_turns(f64(angle) * _HALF_TURNS)


@helper
def cos(angle: f64) -> f64:
    return _sine_of_half_turns(fused(abs(f64(angle)), -_HALF_TURNS, 0.5))
