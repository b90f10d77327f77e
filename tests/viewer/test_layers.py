"""Files open as the right layers, in the right place."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from napari.components import ViewerModel
from npe2 import PluginManifest
from scipy.spatial.transform import Rotation

import imgpipe
from imgpipe import Image, io
from imgpipe.stages import find_stage
from imgpipe.viewer.layers import contrast_limits, layers_of
from imgpipe.viewer.sources import Source
from imgpipe.viewer.space import Space
from tests.samples import phantom
from tests.viewer.user import as_shown, brightest_on_screen, drop, names, value_at

BALL = np.array([24.0, 18.0, 12.0])  # right, anterior and superior of the origin


def grid(order=(0, 1, 2), signs=(1, 1, 1), degrees=(0, 0, 0), spacing=(2, 2.5, 3), shear=0.0):
    """An affine and a shape that span 90 mm around the origin."""
    edges = np.eye(3)[:, order] * signs * spacing
    edges[1] += shear * edges[2]
    edges = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ edges
    shape = tuple(int(90 / size) for size in spacing)
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = edges, -edges @ (np.array(shape) - 1) / 2
    return affine, shape


def ball(affine, shape, kind="intensity"):
    world = np.moveaxis(np.indices(shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3]
    inside = np.linalg.norm(world - BALL, axis=-1) < 9
    return Image(inside if kind == "mask" else inside.astype(np.float32), affine, "mm", kind)


def centre(data, scale, translate):
    return np.argwhere(data > 0.5).mean(0) * scale + translate


grids = st.builds(
    grid,
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
    st.sampled_from([(0, 0, 0), (0, 0, 0), (20, 0, 0), (12, -25, 31), (0, 45, 0)]),
    st.sampled_from([(2, 2.5, 3), (3, 3, 3)]),
    st.sampled_from([0, 0, 0.3]),
)


@given(grids, grids)
def test_any_two_grids_line_up(first, second):
    scan, mask = ball(*first), ball(*second, "mask")
    space = Space(scan)
    placed = [space.place(each) for each in (scan, mask)]
    np.testing.assert_allclose(*(centre(*each[:3]) for each in placed), atol=1.2)
    assert np.shares_memory(placed[0].data, scan.data)
    back = space.image_at(placed[1].data, np.diag(placed[1].scale), placed[1].translate, ())
    np.testing.assert_allclose(back.affine @ [*np.argwhere(back.data).mean(0), 1], [*BALL, 1], atol=1.2)


@pytest.mark.filterwarnings("error:Non-orthogonal")
@pytest.mark.parametrize(
    "geometry", [grid(), grid((2, 0, 1), (-1, 1, -1)), grid((1, 2, 0), (1, -1, 1), (10, -8, 12))]
)
def test_a_scan_is_upright_on_the_screen_with_its_mask_over_it(viewer, panel, geometry):
    scan = drop(viewer, ball(*geometry), "scan.nii.gz")
    mask = drop(viewer, ball(*grid((1, 0, 2), (-1, -1, 1), (0, 0, 25)), "mask"), "other.nrrd")
    assert (scan.axis_labels, str(scan.units[0])) == (("S", "A", "R"), "millimeter")
    assert viewer.canvas.overlays.scale_bar.visible
    there = centre(scan.data, scan.scale, scan.translate)
    viewer.dims.point = there
    for button in panel.view_bar.planes.values():
        mask.visible = True
        button.click()
        assert (value_at(scan, there), value_at(mask, there)) == (1, 1)
        mask.visible = False
        scan.contrast_limits = 0, 1
        right, up = brightest_on_screen(viewer)
        assert right > 0.02
        assert up > 0.02


def test_coordinates_are_ras(viewer):
    layer = drop(viewer, ball(*grid((2, 0, 1), (-1, 1, -1))), "scan.nii")
    np.testing.assert_allclose(centre(layer.data, layer.scale, layer.translate), BALL[::-1], atol=0.5)


def test_kinds_and_names(viewer, panel):
    scan, mask, truth = phantom()
    result = imgpipe.run("brain-tissue", image=scan, mask=mask)
    for name in "corrected", "memberships", "mask", "tissue":
        drop(viewer, result[name], f"{name}.nii.gz")
    kinds = {layer.name: type(layer).__name__ for layer in viewer.layers}
    shares = {f"memberships: {name}": "Image" for name in ("CSF", "GM", "WM")}
    assert kinds == {"corrected": "Image", **shares, "mask": "Labels", "tissue": "Labels"}
    tissue = viewer.layers["tissue"]
    np.testing.assert_array_equal(tissue.data, as_shown(scan.with_data(truth)))
    assert "WM" in tissue.get_status(viewer.dims.point, world=True)["value"]
    assert all(name in panel.view_bar.legend.text() for name in ("CSF", "GM", "WM"))
    tissue.visible = False
    assert not panel.view_bar.legend.text()


def test_a_name_stays_text_in_the_legend(viewer, panel):
    drop(viewer, Image(np.eye(4, dtype=np.uint8), kind="labels", names=("<b>x",)), "named.tif")
    assert "&lt;b&gt;x" in panel.view_bar.legend.text()


def test_another_tools_segmentation_opens_as_labels(viewer):
    scan, _, truth = phantom()
    assert type(drop(viewer, scan.with_data(truth.astype(np.float32)), "sub-01_seg.mgz")).__name__ == "Labels"
    assert type(drop(viewer, scan, "brain_mask.mgz")).__name__ == "Image"


def test_a_microscopes_stack_keeps_its_axes_and_a_crop_its_place(viewer):
    data = np.random.default_rng(0).integers(0, 999, (2, 6, 20, 30), np.uint16)
    stack = Image(data, np.diag([2, 0.5, 0.5, 1]), "um", axes=("channel", "z", "y", "x"))
    drop(viewer, stack, "stack.ome.tif")
    part = drop(viewer, find_stage("crop")(stack.pick(1), [2, 5, 7], [5, 15, 20]), "part.tif")
    assert names(viewer) == ["stack: 0", "stack: 1", "part"]
    assert viewer.scene.camera.orientation2d[0] == "down"
    viewer.dims.point = point = 3 * 2, 9 * 0.5, 11 * 0.5
    assert value_at(part, point) == value_at(viewer.layers["stack: 1"], point) == data[1, 3, 9, 11]


def test_a_series_gets_a_slider(viewer):
    scan, _, _ = phantom()
    series = Image(np.stack([scan.data] * 9), scan.affine, "mm", axes=("time", "i", "j", "k"))
    assert drop(viewer, series, "bold.nii").axis_labels == ("time", "S", "A", "R")


def test_real_files_of_every_format_open(real_data):
    folders = ["siemens_sagittal", "ct_gantry_tilt", "philips_enhanced"]
    files = ["test.mgz", "HeadMRVolumeWithDirection.mhd", "vol-gzip-big.nrrd"]
    for path in [
        *(real_data / "dicom" / name / "dicom" for name in folders),
        *(real_data / "formats" / n for n in files),
    ]:
        assert (
            sum(each.data.size for each in ViewerModel().open(path, plugin="imgpipe"))
            == io.read(path).data.size
        )


def test_contrast_is_given_so_that_nothing_is_read_whole(viewer):
    class Lazy:
        shape, read = (4000, 9000, 9000), 0

        def __getitem__(self, index):
            part = np.broadcast_to(np.arange(9000), self.shape)[index]
            self.read += part.size
            return part

    lazy = Lazy()
    np.testing.assert_allclose(contrast_limits(lazy), (0, 9000), atol=100)
    assert lazy.read < 200_000

    mapped = np.lib.format.open_memmap("large.npy", "w+", np.float32, (1000, 1000, 1000))
    image = Image(mapped, grid((2, 0, 1), (-1, 1, -1))[0], "mm")
    tracemalloc.start()
    ((data, options, _),) = layers_of(Source.of("large", image), Space(image), "large")
    assert viewer.add_image(data, **options).multiscale
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    Path("large.npy").unlink()
    assert peak < mapped.nbytes / 20


@pytest.mark.parametrize(
    "data", [np.zeros((3, 3)), np.full((3, 3), np.nan), np.full((3, 3), 1e30), np.eye(300)]
)
def test_contrast_limits_always_differ(data):
    low, high = contrast_limits(data)
    assert -np.inf < low < high < np.inf


def test_the_manifest_offers_every_format_and_both_samples(viewer):
    patterns = PluginManifest.from_distribution("imgpipe").contributions.readers[0].filename_patterns
    assert all(any(Path(f"x{suffix}").match(each) for each in patterns) for suffix in io.SUFFIXES)
    assert [viewer.open_sample("imgpipe", key)[0].ndim for key in ("nuclei", "head")] == [2, 3]


def test_a_damaged_file_is_named(viewer):
    Path("cut.nii.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(imgpipe.ImgpipeError, match=r"cut\.nii\.gz"):
        viewer.open("cut.nii.gz", plugin="imgpipe")
