"""Five standard test functions with shifted optima, over the rows of an array. Peers import this too."""

from typing import Any

import numpy as np

HALF_WIDTHS = {"sphere": 100, "rastrigin": 5.12, "ackley": 32, "griewank": 600, "rosenbrock": 10}
DIMENSIONS = 30


def problem(name: str, seed: int, dimensions: int = DIMENSIONS) -> tuple[np.ndarray, np.ndarray]:
    """The bounds, and a shift of up to 40% of the half-width, so that the box's centre is no answer."""
    half = HALF_WIDTHS[name]
    shift = np.random.default_rng(seed).uniform(-0.4 * half, 0.4 * half, dimensions)
    return np.array([(-half, half)] * dimensions, float), shift


def sphere(x: Any, shift: Any) -> Any:
    return ((x - shift) ** 2).sum(1)


def rastrigin(x: Any, shift: Any) -> Any:
    z = x - shift
    return (z * z - 10 * np.cos(2 * np.pi * z) + 10).sum(1)


def ackley(x: Any, shift: Any) -> Any:
    z = x - shift
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((z * z).mean(1))) - np.exp(np.cos(2 * np.pi * z).mean(1))


def griewank(x: Any, shift: Any) -> Any:
    z = x - shift
    return (z * z).sum(1) / 4000 - np.cos(z / np.sqrt(np.ones_like(shift).cumsum())).prod(1) + 1


def rosenbrock(x: Any, shift: Any) -> Any:
    z = x - shift + 1
    return (100 * (z[:, 1:] - z[:, :-1] ** 2) ** 2 + (z[:, :-1] - 1) ** 2).sum(1)
