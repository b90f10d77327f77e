"""Smooth fields: polynomials up to cubic, fitted on a small host grid and evaluated on the device."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from imgpipe.compute import Array, Kernel, helper, kernel, namespace
from imgpipe.compute.language import Constants, Floats, Numbers, f32
from imgpipe.compute.maths import exp2

_ORDERS = 4
# Row n holds the coefficients of Legendre's polynomial n, by rising power.
_LEGENDRE = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [-0.5, 0, 1.5, 0], [0, -1.5, 0, 2.5]])
_STIFFNESS_BY_DEGREE = np.array([0, 0, 0.1, 1])
_POWERS = [powers for powers in itertools.product(range(_ORDERS), repeat=3) if sum(powers) < _ORDERS]


@dataclass(frozen=True)
class Field:
    """A cubic in coordinates `index * scale + shift`, clamped to a range."""

    coefficients: tuple[float, ...]  # by falling powers of z, then y, then x
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    low: float
    high: float

    def divide(self, volume: Array, out: Array, start: Sequence[int] = (0, 0, 0), log2: bool = False) -> None:
        """Divide a volume that begins at index `start` by the field, or by 2 to its power."""
        placing = tuple(start), self.scale, self.shift
        _divider(log2)(
            volume.shape, volume.shape, *placing, self.coefficients, self.low, self.high, volume, out
        )

    def divided(self, volume: Array, log2: bool = False) -> Array:
        out = namespace(volume).empty(volume.shape, np.float32)
        self.divide(volume, out, log2=log2)
        return out


class PolynomialFit:
    """Weighted least squares on a grid whose points lie at the given voxel indices along each axis.

    `stiffness` pulls the curved terms towards zero, relative to the total weight.
    """

    def __init__(self, positions: Sequence[np.ndarray], degree: int, stiffness: float = 0.0) -> None:
        half_widths = [max((along[-1] - along[0]) / 2, 1) for along in positions]
        self._scale = tuple(float(1 / half) for half in half_widths)
        self._shift = tuple(
            float(-(a[0] + a[-1]) / 2 / h) for a, h in zip(positions, half_widths, strict=True)
        )
        self._bases = [
            np.vander(along * scale + shift, _ORDERS, increasing=True) @ _LEGENDRE.T
            for along, scale, shift in zip(positions, self._scale, self._shift, strict=True)
        ]
        self._pairs = [(basis[:, :, None] * basis[:, None]).reshape(len(basis), -1) for basis in self._bases]
        terms = np.array([powers for powers in _POWERS if sum(powers) <= degree])
        self._terms = tuple(terms.T)
        self._term_pairs = tuple(along[:, None] * _ORDERS + along for along in self._terms)
        degrees = terms.sum(1)
        # The small constant settles the terms of an axis that is too short to fix them.
        self._penalty = np.diag(stiffness * _STIFFNESS_BY_DEGREE[degrees] + 1e-7 * (degrees > 0))

    def solve(self, weights: np.ndarray, weighted_values: np.ndarray) -> np.ndarray:
        """The Legendre coefficients of the fit."""
        gram = _contract(weights, self._pairs)[self._term_pairs]
        moments = _contract(weighted_values, self._bases)[self._terms]
        coefficients = np.zeros((_ORDERS,) * 3)
        coefficients[self._terms] = np.linalg.solve(gram + gram[0, 0] * self._penalty, moments)
        return coefficients

    def on_grid(self, coefficients: np.ndarray) -> np.ndarray:
        return _contract(coefficients, [basis.T for basis in self._bases])

    def field(self, coefficients: np.ndarray, low: float, high: float) -> Field:
        by_power = _contract(coefficients, [_LEGENDRE] * 3)
        ordered = tuple(float(by_power[powers]) for powers in reversed(_POWERS))
        return Field(ordered, self._scale, self._shift, float(low), float(high))


def _contract(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each axis by its matrix. Slice by slice, the products are too small to wake BLAS threads."""
    planes = matrices[1].T @ (volume @ matrices[2])
    return (matrices[0].T @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])


@helper
def _cubic(c: Constants, z: f32, y: f32, x: f32) -> f32:
    # Grouped by powers of x, so that the rest is worked out once for each row.
    linear = (c[2] * z + c[5] * y + c[8]) * z + (c[11] * y + c[14]) * y + c[18]
    square = c[7] * z + c[13] * y + c[17]
    along_y = ((c[10] * y + c[12] + c[4] * z) * y + c[15] + (c[1] * z + c[6]) * z) * y
    constant = ((c[0] * z + c[3]) * z + c[9]) * z + along_y + c[19]
    return ((c[16] * x + square) * x + linear) * x + constant


@cache
def _divider(log2: bool) -> Kernel:
    @kernel()
    def divide_by_field(
        z: int,
        y: int,
        x: int,
        shape: Constants,
        start: Constants,
        scale: Constants,
        shift: Constants,
        coefficients: Constants,
        low: f32,
        high: f32,
        volume: Numbers,
        out: Floats,
    ) -> None:
        u = f32(z + start[0]) * scale[0] + shift[0]
        v = f32(y + start[1]) * scale[1] + shift[1]
        w = f32(x + start[2]) * scale[2] + shift[2]
        field = min(max(_cubic(coefficients, u, v, w), low), high)
        if log2:
            field = exp2(field)
        p = (z * shape[1] + y) * shape[2] + x
        out[p] = f32(volume[p]) / field

    return divide_by_field
