"""Zarr, and lazy reading. Stores are written and read back by zarr-python, and checked by yaozarrs."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import imgpipe
from imgpipe import Image, ImgpipeError
from imgpipe.chunks import as_lazy, settled
from imgpipe.chunks.driver import Driver
from tests.fuzzing import refusals
from tests.samples import AFFINE
from tests.writers import SECRET, ome_zarr

zarr = pytest.importorskip("zarr")
yaozarrs = pytest.importorskip("yaozarrs")
pytestmark = pytest.mark.usefixtures("workplace")
SERIES = np.random.default_rng(0).integers(0, 60_000, (2, 3, 6, 20, 24), np.uint16)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_channels_times_and_levels_are_chosen(version):
    ome_zarr(SERIES, "a b.ome.zarr", version, levels=2, channels=["DAPI", "GFP", "Cy5"])
    image = imgpipe.read("a b.ome.zarr", channel="GFP", time=1, level=1)
    np.testing.assert_array_equal(image.data, SERIES[1, 1, :, ::2, ::2], strict=True)
    assert (image.axes, image.unit) == (tuple("zyx"), "um")
    np.testing.assert_allclose(image.affine[:3], [[2, 0, 0, 10], [0, 1, 0, 20], [0, 0, 1, 30]])
    np.testing.assert_array_equal(imgpipe.read("a b.ome.zarr/1", channel=1, time=1).affine, image.affine)
    assert imgpipe.read("a b.ome.zarr", time=0).names == ("DAPI", "GFP", "Cy5")
    np.testing.assert_array_equal(imgpipe.read("a b.ome.zarr", channel=2).data, SERIES[:, 2])
    assert imgpipe.read("a b.ome.zarr", lazy=True).is_lazy
    for choice, cause in (
        ({"channel": "dapi1"}, "no channel 'dapi1'"),
        ({"channel": 3}, "no channel 3: they are numbered from 0 to 2"),
        ({"time": -1}, "no time point -1"),
        ({"level": 2}, "no level 2"),
    ):
        with pytest.raises(ImgpipeError, match=rf"^a b\.ome\.zarr: It has {cause}"):
            imgpipe.read("a b.ome.zarr", **choice)


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "order": "F", "dtype": ">u2"},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"shards": (6, 10, 14)},
        {"compressors": None, "dimension_names": ("x", "y", "z")},
    ],
    ids=str,
)
def test_plain_arrays_are_read(options):
    volume = SERIES[0, 0]
    zarr.create_array("plain", shape=volume.shape, chunks=(3, 5, 7), **{"dtype": "u2"} | options)[:] = volume
    image = imgpipe.read("plain")
    np.testing.assert_array_equal(
        image.data, volume.T if "dimension_names" in options else volume, strict=True
    )
    assert (image.axes, image.unit) == (tuple("zyx"), None)


def test_a_converted_file_is_its_only_image_and_a_plate_is_a_cohort(command):
    for store, fields in ("one.zarr", ["0"]), ("plate.zarr", ["A/1/0", "B/2/0"]):
        for field in fields:
            zarr.open_group(store).create_group(field)
            ome_zarr(SERIES[0, 0], f"{store}/{field}")
    np.testing.assert_array_equal(imgpipe.read("one.zarr").data, SERIES[0, 0])
    with pytest.raises(ImgpipeError, match=r"several images\. Name one of its parts: A, B"):
        imgpipe.read("plate.zarr")
    command("run nuclei one.zarr plate.zarr -o out")
    assert sorted(str(path.parent) for path in Path("out").rglob("labels.ome.zarr")) == [
        "out/A/1/0",
        "out/B/2/0",
        "out/one",
    ]


def edited(path, change):
    document = json.loads(Path(path).read_text())
    change(document)
    Path(path).write_text(json.dumps(document))


def first_level(document):
    return document["attributes"]["ome"]["multiscales"][0]["datasets"][0]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: Path("a.zarr/zarr.json").write_text("{"), "zarr.json is damaged"),
        (lambda: Path("a.zarr/zarr.json").unlink(), "not a Zarr folder"),
        (lambda: shutil.rmtree("a.zarr/0"), "'0', which is missing"),
        (lambda: Path("a.zarr/0/c/0/0/0").write_bytes(b"half"), "damaged"),
        (lambda: edited("a.zarr/zarr.json", lambda d: first_level(d).update(path="../b")), "points outside"),
        (lambda: edited("a.zarr/zarr.json", lambda d: first_level(d).clear()), "not OME-Zarr"),
        (
            lambda: edited(
                "a.zarr/zarr.json", lambda d: first_level(d)["coordinateTransformations"][0]["scale"].pop()
            ),
            "a number for each",
        ),
        (
            lambda: edited(
                "a.zarr/0/zarr.json",
                lambda d: d["chunk_grid"]["configuration"].update(chunk_shape=[4, 17, 10**9]),
            ),
            "chunks of over 4 GiB",
        ),
        (lambda: edited("a.zarr/0/zarr.json", lambda d: d.update(shape=[10**6] * 3)), "the limit is"),
        (
            lambda: edited(
                "a.zarr/0/zarr.json", lambda d: d.update(data_type="complex64", fill_value=[0, 0])
            ),
            "complex",
        ),
    ],
)
def test_a_damaged_store_is_named(damage, cause):
    ome_zarr(SERIES[0, 0], "a.zarr")
    damage()
    with pytest.raises(ImgpipeError, match=rf"^a\.zarr.*{cause}"):
        imgpipe.read("a.zarr")


@pytest.mark.parametrize(
    ("version", "parts"), [("0.4", ".zattrs 0/.zarray"), ("0.5", "zarr.json 0/zarr.json")]
)
def test_metadata_of_any_type_is_read_or_refused_by_name(version, parts):
    ome_zarr(SERIES[0, 0], store := Path("a.zarr"), version)
    for part in parts.split():
        assert all(message.startswith("a.zarr") for message in refusals(store, store / part, count=60))


@pytest.mark.parametrize("lazy", [False, True])
def test_what_is_written_is_valid_and_reads_back(lazy):
    scan = Image(SERIES[0, 0], AFFINE, "mm")
    for image in (
        scan,
        scan.with_data(SERIES[0]),
        scan.with_data(scan.data > 30_000, "mask"),
        scan.with_data(scan.data % 3, "labels", ("GM", "é<b>")),
        scan.with_data(SERIES[0] / np.float32(6e4), "memberships"),
        Image(SERIES[0, 0, 0], np.diag([0.5, 0.5, 1, 1]), "um", axes=("y", "x")),
    ):
        imgpipe.write(image.with_data(as_lazy(image.data)) if lazy else image, "a.ome.zarr")
        yaozarrs.validate_zarr_store("a.ome.zarr")
        np.testing.assert_array_equal(zarr.open_group("a.ome.zarr")["0"][:], image.data)
        back = imgpipe.read("a.ome.zarr")
        assert (back.kind, back.names, back.unit, back.axes) == (
            image.kind,
            image.names,
            image.unit,
            image.axes,
        )
        np.testing.assert_array_equal(back.data, image.data, strict=True)
        np.testing.assert_allclose(back.affine, image.affine)
    assert [path.name for path in Path().iterdir()] == ["a.ome.zarr"]


def test_a_folder_that_is_not_zarr_is_never_replaced():
    Path("a.zarr").mkdir()
    Path("a.zarr/notes.txt").touch()
    with pytest.raises(ImgpipeError, match="not Zarr is there already"):
        imgpipe.write(SERIES[0, 0], "a.zarr")


@pytest.mark.parametrize("kind", ["labels", "intensity"])
def test_chunks_that_differ_from_the_shards_lose_nothing(kind, device):
    data = np.random.default_rng(0).integers(0, 200, (4501, 4200), np.uint8)
    with Driver([1001, 777], device).driving():
        imgpipe.write(Image(settled(as_lazy(data)), kind=kind, axes=("y", "x")), "a.zarr")
    levels = zarr.open_group("a.zarr")
    assert [levels[name].shape[0] for name in sorted(levels)] == [4501, 2251, 1126, 563]
    np.testing.assert_array_equal(levels["0"][:], data)
    means = data[:-1].reshape(2250, 2, 2100, 2).mean((1, 3)).round()
    np.testing.assert_array_equal(levels["1"][:-1], data[:-1:2, ::2] if kind == "labels" else means)


def test_results_have_the_sources_pyramid_and_none_of_its_names(command):
    ome_zarr(SERIES, "in/a.ome.zarr", "0.4", levels=3, channels=["DAPI", "GFP", "Cy5"])
    steps = "steps: {cut: {use: multi_otsu, image: image}}"
    Path("cut.yaml").write_text(f"version: 1\ninputs: {{image: intensity}}\n{steps}\noutputs: {{cut: cut}}")
    assert "--channel" in command("run cut.yaml in -o out", status=1)
    command("run cut.yaml in -o out --channel GFP --time 1")
    yaozarrs.validate_zarr_store(store := "out/a/cut.ome.zarr")
    group = zarr.open_group(store)
    assert "image-label" in group.attrs["ome"]
    np.testing.assert_array_equal(group["2"][:], group["0"][:, ::4, ::4])
    np.testing.assert_array_equal(
        imgpipe.read(store, level=2).affine, imgpipe.read("in/a.ome.zarr", level=2).affine
    )
    assert SECRET not in Path(store, "zarr.json").read_text()
    assert "Skipping 1 case" in command("run cut.yaml in -o out --channel GFP --time 1")
    next(Path(store, "0/c").rglob("0/0/0")).unlink()
    assert "not as imgpipe wrote it" in command("run cut.yaml in -o out --channel GFP --time 1")
    assert "lies inside the input" in command("run cut.yaml in/a.ome.zarr -o in/a.ome.zarr/out", status=2)
    command("run cut.yaml in -o series --channel 0 --time-points --level 1")
    assert imgpipe.read("series/a/t0001/cut.ome.zarr").shape == (6, 10, 12)


def scaled_nifti(path):
    stored = nibabel.Nifti1Image(SERIES[0].T, AFFINE)
    stored.header.set_slope_inter(0.5, 3)
    nibabel.save(stored, path)


def page_by_page(path):
    for plane in SERIES[0, 0]:
        tifffile.imwrite(path, plane, append=True)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.nii", scaled_nifti),
        ("a.nii.gz", scaled_nifti),
        ("flat.nii.gz", lambda path: nibabel.save(nibabel.Nifti1Image(SERIES[0, 0, 0], AFFINE), path)),
        (
            "imagej.tif",
            lambda path: tifffile.imwrite(path, SERIES.swapaxes(1, 2), imagej=True, byteorder=">"),
        ),
        ("strips.ome.tif", lambda path: tifffile.imwrite(path, SERIES, compression="zlib", rowsperstrip=7)),
        ("tiles.tif", lambda path: tifffile.imwrite(path, SERIES[0, 0, 0], tile=(16, 16), compression="lzw")),
        (
            "colour.tif",
            lambda path: tifffile.imwrite(path, SERIES[0, :, 0].T, photometric="rgb", tile=(16, 16)),
        ),
        ("pages.tif", page_by_page),
    ],
)
def test_large_files_are_read_lazily_with_the_same_voxels(name, save, monkeypatch):
    save(name)
    whole = imgpipe.read(name)
    monkeypatch.setattr("imgpipe.io.common._WORTH_LAZINESS", 0)
    lazy = imgpipe.read(name, lazy=True)
    assert (lazy.is_lazy, lazy.axes, lazy.names) == (True, whole.axes, whole.names)
    np.testing.assert_array_equal(lazy.affine, whole.affine)
    np.testing.assert_array_equal(lazy.loaded().data, whole.data, strict=True)
    np.testing.assert_array_equal(lazy.data[..., 3:19, 17:2:-2], whole.data[..., 3:19, 17:2:-2])
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 2 // 3])
    for lazy in True, False:
        with pytest.raises(ImgpipeError, match=f"{name}: .*(cut short|damaged)"):
            imgpipe.read(name, lazy=lazy).loaded()
