"""Headers as people type them. SimpleITK is the independent reader."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import pytest

import imgpipe
from imgpipe import ImgpipeError, ImgpipeWarning
from imgpipe.io import files_of
from tests.writers import read_elsewhere, sitk

pytestmark = pytest.mark.usefixtures("workplace")
VOXELS = np.arange(-30, 30, dtype="<i2").reshape(3, 4, 5)
RAW = VOXELS.tobytes()
CLEAN = "NDims = 3\nDimSize = 5 4 3\nElementType = MET_SHORT\n{}\nElementDataFile = {}\n"
SLICES = {f"s {n:02}.raw": plane.tobytes() for n, plane in zip((2, 4, 6), VOXELS, strict=True)}


def saved(header, files=None):
    for name, content in {"a.mhd": header.encode(), **(files or {"a.raw": RAW})}.items():
        Path(name).write_bytes(content)
    return Path("a.mhd")


@pytest.mark.parametrize(
    ("fields", "named", "files"),
    [
        ("ElementSize = 1 2 3", "a.raw", None),
        ("ElementSize = 9 9 9\r\n\r\n  ElementSpacing: 1 -2 3  ", "a.raw", None),
        ("Position = 7 8 9\nOrientation = 0 1 0 0 0 1 1 0 0", "a.raw", None),
        ("Origin=7 8 9\nRotation=0 1 0 0 0 1 1 0 0", "a.raw", None),
        ("ElementByteOrderMSB = true", "a.raw", {"a.raw": VOXELS.byteswap().tobytes()}),
        ("HeaderSize = 7", "a.raw", {"a.raw": bytes(7) + RAW}),
        ("HeaderSize = -1", "a.raw", {"a.raw": bytes(7) + RAW}),
        ("CompressedData = True", "a.zraw", {"a.zraw": zlib.compress(RAW)}),
        ("CompressedData = True", "a.gz", {"a.gz": gzip.compress(RAW)}),
        ("BinaryData = False", "LOCAL\n" + " ".join(map(str, VOXELS.flat)), None),
        ("", "LIST\n" + "\n".join(SLICES), SLICES),
        ("", "s %02d.raw 2 6 2", SLICES),
    ],
    ids=range(12),
)
def test_each_way_to_say_it_agrees_with_itk(fields, named, files):
    path = saved(CLEAN.format(fields, named), files)
    image = imgpipe.read(path)
    np.testing.assert_array_equal(image.data, VOXELS.T, strict=True)
    np.testing.assert_array_equal(image.affine, read_elsewhere(path)[1])
    assert set(files or ()) <= {file.name for file in files_of(path)}


def test_channels_and_times_come_first():
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS, isVector=True), "channels.mha")
    sitk.WriteImage(sitk.GetImageFromArray(np.stack([VOXELS, -VOXELS]), isVector=False), "times.mha")
    channels, times = imgpipe.read("channels.mha"), imgpipe.read("times.mha")
    assert (channels.axes, times.axes) == (("channel", "i", "j"), ("time", "i", "j", "k"))
    np.testing.assert_array_equal(channels.data, VOXELS.T)
    np.testing.assert_array_equal(times.data, [VOXELS.T, -VOXELS.T])


def test_notepads_mark_and_a_stated_unit():
    image = imgpipe.read(
        saved("\ufeff" + CLEAN.format("ElementSpacing = 1 2 3\nDistanceUnits = um", "a.raw"))
    )
    assert (image.spacing, image.unit) == ((1, 2, 3), "um")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("NDims = 3", "NDims = 4294967296", "one to three axes"),
        ("5 4 3", "5 4", "DimSize must be 3 whole numbers"),
        ("5 4 3", "5 4 4", "cut short"),
        ("DimSize", "Size", "has no DimSize"),
        ("MET_SHORT", "short", "ElementType must be one of"),
        ("\n\n", "\nElementSpacing = 0,5 0,5 2\n", "ElementSpacing must be 3 numbers"),
        ("\n\n", "\nTransformMatrix = 0 -1 0 1 0 0 1e308 0 1\n", "impossible size"),
        ("a.raw", "a%d.raw 1 7 1", "does not fit the 7 files"),
    ],
)
def test_a_wrong_field_is_named(old, new, cause):
    with pytest.raises(ImgpipeError, match=rf"a\.mhd: .*{cause}"):
        imgpipe.read(saved(CLEAN.format("", "a.raw").replace(old, new)))


def test_a_type_that_is_too_narrow_for_the_file_warns():
    with pytest.warns(ImgpipeWarning, match="60 bytes follow"):
        imgpipe.read(saved(CLEAN.format("", "a.raw").replace("SHORT", "UCHAR")))
