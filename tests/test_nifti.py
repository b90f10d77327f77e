"""What is particular to NIfTI, Analyze and MGZ. nibabel is the independent reader."""

import gzip

import nibabel
import numpy as np
import pytest

import imgpipe
from imgpipe import Image, ImgpipeError
from imgpipe.files import atomic_write
from tests.samples import AFFINE

every_format = pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".img", ".hdr", ".mgz", ".mgh"])
VOXELS = np.arange(4 * 5 * 6).reshape(4, 5, 6)


def saved(image, path):
    nibabel.save(image, path)
    return path


def rewritten(path):
    """nibabel's view of the file after imgpipe has read and written it."""
    copy = path.with_name("copy.nii.gz")
    imgpipe.write(imgpipe.read(path), copy)
    return nibabel.load(copy)


@every_format
def test_a_fourth_axis_comes_first_unless_it_holds_one_volume(tmp_path, suffix):
    series = np.stack([VOXELS, -VOXELS], axis=-1).astype(np.int16)
    many = imgpipe.read(saved(nibabel.Nifti1Image(series, AFFINE), tmp_path / f"many{suffix}"))
    np.testing.assert_array_equal(many.pick(1).data, -VOXELS)
    one = imgpipe.read(saved(nibabel.Nifti1Image(series[..., :1], AFFINE), tmp_path / "one.nii"))
    np.testing.assert_array_equal(one.data, VOXELS)


def test_compression_that_the_name_denies_is_the_cause(tmp_path):
    plain = nibabel.Nifti1Image(VOXELS.astype(np.int16), AFFINE).to_bytes()
    for name, content, cause in ("a.nii", gzip.compress(plain), "Rename it"), ("a.nii.gz", plain, "unpacked"):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ImgpipeError, match=cause):
            imgpipe.read(tmp_path / name)


def test_a_transform_that_nibabel_discards_is_a_warning(tmp_path):
    content = bytearray(nibabel.Nifti1Image(VOXELS.astype(np.int16), AFFINE).to_bytes())
    content[254] = 77  # sform_code
    (tmp_path / "a.nii").write_bytes(content)
    with pytest.warns(imgpipe.ImgpipeWarning, match="orientation may be wrong"):
        imgpipe.read(tmp_path / "a.nii")


def test_a_flipped_bit_fails_the_checksum(tmp_path):
    plain = nibabel.Nifti1Image(np.zeros((30, 30, 30), np.int16), AFFINE).to_bytes()
    content = bytearray(gzip.compress(plain, compresslevel=0))
    content[30_000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(ImgpipeError, match="damaged"):
        imgpipe.read(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(("edge", "cause"), [(30_000, "the limit is 16 GiB"), (1500, "cut short")])
def test_a_header_that_claims_too_much(tmp_path, edge, cause):
    header = nibabel.Nifti1Header()
    header.set_data_shape((edge,) * 3)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(ImgpipeError, match=rf"huge\.nii: .*{cause}"):
        imgpipe.read(tmp_path / "huge.nii")


def test_labels_inherit_no_scaling_and_no_identifiers(tmp_path):
    source = nibabel.Nifti1Image(VOXELS.astype(np.int16), AFFINE)
    source.header.set_slope_inter(0.37, -5)
    for field in "descrip", "aux_file", "db_name", "intent_name":
        source.header[field] = b"PATIENT-7"
    source.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"PATIENT-7"))
    scan = imgpipe.read(saved(source, tmp_path / "scan.nii"))
    np.testing.assert_allclose(scan.data, VOXELS * 0.37 - 5, atol=1e-5)
    imgpipe.write(scan.with_data(VOXELS.astype(np.uint8), "labels"), tmp_path / "labels.nii")
    labels = np.asarray(nibabel.load(tmp_path / "labels.nii").dataobj)
    np.testing.assert_array_equal(labels, VOXELS.astype(np.uint8), strict=True)
    assert b"PATIENT" not in (tmp_path / "labels.nii").read_bytes()


@pytest.mark.parametrize(("qform", "sform"), [(1, 0), (0, 4), (1, 2), (0, 0)])
@pytest.mark.parametrize("unit", ["mm", "micron"])
def test_each_transform_and_the_unit_survive(tmp_path, qform, sform, unit):
    source = nibabel.Nifti1Image(VOXELS.astype(np.uint8), None)
    source.set_qform(AFFINE, qform)
    source.set_sform(AFFINE + np.eye(4, k=3), sform)
    source.header.set_xyzt_units(unit)
    path = saved(source, tmp_path / "scan.nii")
    before, after = nibabel.load(path), rewritten(path)
    np.testing.assert_allclose(after.affine, before.affine, atol=1e-5)
    assert (after.header["qform_code"], after.header["sform_code"]) == (qform, sform)
    assert after.header.get_xyzt_units()[0] == unit
    if qform:
        np.testing.assert_allclose(after.get_qform(), AFFINE, atol=1e-5)


def test_kinds_names_and_an_unknown_voxel_size_survive(tmp_path):
    scan = Image(VOXELS, AFFINE, "um")
    shares = np.stack([VOXELS, 119 - VOXELS]) / np.float32(119)
    for image in (
        scan.with_data(VOXELS > 9, "mask"),
        scan.with_data(VOXELS % 3, "labels", ("GM", "WM")),
        scan.with_data(shares, "memberships", ("GM", "WM")),
        scan.with_data(shares),
        Image(VOXELS[0]),
    ):
        imgpipe.write(image, tmp_path / "a.nii.gz")
        back = imgpipe.read(tmp_path / "a.nii.gz")
        assert (back.kind, back.names, back.axes, back.unit) == (
            image.kind,
            image.names,
            image.axes,
            image.unit,
        )
        np.testing.assert_array_equal(back.data, image.data, strict=True)


def test_a_masks_header_on_other_values_does_not_make_them_a_mask(tmp_path):
    imgpipe.write(Image(VOXELS > 9, AFFINE, "mm", "mask"), tmp_path / "mask.nii")
    values = (VOXELS > 9) * np.uint8(7)
    copied = nibabel.Nifti1Image(values, AFFINE, nibabel.load(tmp_path / "mask.nii").header)
    np.testing.assert_array_equal(imgpipe.read(saved(copied, tmp_path / "a.nii")).data, values, strict=True)


def test_big_endian_analyze(tmp_path):
    header = nibabel.AnalyzeHeader(endianness=">")
    header.set_data_dtype(np.int16)
    path = saved(nibabel.AnalyzeImage(VOXELS, np.diag([-2, 3, 4, 1]), header), tmp_path / "a.hdr")
    image = imgpipe.read(path)
    np.testing.assert_array_equal(image.data, VOXELS.astype(np.int16), strict=True)
    assert (image.spacing, image.unit) == ((2, 3, 4), "mm")
    path.with_suffix(".img").unlink()
    with pytest.raises(ImgpipeError, match=r"a\.img, which is missing"):
        imgpipe.read(path)


def test_a_file_of_many_blocks_is_plain_gzip(tmp_path):
    data = np.random.default_rng(0).integers(0, 9, (130, 120, 110), np.int16)
    imgpipe.write(data, tmp_path / "a.nii.gz")
    assert gzip.decompress((tmp_path / "a.nii.gz").read_bytes())[352:] == data.tobytes("F")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fill_the_disk():
        with atomic_write(path) as stream:
            stream.write(b"new")
            raise OSError("full")

    path = tmp_path / "a.mgz"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="full"):
        fill_the_disk()
    with pytest.raises(ImgpipeError, match="cannot hold these float64 values exactly"):
        imgpipe.write(VOXELS / 7, path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_files_as_real_tools_save_them(real_data, tmp_path):
    paths = [
        path for suffix in ("nii", "nii.gz", "hdr", "mgz") for path in real_data.glob(f"formats/*.{suffix}")
    ]
    assert len(paths) > 10
    for path in paths:
        imgpipe.write(imgpipe.read(path), tmp_path / "copy.nii")
        before, after = nibabel.load(path), nibabel.load(tmp_path / "copy.nii")
        np.testing.assert_allclose(after.get_fdata().squeeze(), before.get_fdata().squeeze(), rtol=1e-6)
        np.testing.assert_allclose(after.affine, before.affine, atol=1e-4, err_msg=path.name)
