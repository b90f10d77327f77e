"""Stacks and models in files, and the glyph pipelines from the command line."""

import csv
import itertools
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image as Picture

import imgpipe
from imgpipe import Image, ImgpipeError, Model, samples, stack_of
from imgpipe.stages import find_stage
from tests.samples import is_read_or_refused_by_name

pytestmark = pytest.mark.usefixtures("workplace")
ITEMS, LABELS = np.random.default_rng(0).integers(0, 256, (4, 5, 6), np.uint8), [3, 1, 1, 20]


def rows(path):
    with Path(path).open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def save_pictures(folder, glyphs, labels, suffix=".png"):
    for n, (glyph, label) in enumerate(zip(glyphs, labels, strict=True)):
        Path(folder, str(label)).mkdir(parents=True, exist_ok=True)
        Picture.fromarray(glyph).save(Path(folder, str(label), f"{n}{suffix}"))


def cdb(glyphs, labels, fixed=False, grey=False):
    header = bytearray(1024)
    struct.pack_into("<BBI", header, 4, *(glyphs[0].shape if fixed else (0, 0)), len(glyphs))
    header[522], records = grey, []
    for glyph, label in zip(glyphs, labels, strict=True):
        runs = (
            [0] * int(row[0]) + [len(list(run)) for _, run in itertools.groupby(row)] for row in glyph > 0
        )
        payload = glyph.T.tobytes() if grey else bytes(itertools.chain(*runs))
        size = () if fixed else glyph.shape[::-1]
        records.append(bytes([255, label, *size]) + struct.pack("<H", len(payload)) + payload)
    return bytes(header) + b"".join(records)


def middle(canvas, shape):
    top, left = np.subtract(canvas.shape, shape) // 2
    return canvas[top : top + shape[0], left : left + shape[1]]


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": ITEMS, "labels": LABELS},
        {"x_train": ITEMS[..., None], "y_train": np.float32(LABELS)[:, None], "ids": np.arange(4)},
        {"arr_0": np.asfortranarray(ITEMS, ">u2"), "arr_1": np.array(LABELS).astype("S")},
        {"X": np.stack([ITEMS] * 3, 1).astype(np.float16), "target": list(map(str, LABELS))},
    ],
    ids=lambda arrays: next(iter(arrays)),
)
def test_an_npz_file_as_people_save_it(arrays):
    np.savez_compressed("a.npz", **arrays)
    stack = imgpipe.read("a.npz")
    assert (stack.axes, stack.data.tolist(), stack.items["label"]) == (
        ("item", "y", "x"),
        ITEMS.tolist(),
        LABELS,
    )


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x_train": ITEMS, "x_test": ITEMS}, "Both 'x_train' and 'x_test'"),
        ({"images": ITEMS, "labels": LABELS[1:]}, "one for each of 4 items"),
        ({"images": ITEMS, "y": np.eye(4)}, r"shape \(4, 4\)"),
        ({"images": ITEMS, "labels": np.array(LABELS, object)}, "'labels' holds Python objects"),
        ({"images": ITEMS.reshape(4, 30)}, r"need \(items, height, width\)"),
        ({"images": ITEMS[:0]}, "none empty"),
        ({"images": ITEMS.astype(str)}, "real numbers"),
        ({"labels": LABELS}, "needs an array 'images'"),
    ],
)
def test_an_unclear_npz_file_is_refused(arrays, cause):
    np.savez("a.npz", **arrays)
    with pytest.raises(ImgpipeError, match=f"a.npz: .*{cause}"):
        imgpipe.read("a.npz")


def test_stacks_features_and_images_come_back_from_npz():
    stack = stack_of(ITEMS, ["a", 7, None, "007"])
    objects = find_stage("object_stack")(Image(ITEMS[0] > 200))
    for image in (
        stack,
        objects,
        find_stage("profile_features")(stack),
        Image(ITEMS, np.diag([2, 3, 4, 1]), "mm"),
    ):
        imgpipe.write(image, "a.npz")
        found = imgpipe.read("a.npz")
        np.testing.assert_array_equal(found.data, image.data, strict=True)
        assert (found.axes, found.spacing, found.items) == (image.axes, image.spacing, image.items)


@pytest.mark.parametrize(("fixed", "grey"), [(False, False), (True, False), (False, True)])
def test_a_cdb_file(fixed, grey):
    glyphs = [each if grey else (each > 128) * np.uint8(255) for each in ITEMS]
    glyphs = glyphs if fixed else [glyph[n:, : 6 - n] for n, glyph in enumerate(glyphs)]
    Path("a.cdb").write_bytes(cdb(glyphs, LABELS, fixed, grey))
    stack = imgpipe.read("a.cdb")
    assert stack.items["label"] == LABELS
    for canvas, glyph in zip(stack.data, glyphs, strict=True):
        np.testing.assert_array_equal(middle(canvas, glyph.shape), glyph)
        assert grey or canvas.sum() == glyph.sum()


def test_hodas_labels_match_its_headers_counts(real_data):
    path = real_data / "hoda/remaining_22352.cdb"
    assert (
        np.bincount(imgpipe.read(path).items["label"]).tolist()
        == np.fromfile(path, "<u4", 10, offset=10).tolist()
    )


@pytest.mark.parametrize("name", ["a.cdb", "a.npz"])
@settings(max_examples=150)
@given(damage=st.dictionaries(st.integers(-300, 9), st.integers(0, 255), max_size=3))
def test_a_damaged_file_is_read_or_refused_by_name(name, damage):
    np.savez_compressed("a.npz", images=ITEMS, labels=LABELS)
    Path("a.cdb").write_bytes(cdb(ITEMS > 99, LABELS))
    assert is_read_or_refused_by_name(Path(name), Path(name), damage)


def test_glyphs_that_a_cdb_does_not_count_are_not_lost():
    content = bytearray(cdb(ITEMS > 99, LABELS))
    content[6] -= 1
    Path("a.cdb").write_bytes(content)
    with pytest.raises(ImgpipeError, match="more glyphs than its header counts"):
        imgpipe.read("a.cdb")


def test_a_folder_per_class():
    save_pictures("set", [*ITEMS, ITEMS[0]], ["10", "e\u0301", "e\u0301/writer", "2", "."])
    for junk in "set/.DS_Store", "set/2/._3.png", "set/2/Thumbs.db":
        Path(junk).write_text("junk")
    stack = imgpipe.read("set")
    assert stack.items.rows() == [
        (2, "2/3.png"),
        (None, "4.png"),
        (10, "10/0.png"),
        ("é", "e\u0301/1.png"),
        ("é", "e\u0301/writer/2.png"),
    ]
    np.testing.assert_array_equal(stack.data, ITEMS[[3, 0, 0, 1, 2]])
    Path("set/2/3.png").write_text("junk")
    with pytest.raises(ImgpipeError, match=r"set: 2/3\.png: It is cut short"):
        imgpipe.read("set")


def test_pictures_of_any_size_and_mode_give_the_same_glyph():
    ink = np.zeros((20, 14), np.uint8)
    ink[3:17, 3:6] = ink[14:17, 3:11] = 255
    forms = [
        ~ink,
        ~ink[3:17, 3:11],
        ink == 0,
        np.dstack([~ink] * 3),
        np.dstack([0 * ink] * 3 + [ink]),
        (~ink).astype("u2") * 200,
    ]
    save_pictures("set", forms, "aaaaaa")
    Picture.fromarray(~np.pad(ink, 9)).save("set/a/9.BMP")
    first, *others = find_stage("normalise_glyphs")(imgpipe.read("set")).data
    np.testing.assert_allclose(others, [first.astype(int)] * 6, atol=1)
    assert first[0, 0] == 0 < first.max()


def test_a_model_is_plain_versioned_data():
    imgpipe.write(Model("mine", {"weights": np.arange(3.0)}, "edges"), "m.npz")
    with np.load("m.npz", allow_pickle=False) as stored:
        facts = json.loads(str(stored["imgpipe_model"]))
    assert facts == {"format_version": 1, "method": "mine", "features": "edges"}
    assert imgpipe.read_model("m.npz").arrays["weights"].tolist() == [0, 1, 2]
    np.savez("newer.npz", imgpipe_model=json.dumps(facts | {"format_version": 2}))
    np.savez("stack.npz", images=ITEMS)
    for call, cause in [
        (lambda: imgpipe.read("m.npz"), "holds a model"),
        (lambda: imgpipe.read_model("newer.npz"), "newer imgpipe"),
        (lambda: imgpipe.read_model("stack.npz"), "no model"),
        (lambda: imgpipe.read_model("none.npz"), "No such file"),
        (lambda: imgpipe.write(Model("mine", {"a": np.array([{}])}), "m.npz"), "Python objects"),
    ]:
        with pytest.raises(ImgpipeError, match=cause):
            call()


def test_training_and_reading_from_folders(command, device):
    train, test = samples.glyphs(300, 0), samples.glyphs(40, 1)
    names = ["=1+1", "<b>", *"23456789"]
    save_pictures("data/train", train.data, [names[n] for n in train.items["label"]])
    save_pictures("data/test", test.data, [names[n] for n in test.items["label"]])
    command(f"run glyphs-train data/train -o data/train/out --device {device}")
    assert "Skipping" in command("run glyphs-train data/train -o data/train/out")
    for _ in range(2):  # nor are results in the folder itself a class
        shown = command("run glyphs-train data/test -o data/test --set fit.method=hamming")
    assert "Skipping" in shown
    shutil.rmtree("data/test/test")
    Path("data/test/cohort.json").unlink()
    command(f"run glyphs data -i model=data/train/out -o read --device {device}")
    found = rows("read/predictions.csv")
    assert list(found[0]) == ["case", "index", "predicted", "label", "file"]
    assert [row["case"] for row in found] == ["test"] * 40 + ["train"] * 300
    assert np.mean([row["predicted"] == row["label"] for row in found[:40]]) > 0.8
    assert {row["label"] for row in found} == {"'=1+1", *names[1:]}
    assert "<b>" not in Path("read/report.html").read_text("utf-8")

    shutil.move("data/test/9", "data/test/99")  # the same files in the same order, under another label
    assert "does not know 1 label" in command("run glyphs data -i model=data/train/out -o read")
    assert "holds 0 .npz files" in command("run glyphs data -i model=read -o other", status=2)


def test_a_search_for_scans_passes_stacks_by_and_one_for_stacks_finds_them(command):
    for name in "a", "b":
        imgpipe.write(samples.glyphs(50, 0), f"data/{name}.npz")
    imgpipe.write(ITEMS[0], "data/preview.png")
    Path("p.yaml").write_text(
        "version: 1\ninputs: {image: stack}\nsteps: {a: {use: profile_features, glyphs: image}}\n"
        "outputs: {a: a}"
    )
    command("run p.yaml data -o out")
    assert [row["case"] for row in rows("out/cases.csv")] == ["a", "b"]
    assert imgpipe.read("out/a/a.npz").items["label"] == samples.glyphs(50, 0).items["label"]
    command("run nuclei data -o cells")
    assert [row["case"] for row in rows("cells/cases.csv")] == ["preview"]


def test_the_demo(command):
    assert "accuracy 9" in command("demo glyphs")
    assert sum(int(row[f"as {row['label']}"]) for row in rows("demo-out/glyphs/confusion.csv")) > 900
    assert command("demo glyphs").count("Skipping") == 2
