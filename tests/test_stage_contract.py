"""What every built-in stage promises, whatever it computes."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.data import with_lesion
from imgpipe import Image, ImgpipeError, Table
from imgpipe.chunks import Lazy, as_lazy, settled
from imgpipe.chunks.driver import Driver
from imgpipe.compute import device_of, to_host
from imgpipe.errors import collect_warnings
from imgpipe.stages import all_stages, find_stage
from tests.samples import AFFINE, nested_tissues

BUILT_IN = {name: stage for name, stage in all_stages().items() if stage.built_in}
# Those that take stacks or tables are in test_glyphs.py.
STAGES = {
    name: each
    for name, each in BUILT_IN.items()
    if next(iter(each.ports.values())).kind not in ("stack", "table")
}
PARAMETERS = {
    "arithmetic": {"operation": "divide"},
    "combine_masks": {"operation": "subtract"},
    "filter_size": {"min_radius": "5 mm"},
    "local_threshold": {"radius": "9 mm"},
    "morphology": {"operation": "close", "radius": "7 mm"},
    "resample": {"spacing": "4 mm"},
    "select_labels": {"keep": [1, 3]},
    "subtract_background": {"radius": 4},
    "watershed": {"lines": True},
}
NEED_A_HEAD = {"brain_mask", "head_interior", "find_lesion"}
CHANGE_THE_GRID = {"crop", "crop_to_mask", "project", "resample"}
REFUSE_AN_EMPTY_MASK = {
    *(
        "crop_to_mask",
        "fill_missing",
        "tissue_quality",
        "find_lesion",
        "fuzzy_cmeans",
        "lesion_markers",
        "name_tissues",
        "normalise",
        "object_stack",
        "pca",
        "random_walker",
    )
}
every_stage = pytest.mark.parametrize("name", STAGES)


@pytest.fixture(scope="module")
def head(colin):
    coarse = find_stage("resample")(colin, "2.5 mm")
    brain = find_stage("brain_mask")(coarse).data
    return with_lesion(coarse, brain, 2, seed=1)[0], brain


@pytest.fixture
def example(head):
    """The arguments of a call."""

    def make(name, rank=3, device="cpu", order="C", empty=False):
        tissues = nested_tissues()
        noise = np.random.default_rng(0).normal(0, 4, tissues.shape)
        values, mask, affine = (40 * tissues + noise + 20).astype(np.float32), tissues > 0, AFFINE
        if name in NEED_A_HEAD:
            values, mask, affine = head[0].data, head[1], head[0].affine
            tissues = mask.astype(np.uint8)
        shares = np.stack([tissues == n for n in (1, 2, 3)]).astype(np.float32)
        arrays = {"intensity": values, "any": values, "mask": mask, "labels": tissues, "memberships": shares}

        def image(port, kind):
            data = {"core": tissues == 3, "other": np.roll(arrays[kind], 3, 0)}.get(port, arrays[kind]).copy()
            if (name, port) == ("fill_missing", "image"):
                data[20:22] = np.nan
            data = data[..., data.shape[-1] // 2] if rank == 2 else data
            data = np.array(data * (not empty or kind in ("intensity", "any")), data.dtype, order=order)
            return Image(data, affine, "mm", "intensity" if kind == "any" else kind).on(device)

        ports = {
            key: [image(key, port.kind)] * 2 if port.many else image(key, port.kind)
            for key, port in STAGES[name].ports.items()
            if port.kind != "table"
        }
        box = {"start": [3] * rank, "stop": [-2] * rank} if name == "crop" else {}
        return ports, PARAMETERS.get(name, box)

    return make


def results(name, ports, parameters):
    stage = STAGES[name]
    with collect_warnings():
        return stage.run(ports, dict(stage.parameters(**parameters)))


def images(ports):
    return [image for given in ports.values() for image in (given if isinstance(given, list) else [given])]


def assert_agree(name, ours, theirs):
    for key, value in ours.items():
        if isinstance(value, Table):
            assert list(value.columns) == list(theirs[key].columns)
            for row, other in zip(value.rows(), theirs[key].rows(), strict=True):
                assert row == tuple(
                    pytest.approx(v, 1e-5, 1e-4) if isinstance(v, float) else v for v in other
                )
            continue
        first, second = to_host(value.data), to_host(theirs[key].data)
        assert (first.shape, first.dtype) == (second.shape, second.dtype)
        np.testing.assert_allclose(value.affine, theirs[key].affine)
        if name in NEED_A_HEAD:
            assert (first == second).mean() > 0.999
        else:
            np.testing.assert_allclose(first, second, rtol=2e-4, atol=2e-3)


@every_stage
@pytest.mark.parametrize("rank", [2, 3])
def test_inputs_are_unchanged_and_geometry_is_kept(example, name, rank, device):
    if name == "align":
        pytest.importorskip("SimpleITK")
    ports, parameters = example(name, rank, device)
    if rank == 2 and name in NEED_A_HEAD:
        with pytest.raises(ImgpipeError, match="needs a 3D head"):
            results(name, ports, parameters)
        return
    before, first = [to_host(image.data).copy() for image in images(ports)], images(ports)[0]
    found = results(name, ports, parameters)
    for image, data in zip(images(ports), before, strict=True):
        np.testing.assert_array_equal(to_host(image.data), data, strict=True)
    for key, port in STAGES[name].results.items():
        if port.kind == "table":
            assert len(found[key])
            continue
        image = found[key]
        if port.kind == "stack":
            assert (image.axes, device_of(image.data)) == (("item", "y", "x"), device)
            continue
        assert (image.kind, image.unit) == (first.kind if port.kind == "any" else port.kind, "mm")
        assert device_of(image.data) == device
        assert image.data.dtype.kind in {"mask": "b", "labels": "iu"}.get(image.kind, "f")
        if name not in CHANGE_THE_GRID:
            assert (image.shape, image.spatial_axes) == (first.shape, first.spatial_axes)
            np.testing.assert_array_equal(image.affine, first.affine)
    other = example(name, rank, "cpu", order="F")  # another memory order, and on a GPU another device
    assert_agree(name, found, results(name, *other))


@pytest.mark.parametrize(
    "name",
    [name for name, stage in STAGES.items() if {"mask", "labels"} & {p.kind for p in stage.ports.values()}],
)
@pytest.mark.parametrize("rank", [2, 3])
def test_an_empty_mask_gives_nothing_or_names_the_cause(example, name, rank, device):
    ports, parameters = example(name, rank, device, empty=True)
    if name in REFUSE_AN_EMPTY_MASK:
        with pytest.raises(ImgpipeError, match=r"empty|needs a 3D head|GM|CSF"):
            results(name, ports, parameters)
        return
    result, *_ = results(name, ports, parameters).values()
    if name == "score":
        assert (result["dice"], result["hausdorff"]) == ([1], [None])
    elif isinstance(result, Table):
        assert not result.rows()
    else:
        assert bool(result.data.all()) if name == "invert_mask" else not result.data.any()


@pytest.mark.parametrize("name", [name for name, stage in STAGES.items() if stage.runs_in_chunks])
@pytest.mark.parametrize(
    ("rank", "order", "edges", "gaps"),
    [(3, "C", (17, 40, 11), False), (3, "F", (35,), True), (2, "C", (13, 7), True)],
)
def test_chunks_give_the_whole_images_result(example, name, rank, order, edges, gaps, device, monkeypatch):
    ports, parameters = example(name, rank, device, order)
    if gaps and images(ports)[0].kind == "intensity":
        images(ports)[0].data[12:15, 13:15] = np.nan
    whole = results(name, ports, parameters)

    def lazy(image):
        return list(map(lazy, image)) if isinstance(image, list) else image.with_data(as_lazy(image.data))

    with Driver(edges, device, resident=True).driving(), monkeypatch.context() as patch:
        patch.delattr(Lazy, "__array__")  # nothing may be loaded whole
        found = results(name, {key: lazy(given) for key, given in ports.items()}, parameters)
        assert all(
            settled(value.data).size and value.is_lazy for value in found.values() if isinstance(value, Image)
        )
    found = {key: value.loaded() if isinstance(value, Image) else value for key, value in found.items()}
    assert_agree(name, found, whole)
    for key, value in whole.items():
        if isinstance(value, Image) and name not in ("fuzzy_cmeans", "pca"):
            np.testing.assert_array_equal(found[key].data, to_host(value.data))


@every_stage
@pytest.mark.parametrize("shape", [(1, 1), (7,), (1, 9, 8), (5, 1, 3)], ids=str)
@pytest.mark.parametrize("fill", ["u2", "constant", "nan", "f2", "i8"])
def test_odd_images_give_a_result_or_a_clear_error(name, shape, fill):
    if name == "align":
        pytest.importorskip("SimpleITK")
    labels = np.random.default_rng(1).integers(0, 4, shape, np.uint8)
    values = {"constant": np.full(shape, 7.0), "nan": np.where(labels == 1, np.nan, labels)}.get(fill)
    arrays = {"mask": labels > 1, "labels": labels, "memberships": np.ones((3, *shape), np.float32)}
    ports = {}
    for key, port in STAGES[name].ports.items():
        if port.kind != "table":
            data = arrays.get(port.kind, (labels * 9).astype(fill) if values is None else values)
            image = Image(data, AFFINE, "mm", port.kind if port.kind in arrays else "intensity")
            ports[key] = [image] if port.many else image
    box = {"start": [0] * len(shape), "stop": [2] * len(shape)} if name == "crop" else {}
    try:
        outcome = results(name, ports, PARAMETERS.get(name, box)).keys() == STAGES[name].results.keys()
    except ImgpipeError as error:
        outcome = str(error).endswith((".", "?"))
    assert outcome


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_argument_is_explained(name):
    stage = BUILT_IN[name]
    assert stage.help.keys() == {*stage.ports, *stage.parameters.model_fields}


def test_filters_run_on_each_channel_and_other_stages_ask_for_one(device):
    data = np.random.default_rng(0).random((2, 9, 8), np.float32)
    image = Image(data, axes=("channel", "y", "x")).on(device)
    blurred = find_stage("gaussian")(image, 1.5)
    assert blurred.axes == image.axes
    np.testing.assert_allclose(to_host(blurred.data), ndimage.gaussian_filter(data, (0, 1.5, 1.5)), atol=1e-6)
    with pytest.raises(ImgpipeError, match=r"2 channels\. Take one with the stage pick"):
        find_stage("threshold")(image)
