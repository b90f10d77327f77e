"""The scans and synthetic inputs that figures are measured on, and how they are scored."""

import os
from pathlib import Path

import numpy as np
from scipy import ndimage

import imgpipe
from imgpipe import Image
from imgpipe.files import shipped

IBSR_SCANS = ("01", "03", "04", "05", "07")
HEADS = ("colin27", "contrast_agent", "long_neck", "thick_slices", "uih_3t")
_GLIAL = 8


def data_folder() -> Path | None:
    folder = os.environ.get("IMGPIPE_TEST_DATA")
    return Path(folder) if folder and Path(folder).is_dir() else None


def data_path(name: str) -> Path:
    folder = data_folder()
    if folder is None:
        raise SystemExit(
            "Set IMGPIPE_TEST_DATA to the folder of test data that docs/benchmarks.md describes."
        )
    return folder / name


def brainweb(contrast: str = "t1") -> tuple[Image, np.ndarray]:
    """The whole head, and its true labels: 1 CSF, 2 GM with glial matter, 3 WM."""
    phantom = np.rint(imgpipe.read(data_path("brainweb/phantom_crisp.nii.gz")).data).astype(np.uint8)
    truth = np.where(phantom == _GLIAL, np.uint8(2), phantom * (phantom <= 3))
    return imgpipe.read(data_path(f"brainweb/{contrast}.nii.gz")), truth


def degraded(scan: Image, seed: int) -> Image:
    """With a bias field from 0.8 to 1.2 that is no polynomial, and Rician noise of 8% of BrainWeb's WM."""
    rng = np.random.default_rng(seed)
    grid = np.meshgrid(*(np.linspace(-1, 1, length) for length in scan.shape), indexing="ij", sparse=True)
    waves = sum(
        np.cos(sum(rng.uniform(0.5, 1.6) * along for along in grid) + rng.uniform(0, 2 * np.pi))
        for _ in range(3)
    )
    biased = scan.data * (0.8 + 0.4 * (waves - waves.min()) / np.ptp(waves))
    real, imaginary = rng.normal(0, 10.8, (2, *scan.shape))
    return scan.with_data(np.hypot(biased + real, imaginary).astype(np.float32))


def shaded(scan: Image) -> Image:
    """As through a surface coil: two and a half times as bright at the middle of one face."""
    x, y, z = np.ix_(*(np.linspace(-1, 1, length, dtype=np.float32) for length in scan.shape))
    return scan.with_data(scan.data * (1 + 1.5 * np.exp(-1.5 * (x * x + (y + 1) ** 2 + z * z))))


def ibsr(number: str) -> tuple[Image, np.ndarray]:
    labels = imgpipe.read(data_path(f"ibsr/IBSR_{number}_seg.nii.gz")).data
    return imgpipe.read(data_path(f"ibsr/IBSR_{number}.nii.gz")), labels.astype(np.uint8)


def head_path(name: str) -> Path:
    return shipped("data") / "colin27.nii.gz" if name == "colin27" else data_path(f"heads/{name}.nii.gz")


def head(name: str) -> tuple[Image, np.ndarray]:
    """A raw head, and a model-labelled mask of its brain."""
    return imgpipe.read(head_path(name)), imgpipe.read(data_path(f"heads/{name}_mask.nii.gz")).data > 0


def smoothed_noise(shape: tuple[int, ...], markers: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Heights, and markers on random voxels."""
    rng = np.random.default_rng(seed)
    heights = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), 2)
    seeds = np.zeros(shape, np.int32)
    seeds.flat[rng.choice(seeds.size, markers, replace=False)] = np.arange(1, markers + 1)
    return heights, seeds


def to_8_bit(heights: np.ndarray) -> np.ndarray:
    return np.rint((heights - heights.min()) * (255 / np.ptp(heights))).astype(np.uint8)


def without_ties(heights: np.ndarray) -> np.ndarray:
    """Each value's rank, which float32 holds exactly up to 256³."""
    ranks = np.empty(heights.size, np.float32)
    ranks[heights.argsort(axis=None, kind="stable")] = np.arange(heights.size)
    return ranks.reshape(heights.shape)


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def tissue_dice(labels: np.ndarray, truth: np.ndarray) -> list[float]:
    return [dice(labels == tissue, truth == tissue) for tissue in (1, 2, 3)]


def ibsr_dice(labels: np.ndarray, truth: np.ndarray) -> list[float]:
    """GM and WM. IBSR counts sulcal CSF as GM, so voxels found as CSF but labelled GM are left out."""
    scored = ~((labels == 1) & (truth == 2))
    return tissue_dice(labels[scored], truth[scored])[1:]


def mask_shares(mask: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The share of GM and WM that a mask keeps, and the share of the mask that is not brain."""
    return float(mask[truth >= 2].mean()), float((truth[mask] == 0).mean())
