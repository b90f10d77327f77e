"""What every format promises. Its files come from another library's writer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import imgpipe
from imgpipe import Image, ImgpipeError
from imgpipe.io import files_of
from tests import writers
from tests.samples import AFFINE, is_read_or_refused_by_name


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


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::imgpipe.ImgpipeWarning")
@every_format
@settings(max_examples=40)
@given(damage=st.dictionaries(st.integers(0, 900), st.sampled_from([0, 1, 57, 127, 128, 255]), max_size=12))
def test_a_damaged_header_is_read_or_refused_by_name(name, tmp_path, damage):
    path = saved(name, tmp_path)
    assert is_read_or_refused_by_name(path, files_of(path)[-1], damage)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".tif", ".png", ".dcm"])
def test_a_header_that_claims_terabytes(suffix, tmp_path):
    writers.boastful(tmp_path / f"huge{suffix}")
    with pytest.raises(ImgpipeError, match=rf"huge\{suffix}: .*the limit is"):
        imgpipe.read(tmp_path / f"huge{suffix}")


@pytest.mark.parametrize(
    ("suffix", "data", "cause"),
    [
        (".dcm", VOLUME, "does not write DICOM"),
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
