"""Random numbers that depend only on a key, and not on the device, the threads or any other run."""

from imgpipe.compute import helper
from imgpipe.compute.language import f64, i32, i64, u32, u64

# SplitMix64's constants, and those of Wellons's 32-bit hash.
_STEP, _FIRST, _SECOND = u64(0x9E3779B97F4A7C15), u64(0xBF58476D1CE4E5B9), u64(0x94D049BB133111EB)
_SHORT_STEP, _SHORT_FIRST, _SHORT_SECOND = u32(0x9E3779B9), u32(0x7FEB352D), u32(0x846CA68B)
_PER_53_BITS, _PER_16_BITS = 2.0**-53, 2.0**-16


@helper
def subkey(key: u64, number: i64) -> u64:
    mixed = u64(key) + u64(number + 1) * _STEP
    mixed = (mixed ^ (mixed >> u64(30))) * _FIRST
    mixed = (mixed ^ (mixed >> u64(27))) * _SECOND
    return mixed ^ (mixed >> u64(31))


@helper
def uniform(key: u64, number: i64) -> f64:
    return f64(i64(subkey(key, number) >> u64(11))) * _PER_53_BITS


@helper
def normal(key: u64) -> f64:
    """Twelve uniforms come close, and need no function that the devices round differently."""
    total = f64(-6)
    for number in range(12):
        total += uniform(key, number)
    return total


@helper
def pair(key: u32, number: i64) -> u32:
    """Two numbers of 16 bits, by arithmetic that vectorises."""
    mixed = u32(key + u32(u32(number) * _SHORT_STEP))
    mixed = u32(u32(mixed ^ (mixed >> u32(16))) * _SHORT_FIRST)
    mixed = u32(u32(mixed ^ (mixed >> u32(15))) * _SHORT_SECOND)
    return u32(mixed ^ (mixed >> u32(16)))


@helper
def share(bits: u32) -> f64:
    """The low 16 bits, between 0 and 1."""
    return (f64(i32(bits & u32(0xFFFF))) + 0.5) * _PER_16_BITS
