"""Sort many short arrays. A sorting network makes the same comparisons whatever the data."""

import numpy as np

import imgpipe
from imgpipe import Floats


@imgpipe.bulk
def bitonic_sort(a: Floats) -> None:
    """The length must be a power of two."""
    for level in range(1, len(a).bit_length()):
        for step in reversed(range(level)):
            for pair in range(len(a) // 2):
                i = (pair + (pair >> step << step)) % len(a)  # the % shows that it needs no check
                falling = (i >> level & 1) << step
                low, high = i ^ falling, i ^ falling ^ (1 << step)
                a[low], a[high] = min(a[low], a[high]), max(a[high], a[low])


def sample(count: int, length: int = 256) -> np.ndarray:
    return np.random.default_rng(0).random((count, length), np.float32)


if __name__ == "__main__":
    batch = sample(10_000)
    expected = np.sort(batch)
    bitonic_sort(batch)
    assert np.array_equal(batch, expected)
    print(f"Sorted {len(batch):,} arrays as np.sort does.")
