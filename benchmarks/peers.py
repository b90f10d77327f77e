"""The peers, run in their own environment: `python -m benchmarks.peers JOB ARRAYS.npz`.

The arrays in the file are the job's arguments, and its results replace them.
"""

import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import median_seconds, peak_bytes, timed


def n4_atropos(image: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> dict[str, Any]:
    import ants

    scan, brain = (
        ants.from_numpy(each.astype(np.float32), spacing=spacing.tolist()) for each in (image, mask)
    )

    def segment() -> Any:
        corrected = ants.n4_bias_field_correction(scan, mask=brain)
        return ants.atropos(a=corrected, x=brain, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")

    seconds, found = timed(segment)
    return {"seconds": seconds, "labels": found["segmentation"].numpy()}


def scikit_fuzzy(values: np.ndarray) -> dict[str, Any]:
    from skfuzzy import cmeans

    seconds, found = timed(lambda: cmeans(values[None], 3, 2, error=0.005, maxiter=1000, seed=0))
    memory = peak_bytes(lambda: cmeans(values[None], 3, 2, error=0.005, maxiter=3, seed=0))
    return {"seconds": seconds, "centres": np.sort(found[0][:, 0]), "passes": found[5], "bytes": memory}


def scikit_image(heights: np.ndarray, markers: np.ndarray) -> dict[str, Any]:
    from skimage.segmentation import watershed

    return {"seconds": median_seconds(lambda: watershed(heights, markers), 3)}


def simple_itk(heights: np.ndarray, markers: np.ndarray) -> dict[str, Any]:
    import SimpleITK

    images = SimpleITK.GetImageFromArray(heights), SimpleITK.GetImageFromArray(markers)
    flood = SimpleITK.MorphologicalWatershedFromMarkers
    return {"seconds": median_seconds(lambda: flood(*images, markWatershedLine=False), 3)}


def random_walker(
    image: np.ndarray, seeds: np.ndarray, mode: np.ndarray, tolerance: np.ndarray
) -> dict[str, Any]:
    from skimage import segmentation

    options = {"mode": str(mode), "tol": float(tolerance), "prob_tol": 1, "return_full_prob": True}
    seconds, found = timed(lambda: segmentation.random_walker(image, seeds, **options))
    return {"seconds": seconds, "probabilities": found}


def pyswarms(bounds: np.ndarray, shift: np.ndarray) -> dict[str, Any]:
    from benchmarks.functions import rastrigin

    def search() -> float:
        swarm = GlobalBestPSO(20, len(shift), {"w": 0.72984, "c1": 1.49618, "c2": 1.49618}, tuple(bounds.T))
        return swarm.optimize(rastrigin, 10_000, verbose=False, shift=shift)[0]

    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # it writes a log wherever it is
        from pyswarms.single import GlobalBestPSO

        return {"seconds": median_seconds(search, 5), "value": search()}


def ask(python: str, job: str, **arrays: Any) -> dict[str, Any]:
    """Run a job with the peers' interpreter."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "arrays.npz")
        np.savez(path, **arrays)
        subprocess.run([python, "-m", "benchmarks.peers", job, path], check=True)
        with np.load(path) as results:
            return {name: value[()] for name, value in results.items()}


if __name__ == "__main__":
    job, file = sys.argv[1:]
    np.savez(file, **globals()[job](**np.load(file)))
