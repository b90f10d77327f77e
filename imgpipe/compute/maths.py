"""Helpers for kernels. Unlike the C library's, these vectorise, and round alike on both devices."""

from imgpipe.compute.kernels import helper
from imgpipe.compute.language import bits_of, f32, float_from, i32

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
