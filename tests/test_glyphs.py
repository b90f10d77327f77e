"""Profiles, normalising and classifiers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

import imgpipe
from benchmarks import glyph_peer
from benchmarks.data import ahcd, hoda
from imgpipe import Image, ImgpipeError, ImgpipeWarning, Model, Table, samples, stack_of


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def blobs(count):
    """Bright, on a blank background."""
    smooth = ndimage.gaussian_filter(noise(count, 20, 18), (0, 2, 2))
    return np.pad(2000 * (smooth - np.median(smooth)).clip(0), [(0, 0), (4, 8), (9, 5)]).astype(np.uint8)


def lines_of(item):
    """Rows, columns, diagonals and antidiagonals."""
    offsets = range(1 - len(item), item.shape[1])
    return item, item.T, [item.diagonal(n) for n in offsets], [item[::-1].diagonal(n) for n in offsets]


def test_profiles_equal_numpys_sums_along_each_line(run):
    items = noise(19, 5, 7)
    found = run("profile_features", stack_of(items), measures=["sum", "derivative", "edges"])
    assert found.axes == ("item", "feature")
    for item, features in zip(items, found.data, strict=True):
        sums = [[line.sum() for line in lines] for lines in lines_of(item)]
        edges = [[np.abs(np.diff(line)).sum() for line in lines] for lines in lines_of(item)]
        np.testing.assert_allclose(features, np.concatenate([*sums, *map(np.diff, sums), *edges]), atol=1e-5)
    chosen = run("profile_features", stack_of(items > 0.5), lines=["columns"], measures=["sum"])
    np.testing.assert_array_equal(chosen.data, (items > 0.5).sum(axis=1))


def test_directional_features_equal_scipys(run):
    items, weights = noise(19, 21, 30), [glyph_peer.band_weights(length, 5) for length in (21, 30)]
    expected = [glyph_peer.directional(item, *weights) for item in items]
    np.testing.assert_allclose(
        run("directional_features", stack_of(items), bands=5).data, expected, atol=2e-4
    )


@pytest.mark.parametrize("direction", range(8))
def test_a_ramp_has_features_in_its_own_direction_alone(run, direction):
    y, x = np.indices((32, 32), np.float32)
    ramp = np.rint(np.cos(direction * np.pi / 4)) * x + np.rint(np.sin(direction * np.pi / 4)) * y
    found = run("directional_features", stack_of(ramp[None].astype(np.float32))).data.reshape(8, 8, 8)
    assert np.flatnonzero(found[1:-1, 1:-1].sum(axis=(0, 1))).tolist() == [direction]


def test_normalising_equals_scipys(run):
    glyphs = blobs(21)
    expected = list(map(glyph_peer.normalised, glyphs))
    np.testing.assert_allclose(
        run("normalise_glyphs", stack_of(glyphs)).data, 255 * np.array(expected), atol=0.51
    )


def test_place_contrast_polarity_and_missing_pixels_do_not_matter(run):
    glyphs = blobs(21).astype(np.float32)
    expected = run("normalise_glyphs", stack_of(glyphs)).data
    changed = 3e4 + 7 * np.roll(glyphs, (3, -4), (1, 2)) * np.resize(np.float32([1, -1]), 21)[:, None, None]
    changed[:, 0, 0] = np.nan
    np.testing.assert_allclose(run("normalise_glyphs", stack_of(changed)).data, expected.astype(int), atol=1)
    blank = run(
        "normalise_glyphs", stack_of(np.float32([0, 5, np.nan]).reshape(3, 1, 1) * np.ones((32, 32), "f"))
    )
    assert not run("directional_features", blank).data.any()


def test_a_glyph_does_not_depend_on_how_many_come_with_it(run):
    glyphs = blobs(5)[:, 2:29, 6:]
    few, many = (run("normalise_glyphs", stack_of(np.tile(glyphs, (n, 1, 1)))).data for n in (1, 1000))
    np.testing.assert_array_equal(few, many[-5:])


def test_a_large_glyph_keeps_its_thin_lines(run):
    cross = np.zeros((1, 300, 300), bool)
    cross[0, 150, 30:270] = cross[0, 30:270, 150] = True
    found = run("normalise_glyphs", stack_of(cross)).data[0]
    assert found[6:26].any(axis=1).all()
    assert found[:, 6:26].any(axis=0).all()


@pytest.mark.parametrize("shape", [(9, 12), (4, 9, 7)], ids=str)
def test_profiles_of_an_image_and_of_its_objects(run, shape):
    image, labels = noise(*shape), (noise(*shape, seed=1) * 3).astype(np.uint8) * 4
    image.flat[5] = np.nan
    labels[0], clean = 0, np.nan_to_num(image)
    for label, table in (0, run("profiles", image)), (8, run("profiles", image, labels)):
        part = np.where(labels == label, clean, 0) if label else clean
        expected = {
            name: np.moveaxis(part, axis, 0).reshape(shape[axis], -1).sum(1)
            for axis, name in enumerate("zyx"[-len(shape) :])
        }
        if len(shape) == 2:
            names = "diagonals", "antidiagonals"
            expected |= {
                name: [line.sum() for line in lines]
                for name, lines in zip(names, lines_of(part)[2:], strict=True)
            }
        assert set(table["axis"]) == set(expected)
        for name, sums in expected.items():
            *_, positions, _, found, derivatives = zip(
                *(row for row in table.rows() if row[-3] == name and (not label or row[0] == label)),
                strict=True,
            )
            start = positions[0] + (shape[0] - 1) * (name == "diagonals")
            np.testing.assert_allclose(found, sums[start : start + len(found)], 1e-5)
            assert sum(found) == pytest.approx(part.sum(), 1e-5)
            np.testing.assert_allclose(np.cumsum(derivatives), found, atol=1e-9)


def test_objects_become_items_without_their_neighbours(run):
    labels = np.zeros((20, 30), np.uint8)
    labels[0:2, 0:3], labels[1, 1], labels[4:16, 10:22] = 7, 2, 9
    stack = run("object_stack", labels, np.full(labels.shape, 5.0), size=8)
    assert stack.items["object"] == [2, 7, 9]
    assert stack.data[1, 3:5, 2:5].tolist() == [[5, 5, 5], [5, 0, 5]]
    assert stack.data.sum(axis=(1, 2)).tolist() == [5, 25, 5 * 36]
    table = run("feature_table", run("profile_features", stack, lines=["rows"], measures=["sum"]))
    assert table.rows()[1] == (1, 7, 0, 0, 0, 15, 10, 0, 0, 0)
    assert run("object_stack", np.stack([labels] * 3), size=16).data[2].max() == 3


def test_slices_become_items_and_filters_keep_labels(run):
    volume = noise(3, 4, 5)
    np.testing.assert_array_equal(run("slice_stack", volume, axis="x").data, volume.transpose(2, 0, 1))
    assert run("gaussian", stack_of(volume, ["a", "7", None])).items["label"] == ["a", 7, None]


def test_kernel_ridge_equals_its_closed_form(run):
    rows, unseen = noise(90, 6), noise(300, 6, seed=1)
    labels = np.array(["a", "b", "c"])[(rows[:, :2].sum(1) * 1.5).astype(int)]
    model = run("fit_classifier", stack_of(rows, labels), gamma=2, ridge=0.1)

    def kernel(points):
        return np.exp(-2 * cdist(points, rows, "sqeuclidean") / rows.var(0).sum())

    weights = np.linalg.solve(kernel(rows) + 0.1 * np.eye(90), labels[:, None] == ["a", "b", "c"])
    expected = ["abc"[n] for n in (kernel(unseen) @ weights).argmax(1)]
    assert run("classify", stack_of(unseen), model)["predicted"] == expected


def test_the_hamming_network_answers_with_the_nearest_pattern(run):
    rows, unseen = noise(51, 21), noise(200, 21, seed=1)
    model, middle = (
        run("fit_classifier", stack_of(rows, range(51)), method="hamming"),
        np.median(rows, axis=0),
    )
    expected = cdist(unseen > middle, rows > middle, "hamming").argmin(1)
    assert run("classify", stack_of(unseen), model)["predicted"] == expected.tolist()


def test_a_rare_class_repeats_and_unlabelled_items_do_no_harm(run):
    rows = np.repeat(np.eye(4, dtype=np.float32), [500, 500, 1, 2], axis=0)
    with pytest.warns(ImgpipeWarning, match="leaves out 2 items"):
        model = run("fit_classifier", stack_of(rows, [1] * 500 + [2] * 500 + ["x", None, ""]), centres=6)
    assert run("classify", stack_of(np.eye(4)[:3]), model)["predicted"] == [1, 2, "x"]


def test_accuracy_and_confusion(run):
    table = Table({"predicted": [1, 1, "b", 10, 1, 2], "label": [1, "b", "b", 10, None, 2]})
    assert run("accuracy", table).rows() == [(80, 1, 5)]
    assert run("confusion", table).rows() == [
        (1, 1, 0, 0, 0),
        (2, 0, 1, 0, 0),
        (10, 0, 0, 1, 0),
        ("b", 1, 0, 0, 1),
    ]
    assert run("confusion", table, most=2)["label"] == [1, "b"]
    assert run("accuracy", Table({"predicted": [1]})).rows() == [(None, None, 0)]


@pytest.fixture(scope="module")
def model(device):
    return imgpipe.run("glyphs-train", glyphs=samples.glyphs(600, 0), device=device)["model"]


def test_the_pipelines_read_unseen_glyphs_alike_on_both_devices(model, device):
    unseen = samples.glyphs(300, 1)
    result = imgpipe.run("glyphs", glyphs=unseen, model=model, device=device)
    assert list(result["predictions"].columns) == ["index", "predicted", "label"]
    assert result["accuracy"]["accuracy"][0] > 90
    negatives = imgpipe.run("glyphs", glyphs=255 - unseen.data, model=model, device="cpu")
    assert negatives["predictions"]["predicted"] == result["predictions"]["predicted"]
    alone = imgpipe.run("glyphs", glyphs=unseen.data[0], model=model, device=device)
    assert alone["predictions"].rows() == [result["predictions"].rows()[0][:2]]


def test_what_cannot_be_learnt_or_read_names_its_cause(model):
    glyphs = samples.glyphs(20, 1)
    cut = replace(model, arrays={**model.arrays, "weights": model.arrays["weights"][1:]})
    for pipeline, inputs, cause in [
        ("glyphs-train", {"glyphs": glyphs.data}, "the stack has 0. Put each class"),
        ("glyphs-train", {"glyphs": Image(np.zeros(5))}, r"\(items, height, width\)"),
        (
            "glyphs",
            {"model": model, "params": {"upright.slant": 0}},
            r"slant=0.5\).*slant=0.0\).*same settings",
        ),
        ("glyphs", {"model": cut}, "damaged"),
        ("glyphs", {"model": Model("other", {})}, r"\(other\) is damaged"),
        ("glyphs", {"model": glyphs}, "must be a model"),
    ]:
        with pytest.raises(ImgpipeError, match=cause):
            imgpipe.run(pipeline, **{"glyphs": glyphs} | inputs)
    with pytest.warns(ImgpipeWarning, match="does not know 1 label, such as 'seven'"):
        imgpipe.run("glyphs", glyphs=stack_of(glyphs.data, ["seven"] * 20), model=model)


@pytest.mark.parametrize(("data", "least"), [(hoda, 99.4), (ahcd, 94.5)])
def test_real_handwriting(real_data, device, data, least):
    train, test = data()
    model = imgpipe.run("glyphs-train", glyphs=train, device=device)["model"]
    assert imgpipe.run("glyphs", glyphs=test, model=model, device=device)["accuracy"]["accuracy"][0] > least
