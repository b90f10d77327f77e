"""One-sided WENO-Z derivatives (Borges et al. 2008), as kernel helpers made from exact fractions."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from imgpipe.compute import Kernel, helper
from imgpipe.compute.kernels import function_from
from imgpipe.errors import UsageError

ORDERS = (3, 5, 7, 9)
Row = list[Fraction]
# How the stencils' roughnesses combine into one that is of a higher order (Castro et al. 2011).
_OVERALL = {2: (1, -1), 3: (1, 0, -1), 4: (1, 3, -3, -1), 5: (1, 2, -6, 2, 1)}
_NEGLIGIBLE = 1e-12  # a roughness against the others', which keeps the weights within float32


def reach_of(order: int) -> int:
    """How many voxels a derivative reads on each side."""
    if order not in ORDERS:
        raise UsageError(f"The order is {order}, but must be 3, 5, 7 or 9.")
    return (order + 1) // 2


@cache
def one_sided(order: int, real: type) -> Kernel:
    """A helper of (values, index, stride): the slope there for each stride, mostly from the side behind."""
    width = reach_of(order)

    def combined(weights: Sequence[Fraction | int], names: Sequence[str]) -> str:
        terms = zip(weights, names, strict=False)
        return " + ".join(name if w == 1 else f"real({float(w)}) * {name}" for w, name in terms if w)

    steps, roughnesses = [f"d{n}" for n in range(order)], [f"b{k}" for k in range(width)]
    lines = [
        f"d{n} = values[p + {n + 1 - width} * stride] - values[p + {n - width} * stride]"
        for n in range(order)
    ]
    for k in range(width):
        edge, squares = _stencil(width, k)
        lines.append(f"e{k} = {combined(edge, steps[k:])}")
        lines += [f"s{n} = {combined(row, steps[k:])}" for n, (_, row) in enumerate(squares)]
        squared = [f"(s{n} * s{n})" for n in range(len(squares))]
        lines.append(f"b{k} = {combined([factor for factor, _ in squares], squared)}")
    lines.append(f"overall = {combined(_OVERALL[width], roughnesses)}")
    lines.append(f"least = real({_NEGLIGIBLE}) * ({' + '.join(roughnesses)}) + real(1e-36)")
    for k in range(width):
        ideal = math.comb(width, k) * math.comb(width - 1, width - 1 - k)
        lines += [f"t = overall / (b{k} + least)", f"w{k} = real({ideal}) * (real(1) + t * t)"]
    weighted, total = (" + ".join(each.format(k) for k in range(width)) for each in ("w{0} * e{0}", "w{0}"))
    body = "\n    ".join([*lines, f"return ({weighted}) / ({total})"])
    return helper(function_from(f"def slope(values, p, stride):\n    {body}\n", {"real": real, "np": np}))


def _stencil(width: int, k: int) -> tuple[Row, list[tuple[Fraction, Row]]]:
    """The differences are a polynomial's means over cells, and the cell from 0 to 1 ends at the voxel.

    Returns the weights that give its value at 1, and its roughness as a sum of weighted squares.
    """
    powers, cells = range(width), range(k + 1 - width, k + 1)
    means = [[Fraction((cell + 1) ** (n + 1) - cell ** (n + 1), n + 1) for n in powers] for cell in cells]
    coefficients = _inverse(means)
    # The integrals over the cell of the products of two powers' derivatives, summed over their orders.
    gram = [
        [
            sum(
                Fraction(math.perm(m, d) * math.perm(n, d), m + n - 2 * d + 1)
                for d in range(1, min(m, n) + 1)
            )
            for n in powers
        ]
        for m in powers
    ]
    left, squares = np.array(gram, object), []
    for n in powers[1:]:
        row = left[n] / left[n, n]
        squares.append((left[n, n], list(row @ coefficients)))
        left = left - np.outer(left[n], row)
    return list(coefficients.sum(0)), squares


def _inverse(matrix: list[Row]) -> np.ndarray:
    """Of one that needs no pivoting."""
    size = len(matrix)
    both = np.hstack([np.array(matrix, object), np.eye(size, dtype=object)])
    for n in range(size):
        row = both[n] / both[n, n]
        both -= np.outer(both[:, n], row)
        both[n] = row
    return both[:, size:]
