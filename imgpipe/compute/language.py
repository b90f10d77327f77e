"""The types and built-in functions of kernel code. Each compiler supplies the functions' bodies."""

from typing import Any, NamedTuple

import numpy as np

f32 = np.float32
f64 = np.float64
i32 = np.int32
i64 = np.int64
u8 = np.uint8
u32 = np.uint32
u64 = np.uint64

# Arrays reach a kernel flat, with no length and no bounds check; booleans read as uint8.
Floats = np.ndarray
Ints = np.ndarray
Flags = np.ndarray
Numbers = np.ndarray
Sums = np.ndarray
Single = Any  # a float32, which type checkers cannot follow through `math` and `max`
# A tuple is passed by value, and its `len` is a compile-time constant.
Constants = tuple[Any, ...]

_KERNELS_ONLY = "This function can be called only inside a kernel."


def scratch(dtype: type[np.generic], size: int) -> Numbers:
    """An uninitialised array of constant size that is private to one item."""
    raise RuntimeError(_KERNELS_ONLY)


def group_scratch(dtype: type[np.generic], size: int) -> Numbers:
    """Like `scratch`, but one for each run of `group_size` items. On a GPU it is fast, and at most 48 KiB."""
    raise RuntimeError(_KERNELS_ONLY)


def atomic_add(array: Numbers, index: Any, value: Any) -> Any:
    """Add to an int32 or float64 element, and return what it held."""
    raise RuntimeError(_KERNELS_ONLY)


def atomic_min(array: Ints, index: Any, value: Any) -> Any:
    """Lower an int32 or int64 element to `value`, and return what it held."""
    raise RuntimeError(_KERNELS_ONLY)


def compare_and_swap(array: Ints, index: Any, expected: Any, value: Any) -> Any:
    """Set an int32 or uint64 element if it holds `expected`, and return what it held."""
    raise RuntimeError(_KERNELS_ONLY)


def barrier(gate: Ints) -> None:
    """Wait for all `team_size` items, and see what they wrote. `gate` is one int32 that starts at 0."""
    raise RuntimeError(_KERNELS_ONLY)


def group_barrier(gate: Ints) -> None:
    """Like `barrier`, for each run of `group_size` items. The gate is not used."""
    raise RuntimeError(_KERNELS_ONLY)


def stay_rolled() -> None:
    """As the last line of a loop in code for a CPU: do not unroll it, which would hinder vectorising."""
    raise RuntimeError(_KERNELS_ONLY)


def side_by_side() -> None:
    """Like `stay_rolled`, with the promise that no turn touches another's elements. CUDA ignores it."""
    raise RuntimeError(_KERNELS_ONLY)


def pinned(value: Any) -> Any:
    """An element as it is now, for one that is read under a condition and may then be written.

    LLVM 22 otherwise merges a masked load into a later select, which moves it past a store.
    """
    raise RuntimeError(_KERNELS_ONLY)


def fused(first: Any, second: Any, addend: Any) -> np.float64:
    """`first * second + addend` in float64, rounded once."""
    raise RuntimeError(_KERNELS_ONLY)


def quotient(dividend: Any, divisor: Any) -> Any:
    """Of two int64 or two uint64, rounded towards zero. It must exist."""
    raise RuntimeError(_KERNELS_ONLY)


class FromC(NamedTuple):
    """A function of C's maths library, on floats of one type."""

    name: str

    @property
    def takes_two(self) -> bool:
        return self.name in ("atan2", "copysign", "fmod", "hypot", "pow")

    def __call__(self, *values: Any) -> Any:
        raise RuntimeError(_KERNELS_ONLY)


def count_ones(bits: Any) -> np.int64:
    """How many bits of an int64 are set."""
    raise RuntimeError(_KERNELS_ONLY)


def nonzero_bits(array: Ints, start: Any) -> np.int64:
    """For the 32 integers from `start`, a bit for each that is not 0."""
    raise RuntimeError(_KERNELS_ONLY)


def bits_of(value: Any) -> np.int32:
    """The bit pattern of a float32."""
    raise RuntimeError(_KERNELS_ONLY)


def float_from(bits: Any) -> np.float32:
    """The float32 with that bit pattern."""
    raise RuntimeError(_KERNELS_ONLY)
