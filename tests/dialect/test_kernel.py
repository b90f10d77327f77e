import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import ndimage

import imgpipe
from imgpipe import Image, ImgpipeError
from imgpipe.compute import device_of, to_host
from imgpipe.compute.threads import using_threads

WEIGHTS = np.arange(15).reshape(3, 5)


def noise(shape, dtype=np.float32, seed=0):
    return (np.random.default_rng(seed).random(shape) * 200).astype(dtype)


@imgpipe.kernel
def blend(a, b, share=0.25):
    return a * share + b * (1 - share)


def weighted(image):
    total = 0
    for dy in range(-1, 2):
        for dx in range(-2, 3):
            total += WEIGHTS[dy + 1, dx + 2] * image[dy, dx]
    return total


STENCILS = {
    edge: imgpipe.kernel(stencil="image", edge=edge)(weighted)
    for edge in ("reflect", "nearest", "wrap", "zero")
}


@imgpipe.kernel(stencil="image")
def laplace(image):
    if image.ndim == 2:
        return image[-1, 0] + image[1, 0] + image[0, -1] + image[0, 1] - 4 * image[0, 0]
    return image[-1, 0, 0] + image[0, 2, 0] * 3 - image[0, 0, 1] * 7


@imgpipe.kernel(reduce=("sum", "sum", "min", "max"))
def summary(value):
    return value, value > 100, value, value


@pytest.mark.parametrize("shape", [(0,), (1,), (3, 0, 2), (70_001,), (5, 7, 11, 3)], ids=str)
def test_a_map_equals_numpy(put, device, shape):
    a, b = noise(shape), noise(shape, seed=1)
    found = blend(put(a), put(b), share=0.1)
    assert device_of(found) == device
    np.testing.assert_array_equal(to_host(found), blend.function(a, b, 0.1), strict=True)


def test_arrays_broadcast_and_can_be_in_any_order(put):
    a, b = noise((4, 5, 6)).transpose(1, 2, 0), noise((12, 1))
    found = blend(put(a)[::-1], put(b)[::2], put(a).mean() * 0)
    np.testing.assert_array_equal(to_host(found), np.broadcast_to(b[::2], a.shape))
    assert blend(put(a), 1).strides == a.strides


@pytest.mark.parametrize("edge", STENCILS)
@settings(max_examples=25)
@given(array_shapes(min_dims=2, max_dims=2, max_side=9) | st.sampled_from([(3, 66_000), (300, 259)]))
def test_a_stencil_equals_scipy(put, edge, shape):
    image = noise(shape, np.uint8)
    expected = ndimage.correlate(image.astype(int), WEIGHTS, mode=edge.replace("zero", "constant"))
    np.testing.assert_array_equal(to_host(STENCILS[edge](put(image))), expected, strict=True)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)], ids=str)
def test_offsets_follow_the_axes_in_any_memory_order(put, order):
    image, weights = noise((6, 7, 8), np.int32).transpose(order), np.zeros((5, 5, 5), int)
    weights[1, 2, 2], weights[2, 4, 2], weights[2, 2, 3] = 1, 3, -7
    np.testing.assert_array_equal(to_host(laplace(put(image))), ndimage.correlate(image, weights))


def test_a_radius_can_be_an_argument_and_a_stencil_can_sort(put):
    @imgpipe.kernel(stencil="image", dtype=np.uint8)
    def median(image, radius, floor):
        side = 2 * radius + 1
        values = np.empty(side * side, np.uint8)
        for n in range(len(values)):
            values[n] = image[n // side - radius, n % side - radius]
        for i in range(len(values) // 2 + 1):
            for j in range(i + 1, len(values)):
                values[i], values[j] = min(values[i], values[j]), max(values[i], values[j])
        return max(values[len(values) // 2], floor)

    image = noise((40, 150), np.uint8)
    for radius, floor in (1, 0), (2, 0), (2, 90):
        expected = ndimage.median_filter(image, 2 * radius + 1).clip(floor)
        np.testing.assert_array_equal(to_host(median(put(image), radius, floor)), expected, strict=True)


def test_an_offset_can_come_from_the_data(put):
    @imgpipe.kernel(stencil="line", edge="wrap")
    def shifted(line, by):
        return line[by]

    line, by = noise(50), np.random.default_rng(0).integers(-500, 500, 50)
    np.testing.assert_array_equal(to_host(shifted(put(line), put(by))), line[(np.arange(50) + by) % 50])


def test_a_shared_array_is_indexed_whole(put):
    @imgpipe.kernel(shared="table")
    def look_up(label, table):
        return table[label]

    assert look_up(put(np.int8([2, -1, 0])), [True, False, False]).tolist() == [False, False, True]
    with pytest.raises(ImgpipeError, match=r"outside an axis of length 3.\n +return table\[label\]"):
        look_up(put(np.int8([3])), put(np.ones(3, bool)))


@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize("size", [1, 129, 1_000_003])
def test_reductions_equal_numpy_with_any_number_of_threads(put, size, dtype):
    values = noise(size, dtype)
    found = summary(put(values))
    total = pytest.approx(values.sum(dtype=float), 1e-13)
    assert found == (total, (values > 100).sum(), values.min(), values.max())
    with using_threads(1):
        assert summary(put(values)) == found


def test_reductions_of_nan_and_of_nothing(put):
    assert np.isnan(summary(put(np.float32([1, np.nan, 3])))).tolist() == [True, False, True, True]
    assert imgpipe.kernel(reduce="sum")(blend.function)(put(np.zeros(0)), 1) == 0
    with pytest.raises(ImgpipeError, match="empty array"):
        summary(put(np.zeros(0, np.float32)))


def test_a_stencil_can_be_reduced(put):
    @imgpipe.kernel(stencil="image", reduce="sum")
    def energy(image, mask):
        return laplace(image) ** 2 if mask else 0

    image = noise((70, 300), np.int16)
    expected = (ndimage.laplace(image.astype(int)) ** 2)[image > 50].sum()
    assert pickle.loads(pickle.dumps(energy))(put(image), put(image > 50)) == expected


def test_a_kernel_takes_images_and_can_be_a_stage(workplace, device):
    @imgpipe.stage(halo=1)
    @imgpipe.kernel(stencil="image")
    def crests(image: Image, margin: float = 1.0) -> imgpipe.Mask:
        """Pixels above both neighbours in their row."""
        return image[0, 0] > max(image[0, -1], image[0, 1]) + margin

    (workplace / "p.yaml").write_text(
        "version: 1\ninputs: {image: intensity}\nsteps: {a: {use: crests, image: image, margin: 2}}\n"
        "outputs: {a: a}"
    )
    image = Image(np.float32([[0, 2, 0, 3, 0]]), np.diag([2, 3, 1, 1]), "mm")
    found = imgpipe.run("p.yaml", image=image, device=device)["a"]
    assert (found.kind, found.spacing, found.data.tolist()) == ("mask", (2, 3), [[0, 0, 0, 1, 0]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: blend(np.zeros(3), np.zeros(4)), r"shapes \(3,\) and \(4,\)"),
        (lambda: blend(np.zeros(3)), "missing a required argument: 'b'"),
        (lambda: blend(1, 2), "no array to run over"),
        (lambda: blend(np.zeros(3), "text"), "cannot take this str as 'b'"),
        (lambda: blend(np.ma.zeros(3), 1), "cannot take this MaskedArray"),
        (lambda: blend(np.zeros(3, complex), 1), "cannot take 'a' as complex128"),
        (lambda: laplace(np.zeros(3)), "3 offsets for an array of 1 axes"),
        (lambda: imgpipe.kernel(weighted)(np.zeros((3, 3))), "name it in `stencil=`"),
        (lambda: imgpipe.kernel(stencil="imag")(weighted), "Did you mean 'image'"),
        (lambda: imgpipe.kernel(reduce="mean")(weighted), "no option 'mean'"),
        (
            lambda: imgpipe.kernel(reduce=("min", "max"))(blend.function)(np.zeros(2), 1),
            "each of its reductions",
        ),
    ],
)
def test_a_wrong_call_names_its_cause(call, cause):
    with pytest.raises(ImgpipeError, match=cause):
        call()


def test_arrays_on_two_devices_are_refused(gpu):
    import cupy

    with pytest.raises(ImgpipeError, match="two devices"):
        blend(cupy.ones(2), np.ones(2))
