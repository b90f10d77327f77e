"""Changing parameters and inputs in the panel, and saving the outcome."""

import enum
import threading
import warnings
from pathlib import Path
from typing import Annotated, Literal

import dask.array
import numpy as np
import pytest
from napari.utils.notifications import notification_manager
from pydantic import Field
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox, QComboBox
from scipy.linalg import block_diag
from scipy.ndimage import distance_transform_edt
from scipy.spatial.transform import Rotation

import imgpipe
from benchmarks.data import nuclei_sample, object_f1
from imgpipe import Image
from imgpipe.pipeline import built_in_pipelines
from imgpipe.pipeline.document import parse_value
from imgpipe.stages import all_stages
from imgpipe.viewer.controls import Number, control_for
from tests.cohorts import rows
from tests.samples import phantom
from tests.viewer.user import as_shown, drop, enter, names, pick, save_and_run, settle, tick, until

OWN = "version: 1\ninputs: {image: intensity}\nsteps:\n  own: {use: own, image: image}\noutputs: {out: own}\n"
SPLIT = """version: 1
inputs: {image: intensity, seeds: labels}
steps:
  split: {use: watershed, image: image, markers: seeds}  # from the painted seeds
outputs: {labels: split}
"""
NUCLEI = nuclei_sample()[0][:160, :200].copy()


def expected(**changes):
    params = {name.replace("__", "."): value for name, value in changes.items()}
    return imgpipe.run("nuclei", image=NUCLEI, params=params)["labels"].data


@pytest.fixture
def counting(viewer, panel):
    drop(viewer, NUCLEI, "cells.tif")
    pick(panel.chooser.menu, "nuclei")
    assert settle(panel).startswith("Ran 15 steps")
    return panel


def turned(*degrees):
    return block_diag(Rotation.from_euler("xy", degrees, degrees=True).as_matrix(), 1)


def start_own(viewer, panel):
    """A pipeline of the test's stage `own`, on a blank image."""
    Path("own.yaml").write_text(OWN)
    viewer.add_image(np.zeros((8, 8), np.float32))
    panel.open_pipeline("own.yaml")
    return panel


def test_a_change_reruns_the_steps_after_it_into_the_same_layer(viewer, counting):
    assert names(viewer, visible=True) == ["cells", "labels"]
    layer = viewer.layers["labels"]
    np.testing.assert_array_equal(layer.data, expected())
    layer.opacity = 0.9
    assert enter(counting, "nuclei.min_radius", "100%").startswith("Ran 2 steps")
    np.testing.assert_array_equal(layer.data, expected(nuclei__min_radius="100%"))
    assert layer.data.max() == len(counting.live.tables.tables["objects"]) < expected().max()
    assert layer.opacity == 0.9
    counting.steps.controls["smooth.sigma"].slider.setValue(50)
    pick(counting.steps.controls["inside.method"], "otsu")
    settle(counting)
    changes = {"nuclei__min_radius": "100%", "inside__method": "otsu"}
    changes["smooth__sigma"] = counting.steps.controls["smooth.sigma"].field.text()
    np.testing.assert_array_equal(layer.data, expected(**changes))


def test_any_intermediate_can_be_shown(viewer, counting):
    for name in "solid", "depth", "size":
        assert tick(counting, name) == "Up to date."
    assert names(viewer, visible=True) == ["cells", "depth", "labels", "solid"]
    assert list(counting.live.tables.tables) == ["objects", "size"]
    enter(counting, "parted.factor", "1")
    solid, depth = (viewer.layers[name].data for name in ("solid", "depth"))
    np.testing.assert_allclose(depth, distance_transform_edt(solid), rtol=1e-5)
    tick(counting, "solid")
    viewer.layers.remove("depth")
    enter(counting, "parted.factor", "0.8")
    assert names(viewer, visible=True) == ["cells", "labels"]


def test_errors_appear_in_the_panel_and_leave_no_stale_result(viewer, counting):
    assert "smooth.sigma: 'sigma' is '1,5'" in enter(counting, "smooth.sigma", "1,5")
    counting.save(Path("wrong.yaml"))
    assert not Path("wrong.yaml").exists()
    assert enter(counting, "smooth.sigma", "2 mm").startswith("Step 'smooth': The image has no voxel size")
    assert names(viewer, visible=True) == ["cells"]
    assert not len(counting.live.tables.tables["objects"])
    assert enter(counting, "smooth.sigma", "10%") == "Up to date."
    assert names(viewer, visible=True) == ["cells", "labels"]
    Path("broken.yaml").write_text(OWN)
    counting.open_pipeline("broken.yaml")
    assert "broken.yaml, line 4: Unknown stage 'own'" in settle(counting)


def test_the_window_answers_during_a_run_and_only_the_newest_change_counts(viewer, panel):
    began, release, seen = threading.Event(), threading.Event(), []

    @imgpipe.stage
    def own(image: Image, by: float = 0) -> Image:
        seen.append((by, threading.current_thread() is threading.main_thread()))
        began.set()
        assert release.wait(60)
        return image.with_data(image.data + by)

    start_own(viewer, panel)
    until(began.is_set)
    for value in "1", "2", "3":
        panel.set("own.by", value)
    until(lambda: panel.status.text() == "Running own…")
    assert "out" not in viewer.layers
    QTimer.singleShot(0, release.set)
    settle(panel)
    assert seen == [(0, False), (3, False)]
    assert (viewer.layers["out"].data == 3).all()


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(
    ("fault", "shown"), [("warn", "Ran 1 step"), ("raise", "KeyError"), ("exit", "SystemExit")]
)
def test_a_stages_warning_or_fault_leaves_the_window_alive(viewer, panel, fault, shown):
    @imgpipe.stage
    def own(image: Image, by: float = 0) -> Image:
        if by:
            return image.with_data(image.data + by)
        warnings.warn("Careful.", stacklevel=1)
        if fault != "warn":
            raise KeyError if fault == "raise" else SystemExit
        return image

    with notification_manager:  # as under napari.run, where a warning opens a bubble
        assert shown in settle(start_own(viewer, panel))
        enter(panel, "own.by", "2")
    assert (viewer.layers["out"].data == 2).all()
    assert all(each.thread() is panel.thread() for each in panel.window().findChildren(QTimer))


def test_painted_markers_split_a_nucleus_and_the_command_line_agrees(viewer, counting):
    before = viewer.layers["labels"].data.copy()
    largest = np.bincount(before[before > 0]).argmax()
    inside = np.argwhere(before == largest)
    counting.paint("markers")
    markers = viewer.layers.selection.active
    assert (markers.mode, markers.selected_label) == ("paint", markers.data.max() + 1)
    markers.paint(inside[len(inside) * 4 // 5], markers.selected_label)
    assert settle(counting).startswith("Ran 3 steps")
    assert counting.inputs.menus["markers"].currentText() == "markers (painted)"
    assert viewer.layers["labels"].data.max() == before.max() + 1
    markers.undo()
    settle(counting)
    np.testing.assert_array_equal(viewer.layers["labels"].data, before)
    markers.redo()
    enter(counting, "hills.sigma", "30%")
    save_and_run(counting, Path("my nuclei.yaml"))
    np.testing.assert_array_equal(imgpipe.read("out/cells/labels.tif").data, viewer.layers["labels"].data)
    original = built_in_pipelines()["nuclei"].read_text()
    assert Path("my nuclei.yaml").read_text() == original.replace("depth, sigma: 20%", "depth, sigma: 30%")


def test_painted_seeds_steer_a_random_walker(viewer, panel):
    y, x = np.ogrid[:60, :80]
    disc = np.hypot(y - 30, x - 50) < 15
    drop(viewer, disc + np.random.default_rng(0).normal(0, 0.05, disc.shape), "disc.tif")
    Path("walk.yaml").write_text(
        "version: 1\ninputs: {image: intensity, seeds: labels}\n"
        "steps: {walk: {use: random_walker, image: image, seeds: seeds}}\noutputs: {regions: walk.labels}\n"
    )
    panel.open_pipeline("walk.yaml")
    settle(panel)
    panel.paint("seeds")
    seeds = viewer.layers.selection.active
    seeds.paint((30, 50), 1)
    seeds.paint((8, 8), 2)
    settle(panel)
    np.testing.assert_array_equal(viewer.layers["regions"].data, 2 - disc)


def test_a_mended_mask_of_an_oblique_scan_and_the_command_line_agrees(viewer, panel):
    scan, mask = (Image(each.data, turned(15, 10) @ each.affine, "mm", each.kind) for each in phantom()[:2])
    drop(viewer, scan, "scan.nii")
    layer = drop(viewer, mask, "brain.nii")
    panel.open_pipeline("brain-tissue")
    pick(panel.inputs.menus["mask"], "brain")
    settle(panel)
    stored, tissue = Path("brain.nii").read_bytes(), viewer.layers["tissue"]
    layer.paint((18, 12, 25), 0)
    settle(panel)
    assert not tissue.data[18, 12, 25]
    np.testing.assert_array_equal(tissue.data > 0, layer.data > 0)
    save_and_run(panel, Path("mine.yaml"))
    np.testing.assert_array_equal(as_shown(imgpipe.read("out/scan/tissue.nii.gz")), tissue.data)
    assert [float(row["ml"]) for row in rows("out/volumes.csv")] == panel.live.tables.tables["volumes"]["ml"]
    assert Path("brain.nii").read_bytes() == stored


def test_naparis_own_layers_are_inputs_too(viewer, panel):
    heights = np.abs(np.abs(np.arange(41) - 20) - 10)[None].repeat(9, 0).astype(np.float32)
    viewer.add_image(heights, name="a/b", scale=(2, 500), translate=(7, 9), units="nm")
    Path("split.yaml").write_text(SPLIT)
    panel.open_pipeline("split.yaml")
    assert settle(panel) == "Open an image, and choose its layer for 'seeds'."
    panel.paint("seeds")
    seeds = viewer.layers.selection.active
    seeds.paint((4, 10), 1)
    seeds.paint((4, 30), 2)
    settle(panel)
    labels = viewer.layers["labels"]
    assert labels.data[0, [0, 19, 21, 40]].tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose(np.array(labels.data_to_world((4, 30))) * 1000, seeds.data_to_world((4, 30)))
    save_and_run(panel, Path("split.yaml"))
    np.testing.assert_array_equal(imgpipe.read(next(Path("out").glob("*/labels.tif"))).data, labels.data)
    viewer.layers.remove(seeds)
    assert "'seeds'" in settle(panel)
    assert not labels.visible


def test_painting_on_another_result_keeps_the_painting(viewer, counting):
    layer = viewer.layers["labels"]
    layer.paint((5, 5), 999)
    enter(counting, "nuclei.min_radius", "100%")
    assert (layer.name, layer.data[5, 5]) == ("labels (painted)", 999)
    enter(counting, "nuclei.min_radius", "40%")
    np.testing.assert_array_equal(viewer.layers["labels"].data, expected())


def test_a_lazy_layer_is_read_only_when_chosen(viewer, panel):
    readers = []
    stack = dask.array.from_array(np.stack([NUCLEI] * 6), (1, -1, -1))
    stack = stack.map_blocks(lambda block: readers.append(1) or block, meta=NUCLEI[None])
    viewer.add_image(stack, name="lazy", contrast_limits=(0, 255))
    huge = dask.array.zeros((10**7, 500, 500), chunks=(1000, -1, -1))
    viewer.add_image(huge, name="huge", contrast_limits=(0, 1), visible=False)
    panel.open_pipeline("nuclei")
    assert settle(panel).startswith("Open an image")
    pick(panel.inputs.menus["image"], "huge")
    assert "does not fit in memory" in settle(panel)
    before = len(readers)
    pick(panel.inputs.menus["image"], "lazy")
    assert before < 6
    assert settle(panel).startswith("Ran 15 steps")
    assert viewer.layers["labels"].data.shape == stack.shape


def test_a_volume_of_a_series(viewer, panel):
    series = Image(np.stack([NUCLEI * 0, NUCLEI]), axes=("time", "y", "x"))
    drop(viewer, series, "series.ome.tif")
    panel.open_pipeline("nuclei")
    assert "Pick one" in settle(panel)
    panel.inputs.volume.setValue(1)
    settle(panel)
    save_and_run(panel, Path("mine.yaml"))
    np.testing.assert_array_equal(imgpipe.read("out/series/labels.tif").data, expected())
    np.testing.assert_array_equal(viewer.layers["labels"].data, expected())


def test_a_large_image_is_drawn_from_a_pyramid_and_can_still_be_painted(viewer, panel):
    drop(viewer, np.tile(NUCLEI, (14, 11)), "large.tif")
    panel.open_pipeline("nuclei")
    settle(panel)
    before = viewer.layers["labels"].data[0].copy()
    assert all(layer.multiscale for layer in viewer.layers)
    panel.paint("markers")
    settle(panel)
    markers = viewer.layers.selection.active
    np.testing.assert_array_equal(viewer.layers["labels"].data[0], before)
    markers.brush_size = 60
    markers.paint(np.argwhere(before == 500).mean(0), 0)
    settle(panel)
    assert viewer.layers["labels"].data[0].max() < before.max()


def test_an_edit_to_the_file_is_taken_up(viewer, counting):
    counting.save(Path("mine.yaml"))
    enter(counting, "hills.sigma", "30%")
    Path("new").write_text(Path("mine.yaml").read_text().replace("min_radius: 40%", "min_radius: 100%"))
    Path("new").replace("mine.yaml")
    until(lambda: counting.steps.controls["nuclei.min_radius"].field.text() == "100%")
    settle(counting)
    np.testing.assert_array_equal(
        viewer.layers["labels"].data, expected(hills__sigma="30%", nuclei__min_radius="100%")
    )


def test_a_built_in_or_an_image_is_never_saved_over(counting):
    for path, cause in (
        (built_in_pipelines()["nuclei"], "part of imgpipe"),
        (Path("cells.tif"), "must end in"),
    ):
        before = path.read_bytes()
        enter(counting, "hills.sigma", "30%")
        counting.save(path)
        assert cause in settle(counting)
        assert path.read_bytes() == before


def test_a_slider_offers_only_values_that_its_stage_accepts(window):
    checked = 0
    for stage in all_stages().values():
        for key, schema in stage.parameters.model_json_schema()["properties"].items():
            texts = []
            control = (
                control_for(schema, {}, schema.get("default", 2), texts.append)
                if "enum" not in schema
                else None
            )
            if isinstance(control, Number) and not control.slider.isHidden():
                for end in control.slider.maximum(), control.slider.minimum():
                    control.slider.setValue(end)
                blank = stage.parameters.model_construct()
                for text in texts:
                    stage.parameters.__pydantic_validator__.validate_assignment(
                        blank, key, parse_value(text, "").plain()
                    )
                    checked += 1
    assert checked > 50


def test_controls_follow_a_users_signature(viewer, panel):
    class Side(enum.StrEnum):
        LEFT = "left"
        RIGHT = "right"

    seen = {}

    @imgpipe.stage
    def own(
        image: Image,
        side: Side = Side.LEFT,
        level: Literal[1, 2] | None = None,
        on: bool = False,
        tiny: Annotated[float, Field(gt=0, lt=1)] = 1e-9,
        pair: tuple[int, int] = (1, 2),
        word: str = "",
    ) -> Image:
        seen.update(side=side, level=level, on=on, tiny=tiny, pair=pair, word=word)
        return image

    controls = start_own(viewer, panel).steps.controls
    assert isinstance(controls["own.on"], QCheckBox)
    assert isinstance(controls["own.side"], QComboBox)
    pick(controls["own.side"], "right")
    pick(controls["own.level"], "2")
    controls["own.on"].click()
    for name, text in {"own.tiny": "2.5e-12", "own.pair": "3, 4", "own.word": "a: #b"}.items():
        assert enter(panel, name, text).startswith("Ran"), name
    wanted = {"side": Side.RIGHT, "level": 2, "on": True, "tiny": 2.5e-12, "pair": (3, 4), "word": "a: #b"}
    assert seen == wanted
    panel.save(Path("own.yaml"))
    settle(panel)
    seen.clear()
    imgpipe.run("own.yaml", image=NUCLEI)
    assert seen == wanted


def test_markers_of_one_image_are_not_used_on_the_next(viewer, counting):
    viewer.layers["markers"].paint((5, 5), 999)
    drop(viewer, NUCLEI[::-1].copy(), "other.tif")
    pick(counting.inputs.menus["image"], "other")
    assert settle(counting).startswith("Ran 15 steps")
    assert counting.inputs.menus["markers"].currentText() == "(from seeds)"
    assert viewer.layers["markers (painted)"].data[5, 5] == 999


def test_strokes_on_a_resampled_layer_reach_the_scans_own_grid(viewer, panel):
    scan, mask, _ = phantom()
    drop(viewer, Image(scan.data, turned(20, 5) @ scan.affine, "mm"), "elsewhere.nii")
    drop(viewer, scan, "scan.nii")
    layer = drop(viewer, mask, "brain.nii")
    panel.open_pipeline("brain-tissue")
    pick(panel.inputs.menus["image"], "scan")
    pick(panel.inputs.menus["mask"], "brain")
    layer.n_edit_dimensions, layer.brush_size = 3, 7
    layer.paint(np.array(layer.data.shape) // 2, 0)
    save_and_run(panel, Path("mine.yaml"))
    erased = np.argwhere(imgpipe.read("out/scan/mask.nii.gz").data != mask.data)
    assert len(erased) > 50
    assert np.abs(erased - np.array(mask.shape) / 2).max() < 6


def test_tuning_against_a_labels_layer(viewer, counting):
    truth = nuclei_sample()[1][:160, :200]
    counting.tuner.button.click()
    assert "labels layer" in counting.status.text()
    enter(counting, "seeds.prominence", "40%")
    enter(counting, "trimmed.factor", "0.7")
    before = object_f1(viewer.layers["labels"].data, truth)
    viewer.add_labels(truth, name="right")
    settle(counting)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("imgpipe.tuning.search.EVALUATIONS", 60)
        counting.tuner.button.click()
        message = settle(counting)
    after = object_f1(viewer.layers["labels"].data, truth)
    assert message.startswith(f"Against 'right': object F1 {before:.3f} → {after:.3f} after 60")
    assert after > max(before + 0.1, 0.85)
    assert counting.steps.controls["trimmed.factor"].field.text() != "0.7"

    counting.tuner.button.click()
    until(lambda: "best" in counting.status.text())
    counting.tuner.button.click()
    assert f"{after:.3f} →" in settle(counting)
    counting.tuner.button.click()
    enter(counting, "trimmed.factor", "0.7")
    assert (counting.tuner.button.text(), counting.draft.settings["trimmed.factor"]) == ("Tune", "0.7")
