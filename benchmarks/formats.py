"""Time reading and writing beside each format's library: `python -m benchmarks.formats`."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import nrrd
import numpy as np
import pydicom
import SimpleITK as sitk
import tifffile
from PIL import Image as Picture

import imgpipe
from benchmarks import data
from benchmarks.timing import timed
from tests import writers

_REPEATS = 24


def compare(what: str, ours: Callable[[], Any], *written: Path, **peers: Callable[[], Any]) -> None:
    """In turns, so that all see the same state of the disk's cache."""
    works = [ours, *peers.values()]
    rounds = np.empty((_REPEATS + 1, len(works)))
    for turn, seconds in enumerate(rounds):
        for n in np.roll(range(len(works)), turn):
            for path in written:  # replacing a file makes some file systems wait for the disk
                path.unlink(missing_ok=True)
            seconds[n] = timed(works[n])[0]
    own, *others = np.median(rounds[1:], axis=0)
    beside = (
        f"{name} {seconds * 1000:.1f} ms, {seconds / own:.2f}×"
        for name, seconds in zip(peers, others, strict=True)
    )
    print(f"{what:40}{own * 1000:8.1f} ms ", "; ".join(beside), flush=True)


def _itk_read(path: Path) -> np.ndarray:
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    return sitk.GetArrayFromImage(sitk.ReadImage(names))


def nifti(folder: Path, scans: dict[str, imgpipe.Image]) -> None:
    def ours(scan: imgpipe.Image) -> None:
        imgpipe.write(scan, folder / "ours.nii.gz")
        imgpipe.read(folder / "ours.nii.gz")

    def theirs(scan: imgpipe.Image) -> None:
        nibabel.save(nibabel.Nifti1Image(scan.data, scan.affine), folder / "theirs.nii.gz")
        np.asarray(nibabel.load(folder / "theirs.nii.gz").dataobj)

    for name, scan in scans.items():
        compare(
            f".nii.gz round trip, {name}",
            partial(ours, scan),
            *folder.iterdir(),
            nibabel=partial(theirs, scan),
        )


def itk_formats(folder: Path, scan: imgpipe.Image) -> None:
    for suffix in ".nrrd", ".mha":
        path = folder / f"a{suffix}"
        for compressed in False, True:
            writers.itk(scan.data, path, compressed)
            also = {"pynrrd": partial(nrrd.read, str(path))} if suffix == ".nrrd" else {}
            what = f"Read {suffix}{', compressed' * compressed}"
            compare(what, partial(imgpipe.read, path), SimpleITK=partial(_itk_read, path), **also)
        theirs = partial(writers.itk, scan.data, folder / f"b{suffix}")
        compare(
            f"Write {suffix}",
            partial(imgpipe.write, scan, path),
            path,
            folder / f"b{suffix}",
            SimpleITK=theirs,
        )


def dicom(folder: Path, scan: imgpipe.Image) -> None:
    def stacked(path: Path) -> np.ndarray:
        return np.stack([pydicom.dcmread(file).pixel_array for file in imgpipe.io.files_of(path)])

    classic, compressed, enhanced = folder / "classic", folder / "compressed", folder / "enhanced.dcm"
    writers.classic_dicom(scan.data, classic)
    writers.compressed_dicom(scan.data.astype(np.uint8), compressed)
    writers.enhanced_dicom(scan.data, enhanced)
    for path in classic, compressed, enhanced:
        also = {} if path == compressed else {"pydicom's pixels alone": partial(stacked, path)}
        compare(
            f"Read DICOM, {path.stem}",
            partial(imgpipe.read, path),
            SimpleITK=partial(_itk_read, path),
            **also,
        )


def pictures(folder: Path) -> None:
    stack, path = data.mirrored_to(data.nuclei_volume()[0], 384), folder / "a.tif"
    for name, options in ("ImageJ", {"imagej": True}), ("OME, zlib", {"ome": True, "compression": "zlib"}):
        tifffile.imwrite(path, stack, metadata={"axes": "ZYX"}, **options)
        compare(f"Read TIFF, {name}", partial(imgpipe.read, path), tifffile=partial(tifffile.imread, path))
    theirs = partial(tifffile.imwrite, folder / "b.tif", stack, ome=True)
    compare("Write TIFF", partial(imgpipe.write, stack, path), path, folder / "b.tif", tifffile=theirs)
    grey = data.mirrored_to(data.nuclei_sample()[0], 4096).astype(np.uint8)
    for suffix, options in (".png", {}), (".jpg", {"quality": 95}):
        path = folder / f"a{suffix}"
        save = partial(Picture.fromarray(grey).save, path, **options)
        compare(f"Write {suffix}", partial(imgpipe.write, grey, folder / f"b{suffix}"), Pillow=save)
        compare(
            f"Read {suffix}",
            partial(imgpipe.read, path),
            Pillow=lambda path=path: np.array(Picture.open(path)),
        )


def main() -> None:
    scan = imgpipe.read(data.data_path("heads/uih_3t.nii.gz"))
    result = imgpipe.run("brain-tissue", image=scan)
    with tempfile.TemporaryDirectory() as name:
        nifti(
            Path(name),
            {str(scan.data.dtype): scan, "float32": result["corrected"], "labels": result["tissue"]},
        )
        for part in itk_formats, dicom:
            part(Path(name), scan.with_data(scan.data.astype(np.int16)))
        pictures(Path(name))


if __name__ == "__main__":
    main()
