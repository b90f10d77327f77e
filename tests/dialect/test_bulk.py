import runpy

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from scipy.sparse import csgraph

import imgpipe
from examples import bitonic_sort, floyd_warshall, montgomery
from imgpipe import Floats, ImgpipeError
from imgpipe.compute import device_of, to_host
from imgpipe.dialect.transposing import transposed


@imgpipe.bulk
def running_sum(a: Floats) -> None:
    for i in range(1, len(a)):
        a[i] += a[i - 1]


@imgpipe.bulk(shared="weights")
def project(item, gain, weights):
    out = np.zeros(len(weights))
    for i in range(len(weights)):
        for y in range(item.shape[0]):
            for x in range(item.shape[1]):
                out[i] += gain * weights[i, x] * item[y, x]
    return out, out[0] > 0


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape)


@pytest.mark.parametrize("count", [0, 1, 17, 1001])
@pytest.mark.parametrize(("length", "dtype"), [(5, "i1"), (300, "f8"), (9000, "f4")])
def test_items_change_in_place(put, count, length, dtype):
    original = whole_numbers(count, length).astype(dtype)
    batch = put(original.copy())
    assert running_sum(batch) is None
    np.testing.assert_array_equal(to_host(batch), original.cumsum(axis=1))


def test_a_view_changes_only_what_it_covers(put):
    batch = put(np.ones((4, 10)))
    running_sum(batch[::2, ::-2])
    assert batch.tolist() == [[1, 5, 1, 4, 1, 3, 1, 2, 1, 1], [1] * 10] * 2


def test_what_it_returns_is_stacked(put, device):
    items, gains, weights = whole_numbers(37, 3, 4), np.arange(37.0), whole_numbers(20, 4)
    rows, signs = project(put(items), put(gains), weights)
    expected = np.einsum("b,ix,byx->bi", gains, weights, items)
    assert device_of(rows) == device
    np.testing.assert_array_equal(to_host(rows), expected, strict=True)
    np.testing.assert_array_equal(to_host(signs), expected[:, 0] > 0, strict=True)


@pytest.mark.parametrize("length", [2, 256])
def test_bitonic_sort(put, length):
    numbers = bitonic_sort.sample(333, length).round(2)
    bitonic_sort.bitonic_sort(batch := put(numbers.copy()))
    np.testing.assert_array_equal(to_host(batch), np.sort(numbers))


@pytest.mark.parametrize("nodes", [32, 45])
def test_floyd_warshall(put, nodes):
    links = floyd_warshall.sample(50, nodes)
    floyd_warshall.floyd_warshall(batch := put(links.copy()))
    np.testing.assert_allclose(to_host(batch), list(map(csgraph.dijkstra, links)), 1e-6)


def test_montgomery(put):
    a, b, moduli = montgomery.sample(99)
    moduli[0] = 2**1024 - 1
    a[0] = b[0] = moduli[0] - 1
    found = montgomery.montgomery(*(put(montgomery.as_words(each)) for each in (a, b, moduli)))
    np.testing.assert_array_equal(to_host(found), montgomery.as_words(montgomery.with_python(a, b, moduli)))


@pytest.mark.parametrize("example", [bitonic_sort, floyd_warshall, montgomery])
def test_the_examples_run(example, capsys):
    runpy.run_path(example.__file__, run_name="__main__")
    assert " as " in capsys.readouterr().out


def test_a_dask_array_gives_a_lazy_result_and_is_not_changed(put, device):
    items, gains, weights = whole_numbers(37, 3, 4), np.arange(37.0), whole_numbers(20, 4)
    lazy = da.from_array(put(items), ((10, 20, 7), 2, 3), asarray=False)
    rows, signs = project(lazy, put(gains), weights)
    assert (rows.chunks, signs.shape) == (((10, 20, 7), (20,)), (37,))
    assert device_of(rows.compute()) == device
    np.testing.assert_array_equal(to_host(rows.compute()), project(items, gains, weights)[0])
    np.testing.assert_array_equal(to_host(running_sum(lazy[:, 0]).compute()), items[:, 0].cumsum(axis=1))
    np.testing.assert_array_equal(to_host(lazy.compute()), whole_numbers(37, 3, 4))


def test_a_function_travels_to_workers_with_its_helpers():
    def twice(value):
        return 2 * value

    @imgpipe.bulk
    def doubled_first(item):
        return twice(item[0])

    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**options):
        assert doubled_first(da.arange(12, chunks=4).reshape(6, 2)).compute().tolist() == [
            0,
            4,
            8,
            12,
            16,
            20,
        ]


def test_a_call_that_would_lose_or_garble_data_is_refused(put):
    @imgpipe.bulk(shared="table")
    def copy(source, target, table):
        target[0] = source[1]
        if len(table) > 1:
            table[0] = 1

    a, b = put(np.zeros((3, 2))), put(np.zeros((3, 2)))
    for arguments, cause in [
        ((a, a, [0]), "overlaps another"),
        ((a, b[:2], [0]), "batches of 3 and 2 items"),
        ((a, b, [0, 1]), "shared array cannot be changed"),
        ((np.zeros((3, 2)), np.broadcast_to(0.0, (3, 2)), [0]), "read-only"),
    ]:
        with pytest.raises(ImgpipeError, match=cause):
            copy(*arguments)


@pytest.mark.parametrize(("shape", "dtype"), [((1, 1), "f8"), ((70, 33), "f4"), ((32, 100), "?")], ids=str)
def test_transposing(put, shape, dtype):
    matrix = whole_numbers(*shape).astype(dtype)
    np.testing.assert_array_equal(to_host(transposed(put(matrix))), matrix.T, strict=True)
