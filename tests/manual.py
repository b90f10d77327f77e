"""The manual's pages, their examples, and small files under the names that those use."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import imgpipe
from imgpipe import Image, samples
from tests.writers import ome_zarr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(
    r"(?:Saved as `(?P<name>[^`]+)`:\n\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```", re.M | re.S
)


class Example(NamedTuple):
    name: str | None  # of the file that the page says to save it as
    language: str
    text: str


def examples(page):
    """Blocks of `text` are listings. One of no stated language counts as commands."""
    found = [Example(**match.groupdict()) for match in _BLOCK.finditer(page.read_text("utf-8"))]
    return [each._replace(language=each.language or "sh") for each in found if each.language != "text"]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))


def write_inputs(folder):
    head, t2, flair, lesion = map(
        _coarse, (samples.head(), samples.t2(), samples.lesion(), samples.lesion_truth())
    )
    brain = head.with_data(imgpipe.ops.brain_mask(head.data, head.affine), "mask")
    pixels, truth = samples.nuclei().data[:160, :320], samples.nuclei_truth().data[:160, :320]
    cells = np.stack([pixels, pixels[::-1]])
    files = {
        "T1.nii.gz scans/01.nii.gz scans/02.nii.gz study/01/T1.nii.gz": head,
        "dataset/sub-01/anat/sub-01_T1w.nii.gz dataset/sub-02/anat/sub-02_T1w.nii.gz": head,
        "masks/01.nii.gz masks/02.nii.gz": brain,
        "T2.nii.gz": t2,
        "T2-brain.nii.gz": t2.with_data(brain.data, "mask"),
        "FLAIR.nii.gz": flair,
        "painted.nii.gz": flair.with_data(lesion.data + np.uint8(2) * (flair.data < 130), "labels"),
        "images/a.tif more-images/c.tif": _micrograph(pixels[:, :160]),
        "images/b.tif": _micrograph(pixels[:, 160:]),
        "masks/a.tif": _micrograph(truth[:, :160]),
        "masks/b.tif": _micrograph(truth[:, 160:]),
        "huge.ome.zarr": _micrograph(pixels),
        "cells.ome.tif": _micrograph(cells, "channel"),
        "film.tif": _micrograph(cells, "time"),
    }
    digits = samples.glyphs(40)
    for n, label in enumerate(digits.items["label"]):
        files[f"letters/{label}/{n}.png unread/{n}.png"] = digits.data[n]
    for names, image in files.items():
        for name in names.split():
            imgpipe.write(image, folder / name)
    ome_zarr(cells[:, None, :68, :76], folder / "cells.ome.zarr", levels=2, channels=("GFP", "DAPI"))
    (folder / "dataset/dataset_description.json").write_text('{"Name": "heads", "BIDSVersion": "1.10.0"}')


def _coarse(scan):
    steps = [round(2 / size) for size in scan.spacing]
    return Image(
        scan.data[tuple(slice(None, None, n) for n in steps)], scan.affine @ np.diag([*steps, 1]), "mm"
    )


def _micrograph(data, *leading):
    return Image(data, np.diag([0.3, 0.3, 0.3, 1]), "um", axes=(*leading, "y", "x"))
