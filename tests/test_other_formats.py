"""What is particular to TIFF, PNG, JPEG, NRRD and MetaImage."""

import numpy as np
import pytest
import tifffile
from PIL import Image as Picture

import imgpipe
from imgpipe import Image, ImgpipeError, ImgpipeWarning
from imgpipe.io import read_beside
from imgpipe.io.selecting import Selection
from tests.writers import imagecodecs, read_elsewhere

PLANES = np.random.default_rng(0).integers(0, 60_000, (3, 8, 9), np.uint16)
GREY = (PLANES[0] >> 8).astype(np.uint8)


def through_tiff(folder, data, **options):
    tifffile.imwrite(folder / "a.tif", data, **options)
    return imgpipe.read(folder / "a.tif")


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({"photometric": "minisblack"}, "z"),
        ({"photometric": "minisblack", "metadata": None}, "z"),
        ({"imagej": True, "metadata": {"axes": "ZYX"}}, "z"),
        ({"imagej": True, "metadata": {"axes": "TYX"}}, "time"),
        ({"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}, "channel"),
        ({"photometric": "rgb", "planarconfig": "separate"}, "channel"),
    ],
)
def test_three_planes_are_what_the_metadata_says(tmp_path, options, first):
    image = through_tiff(tmp_path, PLANES, **options)
    assert image.axes == (first, "y", "x")
    np.testing.assert_array_equal(image.data, PLANES)


def test_pages_added_one_by_one_are_slices_and_a_thumbnail_is_not(tmp_path):
    for plane in *PLANES, PLANES[0, ::4, ::4]:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    np.testing.assert_array_equal(imgpipe.read(tmp_path / "a.tif").data, PLANES)
    tifffile.imwrite(tmp_path / "a.tif", PLANES[0].T, append=True)
    with pytest.raises(ImgpipeError, match="4 images of different sizes"):
        imgpipe.read(tmp_path / "a.tif")


def test_a_hyperstack_names_its_volumes(tmp_path):
    data = np.arange(2 * 4 * 3 * 5 * 6, dtype=np.uint16).reshape(2, 4, 3, 5, 6)
    image = through_tiff(tmp_path, data, imagej=True, metadata={"axes": "TZCYX"})
    np.testing.assert_array_equal(image.pick(image.names.index("time 1 channel 2")).data, data[1, :, 2])
    with pytest.raises(ImgpipeError, match=r"6 volumes \(0: time 0 channel 0, .*--volume N"):
        imgpipe.run("nuclei", image=tmp_path / "a.tif")


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_grey_saved_as_colour_is_grey(tmp_path, mode, suffix):
    Picture.fromarray(GREY).convert(mode).save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(imgpipe.read(tmp_path / f"a{suffix}").data, GREY, strict=True)


@pytest.mark.parametrize("options", [{}, {"planarconfig": "separate", "compression": "zlib"}])
def test_a_lazy_tiff_is_grey_only_if_all_of_it_is(tmp_path, monkeypatch, options):
    monkeypatch.setattr("imgpipe.io.common._WORTH_LAZINESS", 0)
    monkeypatch.setattr("imgpipe.io.common._BOX_VOXELS", 9)
    tinted = np.stack([GREY] * 3)
    tinted[2, 1, 0] += 1
    for colours, expected in (np.stack([GREY] * 3), GREY), (tinted, tinted):
        stored = colours if options else np.dstack(colours)
        tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", rowsperstrip=1, **options)
        lazy = imgpipe.read(tmp_path / "a.tif", lazy=True)
        assert lazy.is_lazy
        np.testing.assert_array_equal(lazy.loaded().data, expected, strict=True)


@pytest.mark.parametrize("suffix", [".nii.gz", ".tif", ".ome.zarr"])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_note_makes_a_mask_only_of_a_masks_values(tmp_path, monkeypatch, suffix, lazy):
    monkeypatch.setattr("imgpipe.io.common._WORTH_LAZINESS", 0)
    path, labels = tmp_path / f"a{suffix}", (PLANES % 3).astype(np.uint8)
    for values, expected in (labels > 0, labels > 0), (labels, labels):
        imgpipe.write(Image(values, unit="um", kind="mask"), path)
        image = imgpipe.read(path, lazy=lazy)
        assert (image.is_lazy, image.kind == "mask") == (lazy, expected.dtype == bool)
        np.testing.assert_array_equal(image.loaded().data, expected, strict=True)


@pytest.mark.parametrize(("tag", "value"), [("ImageWidth", 12), ("ImageLength", 4000)])
@pytest.mark.parametrize(("lazy", "threads"), [(False, 1), (False, 2), (True, 2)])
def test_a_tiff_is_not_padded_with_zeros(tmp_path, monkeypatch, tag, value, lazy, threads):
    monkeypatch.setattr("imgpipe.io.common._WORTH_LAZINESS", 0)
    monkeypatch.setattr("imgpipe.io.tiff_segments.thread_count", lambda: threads)
    tifffile.imwrite(tmp_path / "a.tif", GREY, compression="zlib", rowsperstrip=2, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as file:
        file.pages[0].tags[tag].overwrite(value)
    with pytest.raises(ImgpipeError, match=r"a\.tif: It is cut short, damaged"):
        imgpipe.read(tmp_path / "a.tif", lazy=lazy).loaded()


def test_an_unreadable_tiff_tag_does_not_give_way_to_a_default(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, compression="zlib", metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        place = file.pages[0].tags["Compression"].offset
    content = bytearray((tmp_path / "a.tif").read_bytes())
    content[place + 2] = 99  # its type
    (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(ImgpipeError, match="metadata are missing"):
        imgpipe.read(tmp_path / "a.tif")


def test_another_input_takes_the_first_ones_time_if_it_has_any(tmp_path):
    for data, axes, expected in (PLANES, "TYX", PLANES[2]), (GREY, "YX", GREY):
        tifffile.imwrite(tmp_path / "a.tif", data, imagej=True, metadata={"axes": axes})
        image = read_beside(tmp_path / "a.tif", Selection(channel=1, time=2, level=1))
        np.testing.assert_array_equal(image.data, expected)


def test_png_palettes_and_16_bit_colour(tmp_path):
    indexed = Picture.fromarray(GREY % 3)
    for palette, expected in (
        ([0, 0, 0, 255, 0, 0, 0, 255, 0], GREY % 3),
        ([0, 0, 9, 0, 0, 0, 0, 0, 5], [9, 0, 5]),
    ):
        indexed.putpalette(palette)
        indexed.save(tmp_path / "a.png")
        values = np.array(expected)[GREY % 3] if isinstance(expected, list) else expected
        np.testing.assert_array_equal(imgpipe.read(tmp_path / "a.png").data, values)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack(PLANES)))
    np.testing.assert_array_equal(imgpipe.read(tmp_path / "a.png").data, PLANES, strict=True)


def test_a_plain_tiffs_resolution_counts_only_if_it_is_a_microscopes(tmp_path):
    calibrated = through_tiff(tmp_path, GREY, resolution=(20_000, 40_000), resolutionunit="CENTIMETER")
    assert (calibrated.spacing, calibrated.unit) == (pytest.approx((0.25, 0.5)), "um")
    assert through_tiff(tmp_path, GREY, resolution=(72, 72), resolutionunit="INCH").unit is None
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with pytest.warns(ImgpipeWarning, match="no distance between slices"):
        assert through_tiff(tmp_path, PLANES, ome=True, photometric="minisblack", metadata=sizes).unit is None


def test_a_written_tiff_states_its_size_and_yields_to_recalibration(tmp_path):
    imgpipe.write(Image(PLANES, np.diag([2, 0.5, 0.25, 1]), "um", axes=tuple("zyx")), tmp_path / "a.tif")
    xml = tifffile.tiffcomment(tmp_path / "a.tif")
    pixels = tifffile.xml2dict(xml)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] + [pixels["SizeZ"]] == [2, 0.5, 0.25, 3]
    tifffile.tiffcomment(
        tmp_path / "a.tif", xml.replace('PhysicalSizeZ="2.0"', 'PhysicalSizeZ="7.0"').encode()
    )
    assert imgpipe.read(tmp_path / "a.tif").spacing == (7, 0.5, 0.25)


def test_nrrd_spaces_units_and_components(tmp_path):
    (tmp_path / "a.nrrd").write_text(
        "NRRD0005\r\ntype: short\r\ndimension: 3\r\nsizes: 2 3 2\r\nkinds: list domain domain\r\n"
        "encoding: text\r\n"
        "space: right-anterior-superior\r\nspace directions: none (0,500,0) (250,0,0)\r\n"
        'space units: "nm" "nm" "nm"\r\nspace origin: (1000,0,0)\r\n\r\n' + " ".join(map(str, range(12)))
    )
    image = imgpipe.read(tmp_path / "a.nrrd")
    assert (image.axes, image.unit, image.data[1, :, 0].tolist()) == (("channel", "i", "j"), "um", [1, 3, 5])
    np.testing.assert_allclose(image.affine @ [2, 1, 0, 1], [1.25, 1, 0, 1])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no field 'sizes'"),
        ("sizes: 2 PATIENT-7", "a number in its header is malformed"),
        ("sizes: 2\nPATIENT-7", "a field of its header is missing or malformed"),
        ("sizes: 2\nendian: PATIENT-7", "Invalid endian value in header"),
    ],
)
def test_a_bad_nrrd_field_is_explained_and_not_quoted(tmp_path, line, cause):
    (tmp_path / "a.nrrd").write_text(f"NRRD0004\ntype: short\ndimension: 1\nencoding: raw\n{line}\n\n1234")
    with pytest.raises(ImgpipeError, match=cause) as refusal:
        imgpipe.read(tmp_path / "a.nrrd")
    assert "PATIENT" not in str(refusal.value)


def test_an_unknown_nrrd_type_is_the_cause(tmp_path):
    (tmp_path / "a.nrrd").write_text("NRRD0004\ntype: byte\ndimension: 1\nsizes: 2\nencoding: raw\n\n12")
    with pytest.raises(ImgpipeError, match="'type' must be one such as"):
        imgpipe.read(tmp_path / "a.nrrd")


@pytest.mark.parametrize("suffix", [".nhdr", ".mhd"])
def test_a_header_without_its_voxels(tmp_path, suffix):
    imgpipe.write(PLANES, tmp_path / f"a{suffix}")
    (tmp_path / "a.raw").unlink()
    with pytest.raises(ImgpipeError, match=r"a\.raw, which is missing"):
        imgpipe.read(tmp_path / f"a{suffix}")


def test_real_files_agree_with_simpleitk(real_data):
    paths = [
        path for suffix in ("nrrd", "nhdr", "mha", "mhd") for path in real_data.glob(f"formats/*.{suffix}")
    ]
    assert len(paths) == 8
    for path in paths:
        image, (data, affine) = imgpipe.read(path), read_elsewhere(path)
        np.testing.assert_array_equal(image.data, data, strict=True)
        np.testing.assert_allclose(image.affine, affine, atol=1e-6)


def test_a_mask_in_a_png_is_white_and_comes_back_as_a_mask(tmp_path):
    imgpipe.write(Image(GREY > 99, kind="mask"), tmp_path / "a.png")
    assert np.array(Picture.open(tmp_path / "a.png")).max() == 255
    np.testing.assert_array_equal(imgpipe.read(tmp_path / "a.png").data, GREY > 99, strict=True)


def test_an_ome_tiffs_channels_are_known_by_name(tmp_path):
    channels, names = np.arange(60, dtype=np.uint8).reshape(2, 5, 6), ("DAPI", "<GFP> & co")
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}}
    tifffile.imwrite(path := tmp_path / "a.ome.tif", channels, metadata=metadata)
    np.testing.assert_array_equal(imgpipe.read(path, channel="GFP").data, channels[1])
    imgpipe.write(Image(channels, axes=("channel", "y", "x"), names=names), tmp_path / "b.tif")
    assert imgpipe.read(tmp_path / "b.tif").names == names
