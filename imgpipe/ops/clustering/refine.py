"""Centres and a bias field from the sample. The device sums each cell; the host fits to the cells."""

from functools import cache

import numpy as np

from imgpipe.compute import Array, Kernel, helper, kernel, namespace, to_host
from imgpipe.compute.language import Constants, Floats, f32, scratch
from imgpipe.ops.clustering.first_bias import Bias
from imgpipe.ops.clustering.lattice import Lattice
from imgpipe.ops.clustering.memberships import Rule, load, membership_helpers, nearest
from imgpipe.ops.polynomial import Field, PolynomialFit

_PLAIN_ROUNDS = 2  # which move only the centres
_MOST_ROUNDS = 24
_SETTLED = 0.005  # a change in gain, or in a centre as a share of the standard deviation
_STIFFNESS = 0.002
_WIDEST = 3  # gain, in log2
_MARGIN = 0.07  # in log2
_OUTLIER_WIDTH = 0.25  # of the least gap between centres


def refine(
    sample: Array, lattice: Lattice, rule: Rule, centres: np.ndarray, bias: Bias | None, robust: bool
) -> tuple[np.ndarray, list[Field]]:
    """The centres, and if there is a bias to start from, one field of mean 1 for each channel."""
    gains, zeros = bias or Bias(np.ones((len(rule.scales), *lattice.cells)), np.zeros(len(rule.scales)))
    if zeros.any():
        sample, centres = sample - namespace(sample).asarray(zeros[:, None, None, None]), centres - zeros
    fit = PolynomialFit(lattice.cell_centres(), degree=3, stiffness=_STIFFNESS)
    coefficients: list[np.ndarray] = []
    sampled = np.zeros(lattice.cells, bool)
    for done in range(_MOST_ROUNDS):
        started = done >= _PLAIN_ROUNDS
        sums = _cell_sums(sample, lattice, rule, centres, gains, robust and started)
        weights, totals = sums[:, 0], sums[:, 1:]
        sampled |= weights.any(axis=0)
        norms = np.einsum("kzyx,czyx->kc", weights, gains * gains)
        means = np.einsum("kczyx,czyx->kc", totals, gains) / np.maximum(norms, 1e-30)
        movement = np.abs(np.where(norms > 0, means - centres, 0) * rule.scales).max()
        centres = np.where(norms > 0, means, centres)
        if bias and started:
            fitted = [_fit_gain(fit, weights, totals[:, c], centres[:, c]) for c in range(len(gains))]
            coefficients = [terms for terms, _ in fitted]
            before, gains = gains, np.array([gain for _, gain in fitted])
            movement = max(movement, np.abs(gains - before).max(where=sampled, initial=0))
        if started and movement < _SETTLED:
            break
    if bias is None:
        return centres, []
    # Past the sampled cells a cubic runs wild, so it is held near the range that they show.
    shown = np.log2(gains[:, sampled])
    return centres + zeros, [
        fit.field(terms, logs.min() - _MARGIN, logs.max() + _MARGIN, zero)
        for terms, logs, zero in zip(coefficients, shown, zeros, strict=True)
    ]


def _fit_gain(
    fit: PolynomialFit, weights: np.ndarray, totals: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of the log2 gain that best takes the centres to the values, and each cell's gain."""
    evidence = np.einsum("k,kzyx->zyx", centres * centres, weights)
    seen = np.einsum("k,kzyx->zyx", centres, totals) / np.where(evidence > 0, evidence, 1)
    terms = fit.solve(evidence, evidence * np.log2(seen.clip(2.0**-_WIDEST, 2.0**_WIDEST)))
    gains = np.exp2(fit.on_grid(terms).clip(-_WIDEST, _WIDEST))
    mean = (gains * evidence).sum() / total if (total := evidence.sum()) else 1  # none in a channel of zeros
    terms[0, 0, 0] -= np.log2(mean)
    return terms, gains / mean


def _cell_sums(
    sample: Array, lattice: Lattice, rule: Rule, centres: np.ndarray, gains: np.ndarray, robust: bool
) -> np.ndarray:
    """For each class and cell, the samples' weight, then each channel's weighted sum."""
    xp = namespace(sample)
    gaps = (((centres[:, None] - centres) * rule.scales) ** 2).sum(2)
    np.fill_diagonal(gaps, np.inf)
    tolerance = max(float(gaps.min()) * _OUTLIER_WIDTH**2, 1e-20)
    sums = xp.empty((rule.classes, 1 + len(gains), *lattice.cells), np.float32)
    layout = lattice.cells, lattice.per_cell, len(sample), sample
    model = xp.asarray(gains.astype(np.float32)), *rule.arguments(centres, sample), tolerance
    _cell_summer(*rule.form, robust)(lattice.cells, *layout, *model, sums)
    return to_host(sums).astype(np.float64)


@helper
def _load_corrected(i: int, stride: int, sample: Floats, gain: Floats, voxel: Floats) -> bool:
    usable = load(i, stride, sample, voxel)
    for c in range(len(voxel)):
        voxel[c] /= gain[c]
    return usable


@cache
def _cell_summer(classes: int, channels: int, m_is_2: bool, robust: bool) -> Kernel:
    to_memberships, weight_of = membership_helpers(m_is_2)
    terms = classes * (channels + 1)

    @helper
    def weigh(
        i: int,
        points: int,
        layers: int,
        sample: Floats,
        gain: Floats,
        centres: Constants,
        scales: Constants,
        m: f32,
        tolerance: f32,
        weights: Floats,
    ) -> None:
        voxel = scratch(f32, channels)
        _load_corrected(i, points, sample, gain, voxel)
        own = nearest(voxel, centres, scales, weights)
        if robust:  # only a voxel among its own kind counts, and less the further it is from its centre
            weight = f32(0)
            for k in range(classes):
                weight = f32(1) / (f32(1) + weights[k] / tolerance) if k == own else weight
            for layer in range(1, layers):
                usable = _load_corrected(layer * channels * points + i, points, sample, gain, voxel)
                weight = f32(0) if usable & (nearest(voxel, centres, scales, weights) != own) else weight
            for k in range(classes):
                weights[k] = weight if k == own else f32(0)
        else:
            to_memberships(weights, m)
            for k in range(classes):
                weights[k] = weight_of(weights[k], m)

    @kernel(grain=1 << 6)
    def sum_cell(
        z: int,
        y: int,
        x: int,
        cells: Constants,
        per_cell: Constants,
        layers: int,
        sample: Floats,
        gains: Floats,
        centres: Constants,
        scales: Constants,
        m: f32,
        tolerance: f32,
        out: Floats,
    ) -> None:
        cell = (z * cells[1] + y) * cells[2] + x
        cell_count = cells[0] * cells[1] * cells[2]
        points = cell_count * per_cell[0] * per_cell[1] * per_cell[2]
        gain = scratch(f32, channels)
        voxel = scratch(f32, channels)
        weights = scratch(f32, classes)
        sums = scratch(f32, terms)
        for c in range(channels):
            gain[c] = gains[c * cell_count + cell]
        for term in range(terms):
            sums[term] = f32(0)
        for sz in range(z * per_cell[0], (z + 1) * per_cell[0]):
            for sy in range(y * per_cell[1], (y + 1) * per_cell[1]):
                row = (sz * cells[1] * per_cell[1] + sy) * cells[2] * per_cell[2]
                for i in range(row + x * per_cell[2], row + (x + 1) * per_cell[2]):
                    if load(i, points, sample, voxel):
                        weigh(i, points, layers, sample, gain, centres, scales, m, tolerance, weights)
                        for k in range(classes):
                            sums[k * (channels + 1)] += weights[k]
                            for c in range(channels):
                                sums[k * (channels + 1) + c + 1] += weights[k] * voxel[c]
        for term in range(terms):
            out[term * cell_count + cell] = sums[term]

    return sum_cell
