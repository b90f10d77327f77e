"""Smooth fields: polynomials up to cubic, fitted on a small host grid and evaluated on the device."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imgpipe.compute import Array, helper, kernel, namespace
from imgpipe.compute.language import Constants, Floats, Numbers, f32
from imgpipe.compute.maths import exp2

_ORDERS = 4
# Row n holds the coefficients of Legendre's polynomial n, by rising power.
_LEGENDRE = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [-0.5, 0, 1.5, 0], [0, -1.5, 0, 2.5]])
_STIFFNESS_BY_DEGREE = np.array([0, 0, 0.1, 1])
_POWERS = [powers for powers in itertools.product(range(_ORDERS), repeat=3) if sum(powers) < _ORDERS]


@dataclass(frozen=True)
class Field:
    """2 to the power of a cubic in coordinates `index * scale + shift`, which is clamped to a range."""

    coefficients: tuple[float, ...]  # by falling powers of z, then y, then x
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    low: float
    high: float
    zero: float  # the value that dividing leaves in place

    def divide(self, volume: Array, out: Array, start: Sequence[int] = (0, 0, 0)) -> None:
        """Divide a volume that begins at index `start` by the field."""
        cubic = tuple(start), self.scale, self.shift, self.coefficients
        _divide_by_field(volume.shape, volume.shape, *cubic, self.low, self.high, self.zero, volume, out)

    def divided(self, volume: Array) -> Array:
        out = namespace(volume).empty(volume.shape, np.float32)
        self.divide(volume, out)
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
        self._bases = self._bases_at(positions)
        self._pairs = list(map(_pairs_of, self._bases))
        terms = np.array([powers for powers in _POWERS if sum(powers) <= degree])
        self._terms = tuple(terms.T)
        self._term_pairs = tuple(along[:, None] * _ORDERS + along for along in self._terms)
        # The small constant settles the terms that the points cannot, as along an axis that is too short.
        self._penalty = np.diag(stiffness * _STIFFNESS_BY_DEGREE[terms.sum(1)] + 1e-7)

    def solve(self, weights: np.ndarray, weighted_values: np.ndarray) -> np.ndarray:
        """The Legendre coefficients of the fit."""
        return self._solve(*self._equations(weights, weighted_values, self._bases, self._pairs))

    def solve_differences(self, weights: Sequence[np.ndarray], weighted: Sequence[np.ndarray]) -> np.ndarray:
        """The same, fitted to the differences between successive points along each axis."""
        equations = []
        for axis in range(3):
            bases, pairs = self._bases.copy(), self._pairs.copy()
            bases[axis] = np.diff(bases[axis], axis=0)
            pairs[axis] = _pairs_of(bases[axis])
            equations.append(self._equations(weights[axis], weighted[axis], bases, pairs))
        return self._solve(*(np.sum(parts, axis=0) for parts in zip(*equations, strict=True)))

    def on_grid(self, coefficients: np.ndarray, positions: Sequence[np.ndarray] | None = None) -> np.ndarray:
        bases = self._bases if positions is None else self._bases_at(positions)
        return _contract(coefficients, [basis.T for basis in bases])

    def field(self, coefficients: np.ndarray, low: float, high: float, zero: float = 0.0) -> Field:
        by_power = _contract(coefficients, [_LEGENDRE] * 3)
        ordered = tuple(float(by_power[powers]) for powers in reversed(_POWERS))
        return Field(ordered, self._scale, self._shift, float(low), float(high), float(zero))

    def _bases_at(self, positions: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            np.vander(along * scale + shift, _ORDERS, increasing=True) @ _LEGENDRE.T
            for along, scale, shift in zip(positions, self._scale, self._shift, strict=True)
        ]

    def _equations(
        self,
        weights: np.ndarray,
        weighted_values: np.ndarray,
        bases: Sequence[np.ndarray],
        pairs: Sequence[np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        return _contract(weights, pairs)[self._term_pairs], _contract(weighted_values, bases)[self._terms]

    def _solve(self, gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
        coefficients = np.zeros((_ORDERS,) * 3)
        if gram.any():
            coefficients[self._terms] = np.linalg.solve(gram + gram.max() * self._penalty, moments)
        return coefficients


def _pairs_of(basis: np.ndarray) -> np.ndarray:
    """At each point, the product of every two basis functions."""
    return (basis[:, :, None] * basis[:, None]).reshape(-1, _ORDERS**2)


def _contract(volume: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each axis by its matrix. Slice by slice, the products are too small to wake BLAS threads."""
    planes = matrices[1].T @ (volume @ matrices[2])
    depth, height, width = planes.shape
    return (matrices[0].T @ planes.reshape(depth, height * width)).reshape(-1, height, width)


@helper
def _cubic(c: Constants, z: f32, y: f32, x: f32) -> f32:
    # Grouped by powers of x, so that the rest is worked out once for each row.
    linear = (c[2] * z + c[5] * y + c[8]) * z + (c[11] * y + c[14]) * y + c[18]
    square = c[7] * z + c[13] * y + c[17]
    along_y = ((c[10] * y + c[12] + c[4] * z) * y + c[15] + (c[1] * z + c[6]) * z) * y
    constant = ((c[0] * z + c[3]) * z + c[9]) * z + along_y + c[19]
    return ((c[16] * x + square) * x + linear) * x + constant


@kernel()
def _divide_by_field(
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
    zero: f32,
    volume: Numbers,
    out: Floats,
) -> None:
    u = f32(z + start[0]) * scale[0] + shift[0]
    v = f32(y + start[1]) * scale[1] + shift[1]
    w = f32(x + start[2]) * scale[2] + shift[2]
    field = exp2(min(max(_cubic(coefficients, u, v, w), low), high))
    p = (z * shape[1] + y) * shape[2] + x
    out[p] = (f32(volume[p]) - zero) / field + zero
