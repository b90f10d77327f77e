"""Multiply many pairs of 1,024-bit numbers, each pair modulo its own odd number."""

import random

import numpy as np

import imgpipe
from imgpipe import Ints

WORD = 0xFFFF_FFFF


@imgpipe.bulk
def montgomery(a: Ints, b: Ints, modulus: Ints) -> Ints:
    """a · b / 2^(32 n) modulo the modulus. Each has n words of 32 bits, the lowest first."""
    n = len(modulus)
    inverse = modulus[0]
    for _ in range(4):  # Newton's method doubles the bits that are right
        inverse = inverse * (2 - modulus[0] * inverse) & WORD
    total = np.zeros(n + 1, np.uint32)
    for i in range(n):
        # Add a[i] · b, and the multiple of the modulus that clears the lowest word. Then drop that word.
        product = np.uint64(a[i]) * b[0] + total[0]
        multiple = (product * -inverse) & WORD
        cleared = multiple * modulus[0] + (product & WORD)
        for j in range(1, n):
            product = np.uint64(a[i]) * b[j] + total[j] + (product >> 32)
            cleared = multiple * modulus[j] + (product & WORD) + (cleared >> 32)
            total[j - 1] = cleared & WORD
        top = total[n] + (product >> 32) + (cleared >> 32)
        total[n - 1], total[n] = top & WORD, top >> 32
    result = np.empty(n, np.uint32)
    borrow = 0
    for j in range(n):
        difference = total[j] - modulus[j] - borrow
        result[j], borrow = difference & WORD, difference < 0
    for j in range(n):
        result[j] = total[j] if borrow > total[n] else result[j]
    return result


def sample(count: int, words: int = 32) -> list[list[int]]:
    generator = random.Random(0)
    moduli = [generator.getrandbits(32 * words) | 1 for _ in range(count)]
    return [*([generator.randrange(modulus) for modulus in moduli] for _ in "ab"), moduli]


def as_words(numbers: list[int], words: int = 32) -> np.ndarray:
    return np.array([np.frombuffer(number.to_bytes(4 * words, "little"), "<u4") for number in numbers])


def with_python(a: list[int], b: list[int], moduli: list[int], words: int = 32) -> list[int]:
    return [
        x * y * pow(2, -32 * words, modulus) % modulus for x, y, modulus in zip(a, b, moduli, strict=True)
    ]


if __name__ == "__main__":
    numbers = sample(1000)
    assert np.array_equal(montgomery(*map(as_words, numbers)), as_words(with_python(*numbers)))
    print(f"Multiplied {len(numbers[0]):,} pairs as Python's integers do.")
