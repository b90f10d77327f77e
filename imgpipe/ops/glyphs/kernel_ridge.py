"""Kernel ridge regression as matrix products: BLAS and LAPACK, or on a GPU cuBLAS and cuSOLVER."""

from collections.abc import Iterator, Mapping

import numpy as np

from imgpipe.compute import Array, namespace, to_host
from imgpipe.compute.interrupts import stop_if_interrupted

_CELLS = 1 << 23  # of one block of similarities, which bounds the memory
_JITTER = 1e-6  # of the ridge, so that repeated glyphs leave the system solvable


def _blocks(rows: Array, against: int) -> Iterator[slice]:
    step = max(1, _CELLS // against)
    for start in range(0, len(rows), step):
        stop_if_interrupted()
        yield slice(start, start + step)


def fit(
    features: Array, answers: np.ndarray, components: int, centres: int, gamma: float, ridge: float
) -> dict[str, np.ndarray]:
    """Least squares with a Gaussian kernel on principal components, around some of the rows (Nyström).

    A quarter of the centres are drawn from all rows. The rest are among those that a fit on the first ones
    finds hardest, which does as well as twice as many at random.
    """
    xp = namespace(features)
    mean = features.mean(axis=0, dtype=np.float64)
    centred = (features[block] - mean for block in _blocks(features, features.shape[1]))
    variances, axes = xp.linalg.eigh(sum(part.T @ part for part in centred) / len(features))
    spread = float(variances[-components:].sum())
    model = {"mean": mean, "projection": axes[:, ::-1][:, :components] * (gamma / (spread or 1)) ** 0.5}
    model = {name: array.astype(np.float32) for name, array in model.items()}
    points, classes = (features - model["mean"]) @ model["projection"], xp.asarray(answers)
    model["centres"] = points
    if len(points) > centres:
        chosen = _spread_over_classes(answers, min(centres, max(centres // 4, answers.max() + 1)))
        first = points[xp.asarray(chosen)]
        order = _margins(points, classes, first, _weights(points, classes, first, ridge)).argsort(
            kind="stable"
        )
        # Not only the very hardest, which in a large set are its wrong labels.
        hard = order[~np.isin(order, chosen)][: max(centres - len(chosen), len(points) // 8)]
        more = np.random.default_rng(0).permutation(np.sort(hard))[: centres - len(chosen)]
        model["centres"] = points[xp.asarray(np.union1d(chosen, more))]
    model["weights"] = _weights(points, classes, model["centres"], ridge)
    return {name: to_host(array) for name, array in model.items()}


def _weights(points: Array, classes: Array, centres: Array, ridge: float) -> Array:
    """In float64, since the normal equations square the condition number."""
    xp, centres = namespace(points), centres.astype(np.float64)
    system, numbers = ridge * _similarities(centres, centres), xp.arange(int(classes.max()) + 1)
    system.reshape(-1)[:: len(system) + 1] += ridge * _JITTER
    wanted = xp.zeros((len(centres), len(numbers)))
    for block in _blocks(points, len(centres) // 2 + 1):
        near = _similarities(points[block].astype(np.float64), centres)
        system += near.T @ near
        wanted += near.T @ (classes[block, None] == numbers).astype(np.float64)
    return xp.linalg.solve(system, wanted).astype(np.float32)


def _margins(points: Array, classes: Array, centres: Array, weights: Array) -> np.ndarray:
    """By how much each row's own class beats the best other."""
    xp, margins = namespace(points), []
    for block in _blocks(points, max(weights.shape)):
        outputs = _similarities(points[block], centres) @ weights
        is_own = classes[block, None] == xp.arange(weights.shape[1])
        margins.append((outputs * is_own).sum(axis=1) - xp.where(is_own, -np.inf, outputs).max(axis=1))
    return to_host(xp.concatenate(margins))


def predict(features: Array, model: Mapping[str, np.ndarray]) -> np.ndarray:
    xp = namespace(features)
    mean, projection, centres, weights = (
        xp.asarray(model[name]) for name in ("mean", "projection", "centres", "weights")
    )
    best = [
        (_similarities((features[block] - mean) @ projection, centres) @ weights).argmax(axis=1)
        for block in _blocks(features, max(weights.shape))
    ]
    return to_host(xp.concatenate(best))


def _similarities(points: Array, centres: Array) -> Array:
    """exp(−|p − c|²), with the squares folded into the one product."""
    xp = namespace(points)
    p, c = (-(each * each).sum(axis=1, keepdims=True) for each in (points, centres))
    exponents = xp.hstack([2 * points, p, xp.ones_like(p)]) @ xp.hstack([centres, xp.ones_like(c), c]).T
    return xp.exp(exponents, out=exponents)


def _spread_over_classes(answers: np.ndarray, count: int) -> np.ndarray:
    """Rows at random, taking each class in turn so that a rare one is not left out."""
    shuffled = np.random.default_rng(0).permutation(len(answers))
    by_class = shuffled[np.argsort(answers[shuffled], kind="stable")]
    turn = np.arange(len(answers)) - np.searchsorted(answers[by_class], answers[by_class])
    return np.sort(by_class[np.argsort(turn, kind="stable")[:count]])
