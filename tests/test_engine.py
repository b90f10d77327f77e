import weakref
from itertools import pairwise

import numpy as np
import pytest

import imgpipe
from imgpipe import Image, ImgpipeError
from imgpipe.compute import device_of, devices
from imgpipe.engine.evaluate import Trace, evaluate
from imgpipe.pipeline import Link, Plan, Step
from imgpipe.stages import find_stage, stage
from tests.samples import phantom


def test_arrays_stay_on_the_device_and_are_freed_after_their_last_use(device):
    made, seen = [], []

    @stage()
    def increment(image: Image) -> Image:
        seen.append((device_of(image.data), sum(array() is not None for array in made)))
        result = image.with_data(image.data + 1)
        made.append(weakref.ref(result.data))
        return result

    links = [Link(name, "", "intensity") for name in "abcde"]
    steps = tuple(
        Step(to.source, increment, {"image": (source,)}, {}, {"": "intensity"})
        for source, to in pairwise(links)
    )
    plan = Plan("chain", {"a": "intensity"}, steps, {"out": links[-1]})
    assert evaluate(plan, {"a": Image(np.zeros(2))}, Trace(device))["out"].data.tolist() == [4, 4]
    assert seen == [(device, 0), *[(device, 1)] * 3]


def test_transfers_keep_the_memory_order(put):
    array = np.arange(120, dtype=np.int16).reshape(2, 3, 4, 5).transpose(0, 3, 1, 2)
    back = devices.to_host(put(array))
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.strides == array.strides


def test_a_mask_in_another_axis_order_is_reoriented(device):
    scan, mask, truth = phantom()
    mask.data[:9] = truth[:9] = 0  # so that a wrong flip shows
    to_scan = np.array([[0, -1, 0, 43], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    turned = Image(mask.data[::-1].transpose(2, 0, 1) * np.uint8(255), scan.affine @ to_scan, "mm")
    result = imgpipe.run("brain-tissue", image=scan, mask=turned, device=device)
    np.testing.assert_array_equal(result["tissue"].data, truth)
    np.testing.assert_array_equal(result["mask"].affine, scan.affine)


def test_masks_that_do_not_fit_are_refused():
    scan, mask, _ = phantom()
    for wrong, cause in (
        (Image(mask.data, mask.affine + np.eye(4, k=3), "mm"), "another grid"),
        (mask.data[1:], "another grid"),
        (scan.data / scan.data.max(), "probabilities"),
        (mask.data * False, "mask is empty"),
    ):
        with pytest.raises(ImgpipeError, match=cause):
            imgpipe.run("brain-tissue", image=scan, mask=wrong)


def test_a_watershed_pipeline(device, tmp_path):
    (tmp_path / "split.yaml").write_text("""
        version: 1
        inputs: {image: intensity, seeds: labels}
        steps: {split: {use: watershed, image: image, markers: seeds, invert: yes}}
        outputs: {labels: split}
    """)
    inputs = {"image": np.uint8([[9, 1, 5, 6, 9]]), "seeds": np.float32([[4, 0, 0, 0, 7]])}
    assert imgpipe.run(tmp_path / "split.yaml", device=device, **inputs)["labels"].data.tolist() == [
        [4, 4, 7, 7, 7]
    ]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ({"imgae": "none.nii"}, "Did you mean 'image'"),
        ({}, "needs the input 'image'"),
        ({"image": "none.nii", "device": "gpu"}, "Unknown device 'gpu'"),
        ({"image": "none.nii", "params": {"classes.m": 1}}, "greater than 1"),
        ({"image": "none.nii"}, "none.nii: No such file"),
    ],
)
def test_a_wrong_call_is_refused_before_reading(call, cause):
    with pytest.raises(ImgpipeError, match=cause):
        imgpipe.run("brain-tissue", **call)


def test_auto_takes_a_gpu_only_for_a_large_job():
    assert devices.choose_device("auto", 1000) == "cpu"
    assert devices.choose_device("auto", 10**9) == ("cpu" if devices.cuda_problem() else "cuda")


def test_labels_on_another_grid_can_be_resampled_in_the_pipeline(tmp_path, device):
    scan, _, truth = phantom()
    fine = find_stage("resample")(scan.with_data(truth, "labels"), 0.5)
    steps = "{placed: {use: resample_like, image: atlas, like: image}, all: {use: label, mask: placed}}"
    inputs = "{image: intensity, atlas: labels}"
    (tmp_path / "p.yaml").write_text(
        f"version: 1\ninputs: {inputs}\nsteps: {steps}\noutputs: {{out: placed}}"
    )
    placed = imgpipe.run(tmp_path / "p.yaml", image=scan, atlas=fine, device=device)["out"]
    assert placed.kind == "labels"
    np.testing.assert_array_equal(placed.data, truth, strict=True)
