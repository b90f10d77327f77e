"""The features of `glyphs` for bright ink on a clean background, one glyph at a time with SciPy and NumPy."""

import sys

import numpy as np
from scipy import ndimage

from benchmarks.timing import timed


def normalised(glyph: np.ndarray, size: int = 32, slant: float = 0.5) -> np.ndarray:
    ink = glyph.astype(np.float32) - glyph.min()
    ink /= ink.max()
    places = np.nonzero(ink)
    weights = ink[places]
    centre = np.average(places, axis=1, weights=weights)
    spread = np.cov(places, aweights=weights, ddof=0) + np.eye(2) / 12
    lean = slant * spread[0, 1] / spread[0, 0]
    variances = np.array([spread[0, 0], [-lean, 1] @ spread @ [-lean, 1]])
    step_y, step_x = 5.5 / size * (variances * variances.max()) ** 0.25
    matrix = np.array([[step_y, 0], [lean * step_y, step_x]])
    offset = centre - matrix @ np.full(2, (size - 1) / 2)
    return ndimage.affine_transform(ink, matrix, offset, (size, size), order=1, mode="grid-constant")


def band_weights(length: int, bands: int) -> np.ndarray:
    places = (np.arange(length) + 0.5) * bands / length - 0.5
    return (1 - np.abs(places - np.arange(bands)[:, None])).clip(0).astype(np.float32)


def directional(glyph: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    down, across = (ndimage.sobel(glyph, axis, mode="nearest") for axis in (0, 1))
    slanted = np.minimum(np.abs(across), np.abs(down))
    diagonal, agree = np.sign(down) * slanted * np.float32(2**0.5), across * down > 0
    parts = np.stack(
        [
            across - np.sign(across) * slanted,
            diagonal * agree,
            down - np.sign(down) * slanted,
            diagonal * ~agree,
        ]
    )
    roots = (rows @ np.concatenate([parts, -parts]).clip(0) @ columns.T).transpose(1, 2, 0).ravel() ** 0.25
    return roots / np.linalg.norm(roots)


def features(glyphs: np.ndarray) -> np.ndarray:
    weights = band_weights(32, 8)
    return np.array([directional(normalised(glyph), weights, weights) for glyph in glyphs])


def classify_with_an_svm(train: str, test: str) -> None:
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    def described(path: str) -> tuple[np.ndarray, np.ndarray]:
        with np.load(path) as stored:
            has_ink = stored["images"].any(axis=(1, 2))
            return features(stored["images"][has_ink]), stored["labels"][has_ink]

    model = make_pipeline(PCA(160, random_state=0), SVC(C=10))
    fitting = timed(lambda: model.fit(*described(train)))[0]
    reading, share = timed(lambda: model.score(*described(test)))
    print(f"{100 * share:.2f}%, fit {fitting:.1f} s, read {reading:.1f} s")


if __name__ == "__main__":
    classify_with_an_svm(*sys.argv[1:])
