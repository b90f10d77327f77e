"""The fuzzy C-means rule itself. Values are float32, channel by channel, and not finite where left out."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from imgpipe.compute import Array, Kernel, helper, kernel, namespace
from imgpipe.compute.language import Constants, Flags, Floats, Sums, f32, scratch, u8
from imgpipe.compute.maths import exp2, is_finite, log2

_MOST_CONSTANTS = 48  # more than these compile slowly as a tuple


@dataclass(frozen=True)
class Rule:
    """How distances to the centres become memberships."""

    classes: int
    m: float
    scales: tuple[float, ...]  # for each channel, the factor that brings its spread near 1

    @property
    def form(self) -> tuple[int, int, bool]:
        """What a kernel is compiled for: classes, channels, and whether m is 2, which needs no powers."""
        return self.classes, len(self.scales), self.m == 2

    def arguments(self, centres: np.ndarray, like: Array) -> tuple[Any, Any, float]:
        """The centres, scales and m, as kernels take them."""
        if centres.size <= _MOST_CONSTANTS:
            return tuple(centres.ravel().tolist()), self.scales, float(self.m)
        xp = namespace(like)
        return xp.asarray(centres.ravel(), np.float32), xp.asarray(self.scales, np.float32), float(self.m)

    def sums(self, values: Array, centres: np.ndarray) -> np.ndarray:
        """For each class, its weight, then each channel's weighted offset from the centre."""
        size = values.size // len(self.scales)
        return _centre_sums(*self.form)(size, size, values, *self.arguments(centres, values))

    def moved(self, centres: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The centres after one pass. One with no weight stays."""
        sums = sums.reshape(self.classes, -1)
        return centres + sums[:, 1:] / np.maximum(sums[:, :1], 1e-30)

    def classify(self, values: Array, centres: np.ndarray) -> tuple[Array, Array]:
        """Labels from 1, and memberships. Both are 0 where a voxel is left out."""
        xp, shape = namespace(values), values.shape[1:]
        labels, memberships = xp.empty(shape, np.uint8), xp.empty((self.classes, *shape), np.float32)
        arguments = self.arguments(centres, values)
        _classifier(*self.form)(labels.size, labels.size, values, *arguments, labels, memberships)
        return labels, memberships


@helper
def load(i: int, stride: int, values: Floats, voxel: Floats) -> bool:
    """Copy one voxel's channels, and say whether they are all usable."""
    usable = True
    for c in range(len(voxel)):
        value = values[c * stride + i]
        usable = usable & is_finite(value)
        voxel[c] = value if is_finite(value) else f32(0)
    return usable


@helper
def nearest(voxel: Floats, centres: Constants, scales: Constants, distances: Floats) -> int:
    """Fill in the squared distance to each centre, and return the class of the least."""
    best = u8(0)
    least = f32(2e30)
    for k in range(len(distances)):
        total = f32(1e-30)  # keeps a voxel that lies on a centre finite
        for c in range(len(voxel)):
            gap = (voxel[c] - centres[k * len(voxel) + c]) * scales[c]
            total += gap * gap
        distances[k] = min(total, f32(1e30))
        best = u8(k) if distances[k] < least else best
        least = min(least, distances[k])
    return int(best)


@cache
def membership_helpers(m_is_2: bool) -> tuple[Kernel, Kernel]:
    @helper
    def to_memberships(u: Floats, m: f32) -> None:
        """Turn squared distances into memberships, in place."""
        least = u[0]
        for k in range(len(u)):
            least = min(least, u[k])
        total = f32(0)
        for k in range(len(u)):
            if m_is_2:
                u[k] = f32(1) / u[k]
            else:  # relative to the nearest centre, so that m close to 1 cannot overflow
                u[k] = exp2(log2(max(least / u[k], f32(1e-37))) / max(m - f32(1), f32(1e-7)))
            total += u[k]
        share = f32(1) / total
        for k in range(len(u)):
            u[k] *= share

    @helper
    def weight_of(membership: f32, m: f32) -> f32:
        if m_is_2:
            return membership * membership
        else:
            return exp2(m * log2(max(membership, f32(1e-37))))

    return to_memberships, weight_of


@cache
def _centre_sums(classes: int, channels: int, m_is_2: bool) -> Kernel:
    to_memberships, weight_of = membership_helpers(m_is_2)

    @kernel(sums=classes * (channels + 1))
    def centre_sums(
        i: int, sums: Sums, size: int, values: Floats, centres: Constants, scales: Constants, m: f32
    ) -> None:
        voxel = scratch(f32, channels)
        u = scratch(f32, classes)
        usable = load(i, size, values, voxel)
        nearest(voxel, centres, scales, u)
        to_memberships(u, m)
        for k in range(classes):
            weight = weight_of(u[k], m) if usable else f32(0)
            sums[k * (channels + 1)] += weight
            for c in range(channels):
                sums[k * (channels + 1) + c + 1] += weight * (voxel[c] - centres[k * channels + c])

    return centre_sums


@cache
def _classifier(classes: int, channels: int, m_is_2: bool) -> Kernel:
    to_memberships, _ = membership_helpers(m_is_2)

    @kernel()
    def classify(
        i: int,
        size: int,
        values: Floats,
        centres: Constants,
        scales: Constants,
        m: f32,
        labels: Flags,
        memberships: Floats,
    ) -> None:
        voxel = scratch(f32, channels)
        u = scratch(f32, classes)
        usable = load(i, size, values, voxel)
        label = u8(nearest(voxel, centres, scales, u) + 1)
        to_memberships(u, m)
        labels[i] = label if usable else u8(0)
        for k in range(classes):
            memberships[k * size + i] = u[k] if usable else f32(0)

    return classify
