import shutil

import numpy as np
import pytest

import imgpipe
from imgpipe import ImgpipeError
from imgpipe.values.conform import on_grid_of
from tests.samples import AFFINE
from tests.writers import LPS, classic_dicom, dicom_slice, pydicom, sitk

VOLUME = np.random.default_rng(0).integers(-900, 900, (6, 7, 5), np.int16)


@pytest.fixture
def series(tmp_path):
    classic_dicom(VOLUME, tmp_path / "series")
    return tmp_path / "series"


@pytest.mark.parametrize(
    ("k", "attributes", "cause"),
    [
        (6, {}, "unevenly spaced, from 3.5 to 7 mm apart"),
        (
            5,
            {"SeriesInstanceUID": "1.9", "SeriesNumber": 8},
            r"2 series \(number 4 in 5 files, number 8 in 1",
        ),
        (5, {"ImageOrientationPatient": [1, 0, 0, 0, 0, 1]}, "localiser"),
        (5, {"PixelSpacing": [1, 1]}, "different pixel sizes"),
        (5, {"ImagePositionPatient": ((LPS @ [4, 0, 5, 1])[:3]).tolist()}, "shifted sideways"),
        (5, {"ImagePositionPatient": None}, "state no position"),
        (2, {"InstanceNumber": 2}, "Some positions have 1 images and others 2"),
        (2, {}, "share a position"),
        (5, {"ImageType": ["ORIGINAL", "MOSAIC"]}, "mosaic"),
    ],
)
def test_a_folder_that_is_no_single_volume_is_refused(series, k, attributes, cause):
    dicom_slice(VOLUME[..., 0], series / "extra.dcm", k, **attributes)
    with pytest.raises(ImgpipeError, match=cause):
        imgpipe.read(series)


def test_clutter_copies_and_missing_suffixes_change_nothing(series):
    shutil.copy(series / "1.dcm", series / "1 - Copy.dcm")
    (series / "2.dcm").rename(series / "IM0002")
    for name in "._3.dcm", "notes.txt", "Thumbs.db":
        (series / name).write_text("x" * 300)
    shutil.copy(pydicom.examples.get_path("rt_plan"), series / "plan.dcm")
    np.testing.assert_array_equal(imgpipe.read(series).data, VOLUME, strict=True)
    with pytest.warns(imgpipe.ImgpipeWarning, match="name its folder"):
        assert imgpipe.read(series / "IM0002").shape == (6, 7, 1)


def test_an_end_slice_that_is_cut_short_anywhere_is_not_taken_for_a_report(tmp_path):
    for k in range(3):
        dicom_slice(VOLUME[..., k], tmp_path / f"{k}.dcm", k)
    whole = (tmp_path / "2.dcm").read_bytes()
    for length in range(0, len(whole), 5):
        (tmp_path / "2.dcm").write_bytes(whole[:length])
        with pytest.raises(ImgpipeError, match=r"2\.dcm: It is cut short"):
            imgpipe.read(tmp_path)


def test_repeated_positions_are_time_points_in_order(tmp_path):
    for time in 2, 10, 1:
        for k in range(5):
            dicom_slice(VOLUME[..., k] + time, tmp_path / f"{time}-{k}.dcm", k, AcquisitionNumber=time)
    image = imgpipe.read(tmp_path)
    assert image.leading_axis == "time"
    np.testing.assert_array_equal(image.data, [VOLUME + time for time in (1, 2, 10)])


def test_a_tilted_gantry_shears_the_affine_and_scaling_does_not_wrap(tmp_path):
    sheared = LPS.copy()
    sheared[0, 2] = 1.25
    for k in range(5):
        place = (sheared @ [0, 0, k, 1])[:3].tolist()
        pixels = np.full((6, 7), 65_000, np.uint16)
        dicom_slice(
            pixels,
            tmp_path / f"{k}.dcm",
            k,
            ImagePositionPatient=place,
            RescaleSlope=1,
            RescaleIntercept=-1024,
        )
    image = imgpipe.read(tmp_path)
    np.testing.assert_allclose(
        image.affine - AFFINE, -1.25 * np.eye(4, k=2) * [[1], [0], [0], [0]], atol=1e-6
    )
    assert (image.data == 63_976).all()


@pytest.mark.parametrize("ending", ["_RLE", "_bigendian", "_implicit", "_jp2klossless", "_jpeg_ls_lossless"])
def test_transfer_syntaxes(ending):
    folder = pydicom.examples.get_path("mr").parent
    expected = sitk.GetArrayFromImage(sitk.ReadImage(folder / "MR_small.dcm")).T
    np.testing.assert_array_equal(imgpipe.read(folder / f"MR_small{ending}.dcm").data, expected, strict=True)


def test_real_series_match_their_references_in_world_space(real_data):
    references = list(real_data.glob("dicom/*/ref.nii.gz"))
    assert len(references) == 6
    for reference in references:
        image = imgpipe.read(reference.with_name("dicom"))
        np.testing.assert_allclose(image.data, on_grid_of(imgpipe.read(reference), image).data, atol=1e-4)


def test_real_series_on_no_regular_grid(real_data):
    for name, cause in ("ct_uneven_spacing", "unevenly spaced"), ("ge_3plane_localizer", "different planes"):
        with pytest.raises(ImgpipeError, match=cause):
            imgpipe.read(real_data / "dicom" / name / "dicom")
    folder = real_data / "dicom/ct_gantry_tilt/dicom"
    image = imgpipe.read(folder)
    for k, path in enumerate(sorted(folder.iterdir())):
        one = sitk.ReadImage(path)
        corner = np.multiply(one.TransformIndexToPhysicalPoint([511, 511, 0]), (-1, -1, 1))
        np.testing.assert_allclose((image.affine @ [511, 511, k, 1])[:3], corner, atol=1e-3)
        np.testing.assert_array_equal(image.data[..., k], sitk.GetArrayFromImage(one)[0].T)
