"""Seeded inputs, each awkward in its own way. A scene has an array for each thing that a stage takes."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage

type Scene = dict[str, np.ndarray]


def _field(shape: tuple[int, ...], sigma: float, seed: int = 0) -> np.ndarray:
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape, np.float32), sigma)
    return field / field.std()


def _points(mask: np.ndarray, count: int) -> np.ndarray:
    markers = np.zeros(mask.shape, np.int32)
    markers.flat[np.random.default_rng(1).choice(np.flatnonzero(mask), count, False)] = range(1, count + 1)
    return markers


def _picture(mask: np.ndarray, dtype: str) -> np.ndarray:
    """The mask, blurred and noisy, in that type's usual range."""
    noise = np.random.default_rng(2).standard_normal(mask.shape, np.float32)
    values = (0.2 + 0.5 * ndimage.gaussian_filter(mask, 1, output=np.float32) + 0.04 * noise).clip(0, 1)
    return (values * {"u1": 255, "u2": 4095}.get(dtype, 1)).astype(dtype)


def _scene(
    image: np.ndarray, mask: np.ndarray, markers: np.ndarray, labels: np.ndarray | None = None
) -> Scene:
    labels = ndimage.label(mask)[0] if labels is None else labels
    seeds = np.where(markers > 0, 1, 2 * (_points(~mask, min(np.count_nonzero(markers), 100_000)) > 0))
    other = np.roll(image, 2, -1)
    shares = (image - image.min()).astype(np.float32) / np.float32(np.ptp(image))
    return {
        "image": image,
        "other": other,
        "gappy": np.where(markers > 0, np.float32("nan"), other),
        "channels": np.stack([image, other, image[::-1]]),
        "mask": mask,
        "other_mask": np.roll(mask, 2, -1),
        "labels": labels,
        "truth": np.roll(labels, 1, -1),
        "markers": markers,
        "seeds": seeds.astype(np.uint8),
        "glyphs": (tiles := np.resize(image, (image.size // 783, 29, 27))),
        "features": tiles[: len(tiles) // 20],
        "memberships": np.stack([1 - shares, shares]),
    }


def _blobs(shape: tuple[int, ...], dtype: str, level: float = 1) -> Scene:
    mask = _field(shape, 4) > level
    return _scene(_picture(mask, dtype), mask, _points(mask, np.count_nonzero(mask) // 500 + 2))


def huge() -> Scene:
    """For a GPU, on which the other scenes take less time than Python does to start the work."""
    small = SCENES["large-3d"]()
    image, mask = (
        np.pad(small[name], [(0, n + n // 2) for n in small[name].shape], "symmetric")
        for name in ("image", "mask")
    )
    return _scene(image, mask, _points(mask, 30_000))


def _plateaus() -> Scene:
    levels = np.digitize(_field((161, 203, 187), 14), [-1, 0, 1]).astype(np.uint8)
    return _scene(60 * levels, levels > 0, _points(levels > 0, 12))


def _spiral() -> Scene:
    """One path, half a million pixels long, that a flood must follow from its two ends."""
    y, x = np.ogrid[-1023:1024, -1023:1024]
    mask = ((np.hypot(y, x) / 7 - np.arctan2(y, x) / (2 * np.pi)) % 1 < 0.6) & (np.hypot(y, x) < 1020)
    markers = np.zeros(mask.shape, np.int32)
    path, out = np.flatnonzero(mask), np.hypot(y, x)[mask]
    markers.flat[path[[out.argmin(), out.argmax()]]] = 1, 2
    return _scene(mask * np.uint8(200), mask, markers)


def _million() -> Scene:
    mask = _field((3001, 2503), 0.5) > -0.2
    markers = _points(mask, 1_000_000)
    nearest = ndimage.distance_transform_edt(markers == 0, return_distances=False, return_indices=True)
    return _scene(_picture(mask, "u2"), mask, markers, markers[tuple(nearest)] * mask)


SCENES: dict[str, Callable[[], Scene]] = {
    "small-2d": partial(_blobs, (257, 331), "u1"),
    "small-3d": partial(_blobs, (37, 101, 83), "u2"),
    "large-2d": partial(_blobs, (3001, 2503), "u2"),
    "large-3d": partial(_blobs, (131, 257, 199), "f4"),
    "sparse": partial(_blobs, (97, 331, 211), "f8", level=3.1),
    "plateaus": _plateaus,
    "spiral": _spiral,
    "million": _million,
}
