"""What is particular to TIFF, PNG, JPEG, NRRD and MetaImage."""

import numpy as np
import pytest
import tifffile
from PIL import Image as Picture

import imgpipe
from imgpipe import Image, ImgpipeError, ImgpipeWarning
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
