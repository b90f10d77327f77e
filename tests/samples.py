"""Small inputs whose answers are known."""

import numpy as np
from hypothesis import strategies as st
from scipy import ndimage

from imgpipe import Image, ImgpipeError, read
from imgpipe.chunks import as_lazy, settled
from imgpipe.chunks.driver import Driver

SPACING = (2.0, 0.5, 0.8)
T1 = (30.0, 90.0, 140.0)
AFFINE = np.array([[0, -3.0, 0, 60], [3, 0, 0, -70], [0, 0, 3.5, -50], [0, 0, 0, 1]])


def nested_tissues(shape=(44, 40, 36)):
    """WM inside GM inside CSF."""
    grid = np.meshgrid(*(np.linspace(-1.1, 1.1, length) for length in shape), indexing="ij", sparse=True)
    radius = np.sqrt(sum(along**2 for along in grid))
    return ((radius < 1).astype(int) + (radius < 0.93) + (radius < 0.7)).astype(np.uint8)


def scan_of(truth, means=T1, noise=3.0, seed=0):
    values = np.array([0, *means])[truth] + np.random.default_rng(seed).normal(0, noise, truth.shape)
    return values.astype(np.float32)


def phantom():
    """A scan, its mask, and its true labels."""
    truth = nested_tissues()
    scan = Image(scan_of(truth), AFFINE, "mm")
    return scan, scan.with_data(truth > 0, "mask"), truth


def nuclei(shape, seed=0, order="C"):
    """Crowded, noisy balls."""
    chance = np.random.default_rng(seed)
    centres = chance.random(shape) < 0.5 / 9 ** len(shape)
    inside = ndimage.gaussian_filter(100.0 * (ndimage.distance_transform_edt(~centres) < 4.5), 0.8)
    return np.array(chance.poisson(inside + 20), np.uint16, order=order)


def in_chunks(edges, device, function, *arrays, **options):
    """Calls an op on lazy copies of the arrays, and loads what it returns."""
    with Driver(edges, device, resident=True).driving():
        found = function(
            *(as_lazy(each) if isinstance(each, np.ndarray) else each for each in arrays), **options
        )
        if isinstance(found, tuple):
            return type(found)(*(np.asarray(settled(each)) for each in found))
        return np.asarray(settled(found))


@st.composite
def fields(draw):
    shape = draw(st.lists(st.sampled_from([2, 9, 31, 70]), min_size=2, max_size=3))
    noise = np.random.default_rng(draw(st.integers(0, 1000))).standard_normal(shape, np.float32)
    noise = ndimage.gaussian_filter(noise, draw(st.sampled_from([0, 1.5, 4])))
    return np.array((noise - noise.mean()) / noise.std(), order=draw(st.sampled_from("CF")))


def spacing(array):
    return np.array(SPACING[: array.ndim])


def is_read_or_refused_by_name(path, header, damage):
    """After setting bytes of the file that holds its header."""
    content = bytearray(header.read_bytes())
    for position, value in damage.items():
        content[position % len(content)] = value
    header.write_bytes(content)
    try:
        return np.isfinite(read(path).affine).all()
    except ImgpipeError as error:
        return str(error).startswith(str(path))


def walker_case(shape, contrast, noise, seeds):
    """Two phases in noise, and so many seeds of three labels, anywhere."""
    rng = np.random.default_rng(0)
    phase = ndimage.gaussian_filter(rng.standard_normal(shape), 3) > 0
    labels = np.zeros(shape, np.int32)
    labels.flat[rng.choice(labels.size, seeds, replace=False)] = np.arange(seeds) % 3 + 1
    return contrast * phase + rng.normal(0, noise, shape), labels
