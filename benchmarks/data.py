"""The scans and synthetic inputs that figures are measured on, and how they are scored."""

import os
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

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


def moved(scan: Image, degrees: tuple[float, ...], shift_mm: tuple[float, ...]) -> Image:
    """As if the head had turned and shifted between scans: other voxels under the same header."""
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    centre = (np.array(scan.shape) - 1) / 2
    offset = centre - turn @ centre + np.divide(shift_mm, scan.spacing)
    return scan.with_data(ndimage.affine_transform(scan.data, turn, offset, output=np.float32, order=1))


def flair(t1: Image, t2: Image) -> Image:
    """A stand-in from BrainWeb: dark fluid, GM a little brighter than WM, and bright fat."""
    return t1.with_data(
        t2.data * np.interp(t1.data, (45, 105, 135, 200), (0.1, 1.15, 1.2, 2.2)).astype(np.float32)
    )


def with_lesion(scan: Image, brain: np.ndarray, contrast: float, seed: int) -> tuple[Image, np.ndarray]:
    """A lobed lesion with a soft edge and a mottled inside, at `contrast` times the median around it."""
    rng, spacing = np.random.default_rng(seed), np.array(scan.spacing)
    radius = rng.uniform(8, 20)
    deep = np.argwhere(ndimage.distance_transform_edt(brain[::2, ::2, ::2], 2 * spacing) > 0.8 * radius)
    centre, stretch = 2 * deep[rng.integers(len(deep))], rng.uniform(0.75, 1.3, 3)
    box = tuple(
        slice(max(c - r, 0), c + r) for c, r in zip(centre, (2.5 * radius / spacing).astype(int), strict=True)
    )
    values, lesion = scan.data.astype(np.float32), np.zeros(scan.shape, bool)

    def blobs(width_mm: float) -> np.ndarray:
        field = ndimage.gaussian_filter(
            rng.standard_normal(values[box].shape), width_mm / spacing, mode="wrap"
        )
        return field / field.std()

    offsets = (
        (np.arange(n) + b.start - c) * s
        for n, b, c, s in zip(values[box].shape, box, centre, spacing / stretch, strict=True)
    )
    reach = np.sqrt(sum(along**2 for along in np.ix_(*offsets))) / radius
    parts, _ = ndimage.label((reach + 0.25 * blobs(radius / 4) < 1) & brain[box])
    lesion[box] = parts == np.bincount(parts[parts > 0]).argmax()
    level = contrast * np.median(values[box][brain[box]])
    inside = level * (1 + 0.05 * blobs(3) + 0.04 * rng.standard_normal(values[box].shape))
    values[box] += ndimage.gaussian_filter(lesion[box].astype(float), 0.6 / spacing) * (inside - values[box])
    return scan.with_data(values), lesion


def nuclei_images() -> list[tuple[np.ndarray, np.ndarray]]:
    paths = sorted(data_path("nuclei/images").glob("*.png"))
    return [
        (imgpipe.read(path).data, imgpipe.read(path.parent.with_name("masks") / path.name).data)
        for path in paths
    ]


def nuclei_sample() -> tuple[np.ndarray, np.ndarray]:
    image, truth = (imgpipe.read(shipped("data") / f"{name}.tif").data for name in ("nuclei", "nuclei-truth"))
    return image, truth


def nuclei_volume() -> tuple[np.ndarray, np.ndarray]:
    image, truth = (imgpipe.read(data_path(f"nuclei/3d/{name}.tif")).data for name in ("image", "mask"))
    return image, truth


def mirrored_to(image: np.ndarray, edge: int) -> np.ndarray:
    return np.pad(image, [(0, edge - length) for length in image.shape], "symmetric")


def magnified(image: np.ndarray, truth: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
    zoom = partial(ndimage.zoom, zoom=factor, grid_mode=True, mode="nearest")
    return zoom(image.astype(np.float32), order=1), zoom(truth, order=0)


def object_f1(found: np.ndarray, truth: np.ndarray) -> float:
    """At an intersection over union above a half."""
    shared = np.zeros((int(found.max()) + 1, int(truth.max()) + 1))
    np.add.at(shared, (found, truth), 1)
    ours, theirs = shared.sum(1)[1:, None], shared.sum(0)[1:]
    matched = np.count_nonzero(shared[1:, 1:] > (ours + theirs - shared[1:, 1:]) / 2)
    return 2 * matched / (np.count_nonzero(ours) + np.count_nonzero(theirs))


def hoda() -> tuple[Image, Image]:
    """The stacks to train on and to test."""
    return imgpipe.read(data_path("hoda/remaining_22352.cdb")), imgpipe.read(data_path("hoda/test_20000.cdb"))


def ahcd() -> tuple[Image, Image]:
    with zipfile.ZipFile(data_path("ahcd/ahcd_csv.zip")) as archive:

        def stack(part: str, count: int) -> Image:
            rows = np.loadtxt(archive.open(f"csv{part}Images {count}x1024.csv"), np.uint8, delimiter=",")
            labels = np.loadtxt(archive.open(f"csv{part}Label {count}x1.csv"), int)
            return imgpipe.stack_of(rows.reshape(-1, 32, 32).transpose(0, 2, 1).copy(), labels)

        return stack("Train", 13440), stack("Test", 3360)
