"""The functions of `functions.py`, as kernel objectives."""

from typing import Any

import numpy as np

from imgpipe import kernel


@kernel
def sphere(x: Any, shift: Any) -> float:
    total = 0.0
    for d in range(len(x)):
        total += (x[d] - shift[d]) * (x[d] - shift[d])
    return total


@kernel
def rastrigin(x: Any, shift: Any) -> float:
    total = 0.0
    for d in range(len(x)):
        z = x[d] - shift[d]
        total += z * z - 10 * np.cos(2 * np.pi * z) + 10
    return total


@kernel
def ackley(x: Any, shift: Any) -> float:
    waves = 0.0
    for d in range(len(x)):
        waves += np.cos(2 * np.pi * (x[d] - shift[d]))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(sphere(x, shift) / len(x))) - np.exp(waves / len(x))


@kernel
def griewank(x: Any, shift: Any) -> float:
    product = 1.0
    for d in range(len(x)):
        product *= np.cos((x[d] - shift[d]) / np.sqrt(d + 1.0))
    return sphere(x, shift) / 4000 - product + 1


@kernel
def rosenbrock(x: Any, shift: Any) -> float:
    total = 0.0
    for d in range(len(x) - 1):
        z = x[d] - shift[d] + 1
        gap = x[d + 1] - shift[d + 1] + 1 - z * z
        total += 100 * gap * gap + (z - 1) * (z - 1)
    return total
