"""The head's midplane, on the working grid and on the host."""

import numpy as np

from imgpipe.compute import ndimage
from imgpipe.ops.separable import gaussian

_SAMPLES = 6000


def best_mirror(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The reflection, between left and right, under which the head is most like itself."""
    from scipy.optimize import minimize

    smooth, points = gaussian(values, [1.5] * 3), np.argwhere(inside)
    points = points[:: -(-len(points) // _SAMPLES)]
    own, centre, radius = smooth[tuple(points.T)], points.mean(0), points.std(0).mean() + 1

    def reflection(plane: np.ndarray) -> np.ndarray:
        normal = np.array([*plane[:2] / radius, 1])
        normal /= np.linalg.norm(normal)
        offset = 2 * (normal @ centre + plane[2]) * normal
        return np.column_stack([np.eye(3) - 2 * np.outer(normal, normal), offset])

    def mismatch(plane: np.ndarray) -> float:
        matrix = reflection(plane)
        mirrored = ndimage(smooth).map_coordinates(smooth, matrix[:, :3] @ points.T + matrix[:, 3:], order=1)
        return float(np.abs(own - mirrored).mean())

    start = np.vstack([np.zeros(3), 2 * np.eye(3)])
    options = {"initial_simplex": start, "xatol": 0.05, "fatol": np.inf}
    return reflection(minimize(mismatch, start[0], method="Nelder-Mead", options=options).x.round(1))
