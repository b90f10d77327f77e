"""The brain mask and the tissue pipeline, on the head that ships and on phantoms."""

import numpy as np
import pytest
from nibabel import Nifti1Image

import imgpipe
from benchmarks.data import dice, tissue_dice
from imgpipe import Image, ImgpipeError, ImgpipeWarning
from imgpipe.compute import device_of, to_host
from imgpipe.errors import ImplausibleError
from imgpipe.ops import brain_mask
from tests.samples import phantom, scan_of


@pytest.fixture(scope="module")
def segmented(colin):
    return imgpipe.run("brain-tissue", image=colin, device="cpu")


@pytest.fixture
def find_brain(put):
    return lambda data, affine: to_host(brain_mask(put(data), affine))


def test_the_outputs_describe_one_segmentation(segmented, colin):
    mask, tissue, memberships = (segmented[name].data for name in ("mask", "tissue", "memberships"))
    np.testing.assert_array_equal(tissue > 0, mask)
    np.testing.assert_array_equal((memberships.argmax(0) + 1)[mask], tissue[mask])
    assert segmented["tissue"].names == segmented["memberships"].names == ("CSF", "GM", "WM")
    volumes = [np.count_nonzero(tissue == label) / 1000 for label in (1, 2, 3)]
    assert segmented["volumes"].columns == {"tissue": ["CSF", "GM", "WM"], "ml": volumes}
    for name in "mask", "tissue", "memberships", "corrected":
        np.testing.assert_array_equal(segmented[name].affine, colin.affine)


@pytest.mark.parametrize(
    ("mni", "label"),
    [((-26, -10, 36), 3), ((-12, 12, 10), 2), ((-5, 4, 16), 1), ((0, -26, -32), 3), ((33, 58, -38), 0)],
    ids=["centrum semiovale", "caudate", "ventricle", "pons", "eye"],
)
def test_landmarks(segmented, colin, mni, label):
    index = np.rint(np.linalg.solve(colin.affine, [*mni, 1])[:3]).astype(int)
    assert segmented["tissue"].data[tuple(index)] == label


def test_devices_agree_and_cupy_input_stays_on_the_gpu(gpu, segmented, colin):
    result = imgpipe.run("brain-tissue", image=colin.on("cuda"))
    assert (result.device, device_of(result["tissue"].data)) == ("cuda", "cuda")
    same = to_host(result["tissue"].data) == segmented["tissue"].data
    assert same[segmented["mask"].data].mean() >= 0.9999


def test_the_mask_does_not_depend_on_storage_order_or_scale(find_brain, segmented, colin):
    orientation = np.array([[2, -1], [0, 1], [1, -1]])
    turned = Nifti1Image(colin.data * np.float32(1e-4), colin.affine).as_reoriented(orientation)
    expected = Nifti1Image(segmented["mask"].data.view(np.uint8), colin.affine).as_reoriented(orientation)
    assert dice(find_brain(np.asfortranarray(turned.dataobj), turned.affine), expected.dataobj > 0) > 0.999


def test_thick_slices_give_the_same_brain(find_brain, segmented, colin):
    mask = find_brain(colin.data[:, ::4], colin.affine @ np.diag([1, 4, 1, 1]))
    assert dice(mask, segmented["mask"].data[:, ::4]) > 0.98


def test_a_stripped_scan_stays_whole(find_brain, segmented, colin):
    stripped = colin.data * segmented["mask"].data
    assert find_brain(stripped, colin.affine)[stripped > 0].all()


@pytest.mark.parametrize("stripped", [False, True])
def test_a_standardised_scan_gives_the_same_tissues(device, segmented, colin, stripped):
    kept = segmented["mask"].data if stripped else np.ones(colin.shape, bool)
    scores = (colin.data - colin.data[kept].mean()) / colin.data[kept].std() * kept
    tissue = imgpipe.run("brain-tissue", image=colin.with_data(scores), device=device)["tissue"].data
    assert min(tissue_dice(tissue, segmented["tissue"].data)) > 0.98


def test_a_brain_cut_by_the_field_of_view_is_warned_of(find_brain, colin):
    with pytest.warns(ImgpipeWarning, match="cuts the brain"):
        find_brain(colin.data[:, :, :135], colin.affine)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: np.zeros_like(data),
        lambda data: np.random.default_rng(0).integers(0, 255, data.shape, np.uint8),
        lambda data: np.where(data > 15, 255 - data, 0).astype(np.uint8),
    ],
    ids=["blank", "noise", "inverted"],
)
def test_what_is_no_t1_head_fails(device, colin, spoil):
    with pytest.raises(ImplausibleError, match="T1-weighted"):
        imgpipe.run("brain-tissue", image=colin.with_data(spoil(colin.data)), device=device)


def test_a_wrong_voxel_size_is_named(colin):
    with pytest.raises(ImgpipeError, match="Check its voxel size"):
        imgpipe.run("brain-tissue", image=Image(colin.data, colin.affine, "m"))
    with pytest.raises(ImgpipeError, match="needs the head's voxel size"):
        imgpipe.run("brain-tissue", image=colin.data)


def test_a_mask_of_the_whole_head_fails(colin):
    with pytest.raises(ImplausibleError, match="more than a brain"):
        imgpipe.run("brain-tissue", image=colin, mask=colin.data > 10)


@pytest.mark.parametrize("means", [(200, 100, 60), (15, 100, 70), (8, 45, 30)], ids=["T2", "FLAIR", "CT"])
def test_another_contrast_fails_even_with_a_true_mask(device, means):
    scan, mask, truth = phantom()
    with pytest.raises(ImplausibleError, match="Is the scan T1-weighted"):
        imgpipe.run("brain-tissue", image=scan.with_data(scan_of(truth, means, 2)), mask=mask, device=device)


@pytest.mark.parametrize("contrast", ["t1", "t2"])
def test_names_follow_the_declared_contrast(device, contrast):
    scan, mask, truth = phantom()
    t1, t2 = scan.data, scan_of(truth, (200, 100, 60), seed=1)
    both = scan.with_data(np.stack([t1, t2] if contrast == "t1" else [t2, t1]))
    result = imgpipe.run(
        "brain-tissue", image=both, mask=mask, device=device, params={"tissue.contrast": contrast}
    )
    np.testing.assert_array_equal(result["tissue"].data, truth)
    np.testing.assert_array_equal((result["memberships"].data.argmax(0) + 1) * mask.data, truth)


@pytest.mark.parametrize(("unit", "per_mm"), [("mm", 1), ("um", 1000)])
def test_volumes_are_physical(device, unit, per_mm):
    scan, mask, truth = phantom()
    scan = Image(scan.data, np.diag([per_mm] * 3 + [1]) @ scan.affine, unit)
    volumes = imgpipe.run("brain-tissue", image=scan, mask=mask, device=device)["volumes"]
    assert volumes["ml"] == pytest.approx(np.bincount(truth.ravel())[1:] * 3 * 3 * 3.5 / 1000)


def test_a_bare_slice_is_segmented_but_gets_no_volumes(device):
    scan, mask, truth = phantom()
    with pytest.warns(ImgpipeWarning, match="no voxel size"):
        result = imgpipe.run("brain-tissue", image=scan.data[22], mask=mask.data[22], device=device)
    np.testing.assert_array_equal(result["tissue"].data, truth[22])
    assert result["volumes"]["ml"] == [None] * 3
