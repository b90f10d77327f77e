"""The shortest paths in many connectivity matrices, such as one for each subject."""

import numpy as np
from scipy.sparse import csgraph

import imgpipe
from imgpipe import Floats


@imgpipe.bulk
def floyd_warshall(distance: Floats) -> None:
    """From the length of each link, with infinity for none, to that of each shortest path."""
    n = len(distance)
    onward = np.empty(n, distance.dtype)  # a copy, which the compiler can keep in registers
    for via in range(n):
        for j in range(n):
            onward[j] = distance[via, j]
        for i in range(n):
            first_leg = distance[i, via]
            for j in range(n):
                distance[i, j] = min(distance[i, j], first_leg + onward[j])


def sample(count: int, nodes: int = 32) -> np.ndarray:
    generator = np.random.default_rng(0)
    lengths = 1 + generator.random((count, nodes, nodes), np.float32)
    lengths[generator.random(lengths.shape, np.float32) < 0.85] = np.inf
    lengths[:, range(nodes), range(nodes)] = 0
    return lengths


if __name__ == "__main__":
    batch = sample(500)
    expected = [csgraph.dijkstra(matrix) for matrix in batch]
    floyd_warshall(batch)
    assert np.allclose(batch, expected)
    print(f"Found the paths in {len(batch):,} matrices as SciPy's Dijkstra does.")
