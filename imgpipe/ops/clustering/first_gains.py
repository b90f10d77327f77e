"""A first bias field that needs no classes. Started flat, strong shading is taken for other classes.

Most neighbouring samples share a class, so the typical difference of their logarithms is the field's slope.
"""

import numpy as np

from imgpipe.ops.clustering.lattice import Lattice, spread
from imgpipe.ops.polynomial import PolynomialFit

_ROUNDS = 6
_EDGE = 0.08  # in log2: differences beyond this are mostly between classes
_FEWEST_POINTS_TO_HALVE = 32


def first_gains(points: np.ndarray, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's gain in each cell, and a thinner sample with those gains divided out."""
    kept = [spread(n // 2 if n >= _FEWEST_POINTS_TO_HALVE else n, n) for n in lattice.shape]
    fit = PolynomialFit([along[own] for along, own in zip(lattice.points, kept, strict=True)], degree=3)
    gains, levelled = [], []
    for channel in points:
        values = channel[np.ix_(*kept)]
        usable = np.isfinite(values) & (values > 0)
        terms = _fit_slopes(fit, np.log2(np.where(usable, values, 1), dtype=float), usable)
        logs = fit.on_grid(terms)
        seen = logs[usable] if usable.any() else logs
        in_cells = fit.on_grid(terms, lattice.cell_centres()).clip(seen.min(), seen.max())
        gains.append(np.exp2(in_cells - seen.mean()))
        levelled.append(values / np.exp2(logs.clip(seen.min(), seen.max()) - seen.mean()))
    return np.array(gains), np.array(levelled)


def _fit_slopes(fit: PolynomialFit, logs: np.ndarray, usable: np.ndarray) -> np.ndarray:
    paired = [np.delete(usable, 0, axis) & np.delete(usable, -1, axis) for axis in range(3)]
    slopes = [np.diff(logs, axis=axis) for axis in range(3)]
    residuals = logs
    for _ in range(_ROUNDS):
        weights = [
            pairs / (1 + (np.diff(residuals, axis=axis) / _EDGE) ** 2) ** 2
            for axis, pairs in enumerate(paired)
        ]
        terms = fit.solve_differences(weights, list(map(np.multiply, weights, slopes)))
        residuals = logs - fit.on_grid(terms)
    return terms
