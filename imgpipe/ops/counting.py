"""How many voxels each label has."""

import numpy as np

from imgpipe.compute import Array, kernel, namespace
from imgpipe.compute.language import Ints, Sums, f32
from imgpipe.ops.grid import Layout

_FEW = 8


def label_counts(labels: Array) -> dict[int, int]:
    """The size of each label that occurs, by rising label and without 0."""
    volume = Layout(labels).volume(labels, "labels")
    counts = _count_few(volume.size, volume).astype(np.int64).tolist()
    if sum(counts) == volume.size:
        found = zip(range(_FEW), counts, strict=True)
    else:
        found = zip(
            *(each.tolist() for each in namespace(volume).unique(volume, return_counts=True)), strict=True
        )
    return {label: count for label, count in found if label and count}


@kernel(sums=_FEW, grain=1 << 16)
def _count_few(i: int, counts: Sums, labels: Ints) -> None:
    for label in range(_FEW):
        counts[label] += f32(1) if labels[i] == label else f32(0)
