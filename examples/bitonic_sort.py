"""Sort many short arrays. A sorting network makes the same comparisons whatever the data."""

import numpy as np

import imgpipe
from imgpipe import Floats


@imgpipe.bulk
def bitonic_sort(a: Floats) -> None:
    """The length must be a power of two."""
    size = 2
    while size <= len(a):
        gap = size // 2
        while gap > 0:
            for pair in range(len(a) // 2):
                i = 2 * pair - (pair & (gap - 1))
                low, high = (i, i + gap) if i & size == 0 else (i + gap, i)
                x, y = a[low], a[high]
                a[low], a[high] = min(x, y), max(y, x)
            gap //= 2
        size *= 2


def sample(count: int, length: int = 256) -> np.ndarray:
    return np.random.default_rng(0).random((count, length), np.float32)


if __name__ == "__main__":
    batch = sample(10_000)
    expected = np.sort(batch)
    bitonic_sort(batch)
    assert np.array_equal(batch, expected)
    print(f"Sorted {len(batch):,} arrays as np.sort does.")
