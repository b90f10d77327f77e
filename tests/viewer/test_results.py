"""Viewing an output folder."""

import shutil
from pathlib import Path

import dask.array
import napari
import numpy as np
import pytest

import imgpipe
from imgpipe import samples
from imgpipe.io.zarr.arrays import ZarrArray
from imgpipe.viewer.saved import SavedResults
from tests.cohorts import contents, ending, make_cohort, save, spots, started
from tests.samples import nuclei, phantom
from tests.viewer.user import as_shown, enter, names, settle
from tests.writers import ome_zarr


@pytest.fixture
def cohort(command):
    truth = make_cohort(9) | {"crowded": 25}
    save("scans/crowded.tif", 25)
    Path("scans/broken.tif").write_bytes(b"II*")
    command("run count.yaml scans -o out --set labels.connectivity=2", status=1)
    return truth


def browse(panel, folder="out"):
    panel.cases.open_folder(Path(folder).absolute())
    return settle(panel)


def step(panel, button):
    button.click()
    settle(panel)
    return panel.cases.menu.currentText().partition(": ")[2]


def test_cases_come_worst_first_with_their_saved_results(viewer, panel, cohort):
    before = contents("out")
    browse(panel)
    assert panel.cases.menu.currentText() == "1 of 11: broken"
    assert panel.cases.message.text().startswith("failed:")
    assert not viewer.layers
    assert step(panel, panel.cases.on) == "crowded"
    assert "Against the other cases" in panel.cases.message.text()
    assert panel.steps.controls["labels.connectivity"].field.text() == "2"
    for _ in range(3):
        case = step(panel, panel.cases.on)
        assert names(viewer, visible=True) == ["image", "labels"]
        np.testing.assert_array_equal(viewer.layers["image"].data, spots(cohort[case]))
        assert viewer.layers["labels"].data.max() == len(panel.live.tables.tables["objects"]) == cohort[case]
        assert panel.status.text() == "These are the saved results."
    panel.cases.menu.setCurrentIndex(0)
    settle(panel)
    assert not names(viewer, visible=True)
    assert contents("out") == before


def test_the_files_are_shown_until_a_change_which_then_carries_over(viewer, panel, cohort):
    imgpipe.write(imgpipe.Image(np.full((48, 48), 7, np.uint8), kind="labels"), "out/crowded/labels.tif")
    browse(panel)
    step(panel, panel.cases.on)
    assert (viewer.layers["labels"].data == 7).all()
    assert enter(panel, "labels.connectivity", "1").startswith("Ran 2 steps")
    assert viewer.layers["labels"].data.max() == 25
    panel.steps.controls["inside.invert"].click()
    case = step(panel, panel.cases.on)
    np.testing.assert_array_equal(viewer.layers["labels"].data, spots(cohort[case]) == 0)


def test_a_mended_mask_stays_with_its_case(viewer, panel, command):
    scan, mask, truth = phantom()
    for name in "ab":
        imgpipe.write(scan, f"scans/{name}.nii")
    imgpipe.write(mask, "mask.nii")
    command("run brain-tissue scans -i mask=mask.nii -o out")
    browse(panel)
    whole = as_shown(scan.with_data(truth))
    panel.paint("mask")
    viewer.layers.selection.active.paint((18, 20, 20), 0)
    settle(panel)
    mended = viewer.layers["tissue"].data.copy()
    assert (mended > 0).sum() < (whole > 0).sum()
    assert step(panel, panel.cases.on) == "b"
    assert names(viewer, visible=True) == ["image", "tissue"]
    enter(panel, "classes.m", "2.1")
    np.testing.assert_array_equal(viewer.layers["tissue"].data, whole)
    enter(panel, "classes.m", "2")
    assert step(panel, panel.cases.back) == "a"
    np.testing.assert_array_equal(viewer.layers["tissue"].data, mended)


def test_results_are_shown_without_their_scan_or_pipeline(viewer, panel, cohort):
    save("scans/s0003.tif", 9)
    Path("count.yaml").write_text(Path("count.yaml").read_text().replace("use: measure", "use: volumes"))
    assert "have changed" in browse(panel, "out/s0003")
    assert "s0003.tif has changed since" in panel.cases.message.text()
    shutil.rmtree("scans")
    Path("count.yaml").unlink()
    assert "cannot be run here" in browse(panel, "out/s0004")
    assert "s0004.tif: No such file" in panel.cases.message.text()
    assert (names(viewer), viewer.layers[0].data.max()) == (["labels"], cohort["s0004"])


def test_a_folder_never_loads_code(panel, command):
    make_cohort(1)
    with started("run watch.yaml scans -o out --plugin watch.py") as run:
        ending(run)
    assert "Unknown stage 'watch'" in browse(panel)
    panel.load_stages(Path("watch.py"))
    assert settle(panel) == "These are the saved results."
    assert "seen.seconds" in panel.steps.controls


def test_time_points_bids_and_the_reader(viewer, command, colin):
    make_cohort(0)
    imgpipe.write(imgpipe.Image(np.stack([spots(2), spots(5)]), axes=("time", "y", "x")), "film.ome.tif")
    command("run count.yaml film.ome.tif --time-points -o film")
    image, labels = viewer.open("film/film/t0001", plugin="imgpipe")
    np.testing.assert_array_equal(image.data, spots(5))
    assert labels.data.max() == 5

    head = imgpipe.Image(colin.data[::2, ::2, ::2], colin.affine @ np.diag([2, 2, 2, 1]), "mm")
    imgpipe.write(head, "raw/sub-01/anat/sub-01_T1w.nii")
    Path("raw/dataset_description.json").write_text("{}")
    command("bids raw derived participant")
    case = SavedResults(Path("derived").absolute()).load("sub-01_T1w")
    assert (case.visible, case.problems, len(case.results)) == (["dseg"], [], 6)


@pytest.fixture
def seen(window, monkeypatch):
    """Stands in for the user, who looks at each window that a command opens, and closes it."""
    looks = []

    def look():
        viewer = napari.current_viewer()
        panel = viewer.window.dock_widgets["Pipeline (imgpipe)"]
        looks.append((settle(panel), panel.cases.menu.currentText(), names(viewer, visible=True)))
        viewer.close()

    monkeypatch.setattr(napari, "run", look)
    return looks


def test_the_commands(seen, cohort, command):
    command("run count.yaml scans/s0002.tif -o out --set labels.connectivity=2 --view")
    assert seen[-1][0] == "These are the saved results."
    assert seen[-1][1].endswith("of 11: s0002")
    imgpipe.write(spots(3), "s0002.ome.zarr")
    command("view s0002.ome.zarr count.yaml")
    assert seen[-1][0].startswith("Ran 3 steps")
    assert seen[-1][2] == ["s0002", "labels"]
    imgpipe.view(spots(3), imgpipe.run("count.yaml", image=spots(3)))
    assert seen[-1][2] == ["image", "labels"]
    imgpipe.view(dask.array.zeros((10**7, 500, 500), chunks=(100, -1, -1)))  # 20 TB
    assert seen[-1][2] == ["image"]


def test_a_wrong_call_opens_no_window(seen, cohort, command):
    Path("empty").mkdir()
    assert "none.nii: No such file" in command("view none.nii", status=1)
    assert "holds neither results nor" in command("view empty", status=2)
    assert "on its own" in command("view out scans/s0001.tif", status=2)
    assert "Did you mean 'nuclei'" in command("view scans/s0001.tif -p nucli", status=2)
    assert not seen


def test_glyphs_are_shown_and_read_again_with_their_model(viewer, panel, command):
    imgpipe.write(samples.glyphs(200, 0), "digits.npz")
    command("run glyphs-train digits.npz -o fitted")
    command("run glyphs digits.npz -i model=fitted -o out")
    browse(panel)
    assert viewer.layers["glyphs"].data.shape == (200, 32, 32)
    assert "saved results" in panel.status.text()
    for link, tick in panel.steps.ticks.items():
        tick.setChecked(tick.isChecked() or link.kind == "stack")
    settle(panel)
    assert (viewer.layers["upright"].data.shape, viewer.layers["features"].data.shape) == (
        (200, 32, 32),
        (200, 512),
    )
    enter(panel, "upright.slant", "0")
    assert "same settings" in panel.status.text()


def test_a_model_is_not_fitted_again_to_be_viewed(viewer, panel, command):
    imgpipe.write(samples.glyphs(200, 0), "digits.npz")
    command("run glyphs-train digits.npz -o out")
    browse(panel)
    assert (names(viewer), panel.cases.message.text()) == (["glyphs"], "ok")
    assert "Ran" not in panel.status.text()
    enter(panel, "fit.ridge", "0.1")
    assert "Ran" in panel.status.text()


def test_a_zarr_and_its_labels_open_lazily_as_pyramids_that_line_up(viewer, panel, command, monkeypatch):
    image = nuclei((20, 120, 130))
    ome_zarr(np.stack([image // 9, image]), "a.ome.zarr", levels=3, channels=["GFP", "DAPI"])
    command("run nuclei a.ome.zarr -o out --channel DAPI --chunks 64")
    sizes, read = [], ZarrArray.read
    monkeypatch.setattr(
        ZarrArray, "read", lambda *call: (sizes.append((piece := read(*call)).size), piece)[1]
    )
    browse(panel)
    scan, labels = viewer.layers
    for layer in scan, labels:
        assert [level.shape for level in layer.data] == [(20, 120, 130), (20, 60, 65), (20, 30, 33)]
        np.testing.assert_allclose([layer.scale, layer.translate], [[2, 0.5, 0.5], [10, 20, 30]])
    assert 0 < max(sizes) <= 120 * 130
    np.testing.assert_array_equal(scan.data[0], image)
    np.testing.assert_array_equal(labels.data[0], imgpipe.read("out/a/labels.ome.zarr").data)
    viewer.dims.ndisplay = 3
    viewer.dims.ndisplay = 2
    panel.set("nuclei.min_radius", "90%")
    assert "Ran" in settle(panel)
    viewer.layers.clear()
    assert [layer.name for layer in viewer.open("a.ome.zarr", plugin="imgpipe")] == ["a: GFP", "a: DAPI"]
