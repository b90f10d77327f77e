"""The cache and the cancelling behind the panel, on either device and with no window."""

from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import imgpipe
from benchmarks.data import nuclei_sample
from imgpipe import Image, ImgpipeError
from imgpipe.compute import kernel
from imgpipe.compute.interrupts import Interrupted, Interruption
from imgpipe.compute.language import Ints, atomic_add
from imgpipe.engine.cache import Cache, keys_of
from imgpipe.engine.evaluate import Trace, evaluate_with_fallback
from imgpipe.errors import warn
from imgpipe.ops.separable import gaussian
from imgpipe.pipeline import load_pipeline
from imgpipe.viewer.reruns import Request, Reruns
from imgpipe.viewer.sources import Source
from tests.cohorts import wait_until
from tests.samples import phantom

CHOICES = {
    "smooth.sigma": ["10%", "25%"],
    "inside.method": ["li", "otsu"],
    "seeds.prominence": ["1.5%", "20%"],
    "nuclei.min_radius": ["40%", "90%"],
}
CHAIN = """
version: 1
inputs: {image: intensity}
steps:
  a: {use: rescale, image: image, offset: 1}
  b: {use: own, image: a}
  c: {use: rescale, image: b, factor: 2}
outputs: {out: c}
"""


@pytest.fixture(scope="module")
def nuclei():
    return Image(nuclei_sample()[0][:200, :200].copy())


def cached_run(cache, pipeline, changes, image, device):
    plan, trace = load_pipeline(pipeline, changes).plan(["image"]), Trace(device)
    cache.turn_to(keys_of(plan, {"image": image}))
    return evaluate_with_fallback(plan, {"image": image}, trace, cache=cache), trace


def request(pipeline, changes, **sources):
    loaded = load_pipeline(pipeline, changes)
    wanted = {name: loaded.settled(link, sources) for name, link in loaded.outputs.items()}
    return Request.of(loaded, sources, None, wanted, lambda title, key: False)


def test_only_steps_downstream_of_a_change_run(nuclei, device):
    cache = Cache(1 << 30)

    def ran(changes, image=nuclei):
        return list(cached_run(cache, "nuclei", changes, image, device)[1].seconds)

    assert len(ran({})) == 15
    assert ran({"seeds.prominence": "5%"}) == ["seeds", "split", "nuclei", "table"]
    assert ran({}) == []
    assert len(ran({}, nuclei.with_data(nuclei.data // 2))) == 15


@settings(max_examples=10)
@given(
    st.lists(
        st.fixed_dictionaries({k: st.sampled_from(v) for k, v in CHOICES.items()}), min_size=2, max_size=4
    ),
    st.sampled_from([0, 500_000, 1 << 30]),
)
def test_a_cache_of_any_size_changes_no_result(nuclei, device, history, size):
    cache = Cache(size)
    for changes in history:
        found = cached_run(cache, "nuclei", changes, nuclei, device)[0]
        fresh = imgpipe.run("nuclei", image=nuclei, params=changes, device=device)
        np.testing.assert_array_equal(found["labels"].data, fresh["labels"].data)
        assert found["objects"] == fresh["objects"]
        assert sum(entry.size for entry in cache._entries.values()) <= size


def test_a_full_cache_keeps_the_first_steps(nuclei, device):
    cache = Cache(4 * 4 * nuclei.data.size)
    cached_run(cache, "nuclei", {}, nuclei, device)
    ran = cached_run(cache, "nuclei", {}, nuclei, device)[1].seconds
    assert "clean" not in ran
    assert "split" in ran


def test_a_stage_that_writes_in_place_spoils_nothing_and_its_warning_stays(workplace, device):
    @imgpipe.stage
    def own(image: Image, by: float = 1) -> Image:
        image.data[...] += by
        warn("Look.")
        return image

    Path("chain.yaml").write_text(CHAIN)
    cache, image = Cache(1 << 20), Image(np.zeros((2, 2), np.float32))
    for changes, expected in ({}, 4), ({"b.by": 5}, 12), ({"b.by": 5, "c.factor": 1}, 6):
        outputs, trace = cached_run(cache, "chain.yaml", changes, image, device)
        assert (outputs["out"].data == expected).all()
        assert trace.warnings == ["Step 'b': Look."]


@pytest.mark.parametrize(("newer", "is_cut_short"), [({"b.by": 2}, True), ({"c.factor": 3}, False)])
def test_a_newer_request_stops_a_step_unless_it_needs_it_too(workplace, device, newer, is_cut_short):
    calls = []

    @imgpipe.stage
    def own(image: Image, by: float = 1) -> Image:
        calls.append("began")
        reruns.want(second)
        gaussian(image.data, [1, 1])
        calls.append("ended")
        return image.with_data(image.data + by)

    Path("chain.yaml").write_text(CHAIN)
    reruns, source = Reruns(device), Source.of("zeros", Image(np.zeros((4, 4), np.float32)))
    first, second = (request("chain.yaml", changes, image=source) for changes in ({}, newer))
    reruns.want(first)
    with pytest.raises(Interrupted):
        reruns.run(first)
    assert calls == ["began"] + ["ended"] * (not is_cut_short)
    outcome = reruns.run(second)
    assert list(outcome.trace.seconds) == ["b"] * is_cut_short + ["c"]
    assert (outcome.shown["out"].content[0].data == 6).all()
    assert outcome.trace.device == device


@kernel(grain=1)
def _count_slowly(i: int, counts: Ints) -> None:
    for _ in range(1 << 16):
        atomic_add(counts, 0, 1)
    counts[i + 1] = 1


def test_a_cpu_kernel_is_cut_short_and_never_returns_half_a_result():
    counts, interruption = np.zeros(1 << 15, np.int32), Interruption()  # whole, it takes many seconds
    Thread(target=lambda: (wait_until(counts.any), interruption.request())).start()
    with interruption.heeded(), pytest.raises(Interrupted):
        _count_slowly(len(counts) - 1, counts)
    assert not counts[-1]


def test_after_an_error_the_rejected_result_is_shown_and_the_rest_is_missing(device):
    scan, mask, _ = phantom()
    sources = {"image": Source.of("scan", scan), "mask": Source.of("mask", mask)}
    pipeline, reruns = load_pipeline("brain-tissue", {"tissue.contrast": "t2"}), Reruns(device)
    wanted = {name: pipeline.outputs[name] for name in ("corrected", "memberships", "volumes")}
    reruns.want(asked := Request.of(pipeline, sources, None, wanted, lambda title, key: False))
    outcome = reruns.run(asked)
    assert outcome.failed_step == "tissue"
    assert outcome.error.startswith("Step 'tissue'")
    assert list(outcome.shown) == ["corrected"]
    assert outcome.missing == ["memberships", "volumes"]


@pytest.fixture
def small_gpu(gpu):
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + (96 << 20))
    yield
    pool.set_limit(0)


def test_an_image_too_large_for_the_gpu_stays_on_the_cpu(small_gpu, nuclei):
    reruns, source = Reruns("cuda"), Source.of("large", Image(np.tile(nuclei.data, (20, 20))))
    outcomes = []
    for changes in {}, {"nuclei.min_radius": "50%"}:
        reruns.want(asked := request("nuclei", changes, image=source))
        outcomes.append(reruns.run(asked))
    assert [(each.error, each.trace.device) for each in outcomes] == [("", "cpu")] * 2
    assert "did not fit" in outcomes[0].trace.warnings[0]
    assert list(outcomes[1].trace.seconds) == ["nuclei", "table"]


def test_a_resident_image_too_large_for_the_gpu_gets_a_message(small_gpu, nuclei):
    with pytest.raises(ImgpipeError, match="did not fit the GPU's memory"):
        imgpipe.run("nuclei", image=Image(np.tile(nuclei.data, (20, 20))).on("cuda"))
