"""Level a head's intensities, so that white matter is near 1 throughout."""

import numpy as np

from imgpipe.compute import Array
from imgpipe.errors import ImplausibleError
from imgpipe.ops.grid import bounding_box, every_nth
from imgpipe.ops.polynomial import PolynomialFit

STRIDE = 3  # working voxels between the points that the host fits to
_SPARSE = 7
_NEGLIGIBLE_OFFSET = 0.05
_ROUNDS = 10
_QUANTILE = 0.85
_LEAST_RESIDUAL = 0.03
_MARGIN = 0.15
_FEWEST_POINTS = 100


def thin(volume: Array) -> np.ndarray:
    return every_nth(volume, [STRIDE] * 3)


def from_true_zero(image: Array) -> Array:
    """Undo an offset, as standardising leaves. Voxels of exactly 0 were blanked afterwards, and stay so."""
    values = every_nth(image, [_SPARSE] * 3)
    values = values[np.isfinite(values)].astype(float)
    low, high = np.percentile(values, [0.1, 99]) if values.size else (0, 0)
    if abs(low) <= _NEGLIGIBLE_OFFSET * (high - low):
        return image
    return (image - np.float32(low)) * (image != 0)


def level(head: Array, region: Array, degree: int) -> Array:
    """Divide by a polynomial fitted, in log2, to the bright end of the region's intensities."""
    inside = thin(region)
    box = bounding_box(inside)
    if box is None or inside.sum() < _FEWEST_POINTS:
        raise ImplausibleError("No brain was found in the image.")
    inside = inside[box]
    logs = np.log2(np.maximum(thin(head)[box], 1e-3), dtype=np.float64)
    fit = PolynomialFit([STRIDE * np.arange(part.start, part.stop) for part in box], degree)
    weights = inside.astype(np.float64)
    above, below = weights * _QUANTILE, weights * (1 - _QUANTILE)
    for _ in range(_ROUNDS):  # quantile regression, by reweighted least squares
        terms = fit.solve(weights, weights * logs)
        surface = fit.on_grid(terms)
        residuals = logs - surface
        weights = np.where(residuals > 0, above, below)
        weights /= np.maximum(np.abs(residuals), _LEAST_RESIDUAL)
    field = fit.field(terms, surface[inside].min() - _MARGIN, surface[inside].max() + _MARGIN)
    return field.divided(head)


def grey_level(levelled: Array, region: Array) -> float:
    """Grey matter's intensity: the middle of three means."""
    values = np.sort(thin(levelled)[thin(region)]).astype(np.float64)
    values = values[values < 1.2]
    running = np.concatenate([[0], values.cumsum()])
    means = np.array([0.3, 0.65, 1.0])
    for _ in range(30):
        edges = [0, *np.searchsorted(values, (means[1:] + means[:-1]) / 2), len(values)]
        sizes = np.diff(edges)
        before, means = means, np.where(sizes > 0, np.diff(running[edges]) / np.maximum(sizes, 1), means)
        if (means == before).all():
            break
    return float(means[1])
