"""Whole pipelines in chunks: the same answer, in Python, from the command line, and after a stop."""

import re
from contextlib import suppress
from pathlib import Path

import dask.array
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import imgpipe
from imgpipe import Image, ImgpipeError, Length
from imgpipe.chunks.task import Pass
from imgpipe.stages import find_stage
from tests.cohorts import ending, record, rows, started
from tests.samples import nuclei

pytestmark = pytest.mark.usefixtures("workplace")
TWO_STAGES = """
version: 1
name: own
inputs: {image: intensity}
steps:
  own: {use: %s, image: image}
  inside: {use: threshold, image: own}
  labels: {use: label, mask: inside}
outputs: {labels: labels}
"""
# It notes each chunk, and stops at the one that the file `stop` counts to.
COUNTING = """
import os, pathlib, signal, time
import imgpipe

@imgpipe.stage(halo=1)
def counting(image: imgpipe.Image) -> imgpipe.Image:
    if image.data.size > 100:
        with open("seen", "a") as seen:
            seen.write(f"{os.getpid()}\\n")
        stop = pathlib.Path("stop")
        if stop.exists() and pathlib.Path("seen").read_text().count("\\n") >= 10:
            how = stop.read_text()
            stop.unlink()
            os.kill(os.getpid(), getattr(signal, how))
            time.sleep(0.2)
    return image
"""


def assert_same(found, whole):
    np.testing.assert_array_equal(found["labels"].data, whole["labels"].data, strict=True)
    assert found["objects"] == whole["objects"]
    assert len(whole["objects"]) > 5


@settings(max_examples=12)
@given(st.sampled_from([(150, 130), (34, 45, 40)]), st.integers(0, 99), st.sampled_from("CF"), st.data())
def test_nuclei_gives_the_same_objects_and_table_for_any_chunk_shape(device, shape, seed, order, data):
    edges = [data.draw(st.integers(length // (9 - 2 * len(shape)), length)) for length in shape]
    image = Image(nuclei(shape, seed, order), np.diag([0.9, 0.7, 0.7, 1]), "um")
    whole = imgpipe.run("nuclei", image=image, device=device)
    assert_same(imgpipe.run("nuclei", image=image, device=device, chunks=edges), whole)


@pytest.mark.parametrize("name", ["gaussian", "bilateral", "distance"])
def test_rounding_does_not_depend_on_the_order_in_memory(name, device):
    """A GPU's whole arrays change their order along the way, where its chunks do not."""
    values = nuclei((34, 45, 40)).astype(np.float32)
    values = values > values.mean() if name == "distance" else values
    images = (Image(np.array(values, order=order), np.diag([0.9, 0.7, 0.6, 1]), "um") for order in "CF")
    np.testing.assert_array_equal(*(find_stage(name)(each.on(device)).on("cpu").data for each in images))


def test_an_object_on_a_corner_stays_one_and_two_on_a_seam_stay_two(device):
    y, x = np.ogrid[:96, :96]
    centres = [(31.5, 31.5), (50, 56), (50, 71), (80, 15), (12, 80), (82, 80)]
    image = sum((np.hypot(y - cy, x - cx) < 8.2) * 1.0 for cy, cx in centres).clip(0, 1)
    found = imgpipe.run("nuclei", image=image, device=device, chunks=32)
    assert len({found["labels"].data[int(cy), int(cx)] for cy, cx in centres}) == len(found["objects"]) == 6


def test_an_image_too_large_for_memory_runs_in_chunks_by_itself(monkeypatch):
    image = nuclei((150, 130))
    whole = imgpipe.run("nuclei", image=image)
    monkeypatch.setattr("imgpipe.engine.sizing._ALWAYS_FITS", 0)
    for module in (
        "sizing.memory_limit",
        "chunking.memory_limit",
        "chunking.available_memory",
        "single.available_memory",
    ):
        monkeypatch.setattr(f"imgpipe.engine.{module}", lambda: 100_000)
    monkeypatch.setattr("imgpipe.chunks.driver.CPU_CHUNK_VOXELS", 5000)
    found = imgpipe.run("nuclei", image=dask.array.from_array(image, 37), device="cpu")
    assert found["labels"].is_lazy
    assert_same(found, whole)
    assert found["labels"].data.to_dask(50).max().compute() == len(whole["objects"])
    with pytest.raises(ImgpipeError, match=r"too large .* cannot run in chunks"):
        imgpipe.run("brain-tissue", image=image)


@pytest.mark.parametrize(
    ("name", "result"), [("a.ome.zarr", "labels.ome.zarr"), ("a.nii.gz", "labels.nii.gz")]
)
def test_the_command_writes_what_it_would_for_the_whole(command, device, name, result):
    imgpipe.write(Image(nuclei((34, 45, 40)), unit="um"), name)
    command(f"run nuclei {name} -o whole --device {device}")
    assert "Running in 6 chunks of 20 × 20 × 40" in command(
        f"run nuclei {name} -o out --device {device} --chunks 20,20,99"
    )
    np.testing.assert_array_equal(*(imgpipe.read(f"{out}/a/{result}").data for out in ("out", "whole")))
    assert rows("out/objects.csv") == rows("whole/objects.csv")
    assert {path.name for path in Path("out/a").iterdir()} == {
        result,
        "objects.csv",
        "overlay.jpg",
        "run.json",
    }


def test_results_too_large_to_load_go_out_as_zarr(command, monkeypatch):
    monkeypatch.setattr("imgpipe.results.folder._MOST_VOXELS_LOADED", 1000)
    imgpipe.write(image := nuclei((150, 130)), "a.tif")
    command("run nuclei a.tif -o out --chunks 64")
    expected = imgpipe.run("nuclei", image=image)["labels"].data
    np.testing.assert_array_equal(imgpipe.read("out/a/labels.ome.zarr").data, expected)
    assert "would be overwritten" in command(
        "run nuclei a.tif -o out --chunks 64 -i markers=out/a/labels.ome.zarr", status=2
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("brain-tissue a.tif --chunks 64", "cannot run in chunks: the whole image is needed by .*brain_mask"),
        ("nuclei a.tif --chunks 0", "must be a whole number from 1 up"),
        ("nuclei a.tif --chunks 1.5", "must be a whole number from 1 up"),
        ("nuclei a.tif --time 1 --time-points", "Either choose one time"),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(command, line, cause):
    Path("a.tif").touch()
    assert re.search(cause, command(f"run {line} -o out", status=2))
    assert not Path("out").exists()


def test_a_stage_of_ones_own_runs_in_chunks_if_it_declares_its_halo(device):
    @imgpipe.stage(halo=lambda width: 4 * width + 0.5, gpu=False)
    def soften(image: Image, width: Length = Length(1, "um")) -> Image:
        data = ndimage.gaussian_filter(image.data.astype(float), width.voxels(image))
        return image.with_data(data + image.affine[0, 3] + 0.5 * np.arange(len(data))[:, None])

    @imgpipe.stage
    def shapeless(image: Image) -> Image:
        return image

    @imgpipe.stage(halo=0)
    def fussy(image: Image) -> Image:
        return image.with_data(image.data * [1][image.data.size // 100])

    for name in "soften", "shapeless", "fussy":
        Path(f"{name}.yaml").write_text(TWO_STAGES % name)
    given = {"image": Image(nuclei((150, 130)), np.diag([0.5, 0.5, 1, 1]), "um"), "device": device}
    found, whole = (imgpipe.run("soften.yaml", chunks=edge, **given)["labels"].data for edge in (40, None))
    np.testing.assert_array_equal(found, whole)
    with pytest.raises(ImgpipeError, match=r"'own' \(shapeless\)\. A local stage of your own can declare"):
        imgpipe.run("shapeless.yaml", chunks=40, **given)
    with pytest.raises(ImgpipeError, match=r"fussy failed in .*IndexError"):
        imgpipe.run("fussy.yaml", chunks=40, **given)


@pytest.fixture
def counted(workplace):
    """A command that runs 16 chunks, and the labels that it must give."""
    imgpipe.write(image := nuclei((160, 160)), "a.ome.zarr")
    Path("own.yaml").write_text(TWO_STAGES % "counting")
    Path("plain.yaml").write_text(TWO_STAGES % "rescale")
    Path("own.py").write_text(COUNTING)
    line = "run own.yaml a.ome.zarr --plugin own.py -o out --chunks 40 --device cpu"
    return line, imgpipe.run("plain.yaml", image=image)["labels"].data


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGINT"])
def test_a_stopped_run_resumes_at_its_next_chunk(command, counted, signal):
    line, expected = counted
    Path("stop").write_text(signal)
    with started(line, IMGPIPE_THREADS="1") as run:
        assert run.wait(90)
    assert not Path("out/a/labels.ome.zarr").exists()
    assert "Resuming in 16 chunks" in command(line)
    assert len(Path("seen").read_text().split()) in (16, 17)
    np.testing.assert_array_equal(imgpipe.read("out/a/labels.ome.zarr").data, expected)
    assert not list(Path("out/a").glob(".*"))


@pytest.mark.parametrize("seed", range(3))
def test_nuclei_resumes_from_anywhere(command, monkeypatch, seed):
    imgpipe.write(image := nuclei((150, 130), seed), "a.ome.zarr")
    whole, chance, run = imgpipe.run("nuclei", image=image), np.random.default_rng(seed), Pass.__call__
    left, stops = [0], 0

    def stopping(*arguments):
        outcome = run(*arguments)  # its files are written, but its report is lost
        left[0] -= 1
        if left[0] == 0:
            raise KeyboardInterrupt
        return outcome

    monkeypatch.setattr(Pass, "__call__", stopping)
    while not Path("out/a/labels.ome.zarr").exists():
        left[0], stops = chance.integers(2, 50), stops + 1
        with suppress(KeyboardInterrupt):
            assert not imgpipe.batch(
                "nuclei", "a.ome.zarr", "out", chunks=50, device="cpu", progress=False
            ).failed
    assert stops > 5
    np.testing.assert_array_equal(imgpipe.read("out/a/labels.ome.zarr").data, whole["labels"].data)


def test_workers_share_the_chunks_and_one_may_die(counted):
    line, expected = counted
    Path("stop").write_text("SIGKILL")
    with started(f"{line} --workers 2") as run:
        assert "A worker died while it had 'chunk" in ending(run)
        assert str(run.pid) not in Path("seen").read_text().split()
    np.testing.assert_array_equal(imgpipe.read("out/a/labels.ome.zarr").data, expected)


def test_a_full_disk_is_named_and_the_work_so_far_is_kept(command, monkeypatch):
    imgpipe.write(nuclei((150, 130)), "a.ome.zarr")
    write = Path.write_bytes

    def failing(path, data):
        if path.parent.name == "5":
            raise OSError(28, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", failing)
        assert "No space left on device" in command("run nuclei a.ome.zarr -o out --chunks 64", status=1)
    assert "Resuming" in command("run nuclei a.ome.zarr -o out --chunks 64")
    assert record("a")["status"] == "ok"


def test_stages_called_on_a_lazy_image_stay_lazy_or_load_it():
    values = nuclei((40, 30))
    lazy, whole = Image(dask.array.from_array(values, 16)), Image(values)
    for name, parameters, stays in ("gaussian", {}, True), ("resample", {"spacing": 2}, False):
        found, expected = (find_stage(name)(image, **parameters) for image in (lazy, whole))
        assert found.is_lazy == stays
        np.testing.assert_array_equal(found.data, expected.data)


def test_a_long_chain_of_local_steps_runs_in_chunks_of_one_voxel():
    steps = "".join(f"  s{n + 1}: {{use: rescale, image: s{n}, offset: 1}}\n" for n in range(400))
    Path("chain.yaml").write_text(
        f"version: 1\ninputs: {{s0: intensity}}\nsteps:\n{steps}outputs: {{out: s400}}"
    )
    assert imgpipe.run("chain.yaml", s0=np.eye(2), chunks=1)["out"].data.tolist() == [[401, 400], [400, 401]]
