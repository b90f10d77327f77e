"""What every format promises. Its files come from another library's writer."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import imgpipe
from imgpipe import Image, ImgpipeError
from imgpipe.io import files_of
from tests import writers
from tests.fuzzing import refusals
from tests.samples import AFFINE


class Format(NamedTuple):
    suffix: str
    save: Callable  # (array, path), with writers.SECRET in the header
    holds: str  # "place", "spacing" or "pixels"
    writable: bool = True


FORMATS = {
    "nifti": Format(".nii.gz", writers.nifti, "place"),
    "plain nifti": Format(".nii", writers.nifti, "place"),
    "pair by its voxels": Format(".img", writers.nifti, "place"),
    "mgh": Format(".mgh", writers.nifti, "place"),
    "analyze pair": Format(".hdr", writers.nifti, "place"),
    "mgz": Format(".mgz", writers.nifti, "place"),
    "nrrd": Format(".nrrd", writers.itk, "place"),
    "gzip nrrd": Format(".nhdr", writers.compressed_itk, "place"),
    "metaimage": Format(".mhd", writers.itk, "place"),
    "zlib metaimage": Format(".mha", writers.compressed_itk, "place"),
    "dicom": Format("", writers.classic_dicom, "place", writable=False),
    "compressed dicom": Format("", writers.compressed_dicom, "place", writable=False),
    "enhanced dicom": Format(".dcm", writers.enhanced_dicom, "place", writable=False),
    "ome-tiff": Format(".ome.tif", writers.ome_tiff, "spacing"),
    "imagej tiff": Format(".tif", writers.imagej_tiff, "spacing"),
    "lzw tiff": Format(".TIFF", writers.plain_tiff, "pixels"),
    "png": Format(".png", writers.picture, "pixels"),
    "jpeg": Format(".jpg", writers.picture, "pixels", writable=False),
}
every_format = pytest.mark.parametrize("name", FORMATS)
every_writable = pytest.mark.parametrize("name", [name for name, each in FORMATS.items() if each.writable])
VOLUME = np.random.default_rng(0).integers(0, 200, (24, 20, 5), np.uint8)


def sample(name):
    return VOLUME[..., 0] if name in ("png", "jpeg") else VOLUME


def saved(name, folder):
    path = folder / f"é b{FORMATS[name].suffix}"
    FORMATS[name].save(sample(name), path)
    return path


@every_format
def test_values_and_geometry_are_read_and_identifiers_are_not(name, tmp_path):
    image, holds = imgpipe.read(saved(name, tmp_path)), FORMATS[name].holds
    np.testing.assert_allclose(image.data, sample(name), atol=3 if name == "jpeg" else 0)
    assert image.data.dtype.isnative
    assert image.unit == {"place": "mm", "spacing": "um", "pixels": None}[holds]
    expected = {"place": AFFINE, "spacing": np.diag([*writers.MICROMETRES, 1]), "pixels": np.eye(4)}[holds]
    np.testing.assert_allclose(image.affine, expected, atol=1e-4)
    for suffix in ".nii", ".tif", ".nrrd", ".mha":
        imgpipe.write(image, tmp_path / f"copy{suffix}")
        assert writers.SECRET.encode() not in (tmp_path / f"copy{suffix}").read_bytes()
        np.testing.assert_allclose(
            imgpipe.read(tmp_path / f"copy{suffix}").affine_mm, image.affine_mm, atol=1e-4
        )


@every_writable
@pytest.mark.parametrize("dtype", [bool, "u1", "i1", "i2", "u2", ">u2", "i4", "i8", "f2", "f4", "f8"])
def test_what_is_written_reads_back_here_and_elsewhere(name, dtype, tmp_path):
    image, path = (
        Image((sample(name) // 2).astype(dtype), AFFINE, "mm"),
        tmp_path / f"é b{FORMATS[name].suffix}",
    )
    imgpipe.write(image, path)
    back, (data, affine) = imgpipe.read(path), writers.read_elsewhere(path)
    np.testing.assert_allclose(back.affine, AFFINE, atol=1e-5)
    for values in back.data, data:
        np.testing.assert_array_equal(values.astype(dtype), image.data)
    if FORMATS[name].holds == "place":
        np.testing.assert_allclose(affine, AFFINE, atol=1e-5)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".tif"])
@pytest.mark.parametrize("shape", [(4, 5, 6), (3, 5, 3), (1, 5, 6), (5, 6)], ids=str)
@pytest.mark.parametrize("unit", ["um", None])
def test_kinds_names_and_units_survive(suffix, shape, unit, tmp_path):
    voxels = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    scan, shares = Image(voxels, AFFINE, unit), np.stack([voxels, 119 - voxels]) / np.float32(119)
    images = [scan, scan.with_data(shares)]
    if unit or suffix != ".nii.gz":
        images += [
            scan.with_data(voxels > 9, "mask"),
            scan.with_data(voxels % 3, "labels", ("GM", "é<b>")),
            scan.with_data(shares, "memberships", ("GM", "WM")),
        ]
    for image in images:
        imgpipe.write(image, tmp_path / f"a{suffix}")
        back = imgpipe.read(tmp_path / f"a{suffix}")
        assert (back.kind, back.names, back.unit, back.leading_axis) == (
            image.kind,
            image.names,
            unit,
            image.leading_axis,
        )
        np.testing.assert_array_equal(back.data.squeeze(), image.data.squeeze(), strict=True)
        np.testing.assert_allclose(back.affine, AFFINE, atol=1e-5)


@every_format
@pytest.mark.parametrize("kept", [0, 0.01, 0.3, 0.5, 0.6, 0.9, 0.97])
def test_a_truncated_file_is_named(name, kept, tmp_path):
    path = saved(name, tmp_path)
    part = files_of(path)[0]
    part.write_bytes(part.read_bytes()[: int(kept * part.stat().st_size)])
    if name == "imagej tiff" and kept >= 0.5:  # only the later pages' headers are lost, which ImageJ ignores
        np.testing.assert_array_equal(imgpipe.read(path).data, VOLUME)
        return
    with pytest.raises(ImgpipeError, match=r"é b.*(empty|cut short|damaged)"):
        imgpipe.read(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@every_format
def test_a_damaged_header_is_read_or_refused_by_name(name, tmp_path, capfd, caplog):
    path = saved(name, tmp_path)
    for message in refusals(path, files_of(path)[-1], count=60):
        assert message.startswith(str(path))
        assert message.isprintable()
        assert writers.SECRET not in message or "Its voxels should be in" in message
    assert not capfd.readouterr().err
    assert {record.name for record in caplog.records} <= {"pydicom.pixels.decoders.base"}  # a codec's words


@pytest.mark.parametrize("name", ["nifti", "mgz", "gzip nrrd", "zlib metaimage", "png"])
def test_damage_under_a_checksum_is_noticed(name, tmp_path):
    path = saved(name, tmp_path)
    content = bytearray((part := files_of(path)[0]).read_bytes())
    content[-60] ^= 1
    part.write_bytes(content)
    with pytest.raises(ImgpipeError, match="damaged"):
        imgpipe.read(path)


def test_a_format_is_one_file_that_is_imported_only_to_be_used(tmp_path):
    shutil.copytree(Path(imgpipe.__file__).parent, tmp_path / "imgpipe")
    (tmp_path / "imgpipe/io/text.py").write_text(
        "import numpy\nfrom imgpipe import Image\nfrom imgpipe.io.formats import Format\n"
        "FORMAT = Format(\n    suffixes=('.grid.txt',),\n    results='.tif',\n)\n"
        "def read(path):\n    return Image(numpy.loadtxt(path))\n"
    )
    (tmp_path / "a.grid.txt").write_text("1 2\n3 4")
    script = (
        "import pathlib, sys; from imgpipe import io; path = pathlib.Path('a.grid.txt');"
        "print(io.stem(path), io.is_image(path), io.result_suffix(path), io.read(path).data.sum(),"
        "*(name for name in io.FORMATS if f'imgpipe.io.{name}' in sys.modules))"
    )
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert shown.split() == ["a", "True", ".tif", "10.0", "text"]


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".tif", ".png", ".dcm"])
def test_a_header_that_claims_terabytes(suffix, tmp_path):
    writers.boastful(tmp_path / f"huge{suffix}")
    with pytest.raises(ImgpipeError, match=rf"huge\{suffix}: .*the limit is"):
        imgpipe.read(tmp_path / f"huge{suffix}")


@pytest.mark.parametrize(
    ("suffix", "data", "cause"),
    [
        (".dcm", VOLUME, "does not write DICOM"),
        (".cdb", VOLUME, "does not write .cdb files. Use .npz"),
        (".png", VOLUME, "one 2D image"),
        (".png", VOLUME[0] / 7, "cannot hold these float64"),
        (".jpg", Image(VOLUME[0], kind="labels"), "would spoil the labels"),
        (".tif", VOLUME.astype(np.int64) * (2**55 + 1), "cannot hold these int64"),
    ],
)
def test_a_write_that_would_lose_something_is_refused(suffix, data, cause, tmp_path):
    with pytest.raises(ImgpipeError, match=cause):
        imgpipe.write(data, tmp_path / f"a{suffix}")
    assert not list(tmp_path.iterdir())
