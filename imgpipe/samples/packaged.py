"""The real images that ship with the package."""

from imgpipe import io
from imgpipe.files import SAMPLES, shipped
from imgpipe.values import Image

HEAD, NUCLEI = (shipped("data") / SAMPLES[pipeline] for pipeline in ("brain-tissue", "nuclei"))


def head() -> Image:
    """Colin27: a T1-weighted head in voxels of 1 mm."""
    return io.read(HEAD)


def nuclei() -> Image:
    """A fluorescence image of 512 × 512 pixels, from BBBC038."""
    return io.read(NUCLEI)


def nuclei_truth() -> Image:
    """The 125 nuclei that BBBC038's contributors labelled in `nuclei()`."""
    truth = io.read(NUCLEI.with_stem("nuclei-truth"))
    return truth.with_data(truth.data, "labels")
