"""A first bias field that needs no classes. Started flat, strong shading is taken for other classes.

Most neighbouring samples share a class, so the typical difference of their logarithms is the field's slope.
"""

from typing import NamedTuple

import numpy as np

from imgpipe.ops.clustering.lattice import Lattice, spread
from imgpipe.ops.polynomial import PolynomialFit

_MOST_ROUNDS = 8
_SETTLED = 0.06  # in log2
_EDGE = 0.08  # in log2: differences beyond this are mostly between classes
_FEWEST_POINTS_TO_HALVE = 32


class Bias(NamedTuple):
    gains: np.ndarray  # (channels, *cells)
    zeros: np.ndarray  # for each channel, the value that gains leave in place


def first_bias(points: np.ndarray, lattice: Lattice) -> tuple[np.ndarray, Bias]:
    """A thinner sample with the bias divided out, and that bias."""
    kept = [spread(n // 2 if n >= _FEWEST_POINTS_TO_HALVE else n, n) for n in lattice.shape]
    fit = PolynomialFit([along[own] for along, own in zip(lattice.points, kept, strict=True)], degree=3)
    levelled, gains, zeros = [], [], []
    for channel in points:
        values = channel[np.ix_(*kept)]
        finite = np.isfinite(values)
        # Signal is never negative, so such an image was shifted, and its least values are nearest to none.
        zero = min(np.quantile(values[finite], 0.001), 0) if finite.any() else 0
        usable = finite & (values > zero)
        terms = _fit_slopes(fit, np.log2(np.where(usable, values - zero, 1), dtype=float), usable)
        logs = fit.on_grid(terms)
        seen = logs[usable] if usable.any() else logs
        at_points, in_cells = (
            np.exp2(field.clip(seen.min(), seen.max()) - seen.mean())
            for field in (logs, fit.on_grid(terms, lattice.cell_centres()))
        )
        levelled.append((values - zero) / at_points + zero)
        gains.append(in_cells)
        zeros.append(zero)
    return np.array(levelled), Bias(np.array(gains), np.array(zeros, np.float32))


def _fit_slopes(fit: PolynomialFit, logs: np.ndarray, usable: np.ndarray) -> np.ndarray:
    paired = [np.delete(usable, 0, axis) & np.delete(usable, -1, axis) for axis in range(3)]
    slopes = [np.diff(logs, axis=axis) for axis in range(3)]
    residuals = logs
    for _ in range(_MOST_ROUNDS):
        weights = [
            pairs / (1 + (np.diff(residuals, axis=axis) / _EDGE) ** 2) ** 2
            for axis, pairs in enumerate(paired)
        ]
        terms = fit.solve_differences(weights, list(map(np.multiply, weights, slopes)))
        residuals, before = logs - fit.on_grid(terms), residuals
        if np.abs(residuals - before).max(where=usable, initial=0) < _SETTLED:
            break
    return terms
