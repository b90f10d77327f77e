"""Preconditioned conjugate gradient, with one round of sums in each step (Notay 2000)."""

from collections.abc import Callable

import numpy as np

from imgpipe.compute import Array, kernel, namespace
from imgpipe.compute.language import Numbers, Sums, f32, f64
from imgpipe.errors import DataError
from imgpipe.slabs import Team

_MOST_STEPS = 500
_MARGIN, _USUAL_EIGENVALUE = 5, 0.25
# From a residual, it writes an estimate of the error, and the matrix's product with that.
Improve = Callable[[Array, Array, Array], None]


def solve(improve: Improve, residual: Array, tolerance: float, team: Team) -> Array:
    """From zero and its float64 residual, which is overwritten, until each error is within the tolerance."""
    xp, size = namespace(residual), residual.size
    solution, estimate, product, direction, image = (xp.zeros(size, np.float64) for _ in range(5))
    curvature = 1.0  # along the last direction
    history: list[tuple[float, float]] = []
    for _ in range(_MOST_STEPS):
        improve(residual, estimate, product)
        # An estimate can fall short of the error by the least eigenvalue of the preconditioned matrix.
        limit = tolerance * _least_eigenvalue(history) / _MARGIN
        slope, own, shared, too_large = team.total(_products(size, limit, estimate, residual, product, image))
        if not too_large:
            return xp.add(solution, estimate, out=solution)
        kept = -shared / curvature
        curvature = own + kept * shared
        history.append((kept, slope / curvature))
        _advance(size, history[-1], estimate, product, direction, image, solution, residual)
    raise DataError(f"The solver did not converge in {_MOST_STEPS:,} steps.")


def _least_eigenvalue(history: list[tuple[float, float]]) -> float:
    """Of Lanczos's tridiagonal matrix, which the steps so far give."""
    if not history:
        return _USUAL_EIGENVALUE
    kept, lengths = np.abs(history).T
    factor = (np.eye(len(kept)) + np.diag(np.sqrt(kept[1:]), -1)) / np.sqrt(lengths)
    return min(_USUAL_EIGENVALUE, float(np.linalg.svdvals(factor)[-1]) ** 2)


@kernel(sums=4, grain=1 << 15)
def _products(
    i: int, sums: Sums, tolerance: f32, estimate: Numbers, residual: Numbers, product: Numbers, image: Numbers
) -> None:
    sums[0] += f32(estimate[i] * residual[i])
    sums[1] += f32(estimate[i] * product[i])
    sums[2] += f32(estimate[i] * image[i])
    sums[3] += f32(0) if abs(estimate[i]) <= tolerance else f32(1)


@kernel(grain=1 << 15)
def _advance(
    i: int,
    factors: tuple[f64, f64],
    estimate: Numbers,
    product: Numbers,
    direction: Numbers,
    image: Numbers,
    solution: Numbers,
    residual: Numbers,
) -> None:
    direction[i] = estimate[i] + factors[0] * direction[i]
    image[i] = product[i] + factors[0] * image[i]
    solution[i] += factors[1] * direction[i]
    residual[i] -= factors[1] * image[i]
