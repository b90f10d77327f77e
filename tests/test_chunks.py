"""Lazy arrays, and the ops whose answer must not depend on how the image is cut."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage

from imgpipe.chunks import Grid, as_lazy, journal, local, settled, stack, summarise
from imgpipe.chunks.boxes import block_edges, even_edges, line_edges
from imgpipe.chunks.driver import Driver
from imgpipe.chunks.shelves import DiskShelf
from imgpipe.errors import DataError
from imgpipe.ops import peaks
from imgpipe.ops.components import fill_holes
from imgpipe.ops.distance import distance
from imgpipe.ops.labels import Census, connected_components
from imgpipe.ops.separable import box_extreme, gaussian
from tests.samples import in_chunks

any_edges = st.tuples(*[st.integers(2, 12)] * 3)


@st.composite
def noise(draw, ranks=(1, 2, 3)):
    shape = [draw(st.integers(1, 17)) for _ in range(draw(st.sampled_from(ranks)))]
    values = np.random.default_rng(draw(st.integers(0, 10**6))).standard_normal(shape, np.float32)
    values = ndimage.gaussian_filter(values, draw(st.sampled_from([0, 1])))
    return np.array(values / (values.std() or 1), order=draw(st.sampled_from("CF")))


@given(noise(), st.data())
def test_views_and_ufuncs_are_numpys(values, data):
    order = data.draw(st.permutations(range(values.ndim)))
    key = data.draw(arrays.basic_indices(values.transpose(order).shape, min_dims=1, allow_newaxis=True))

    def formula(array):
        return ((array.transpose(order)[key] * 2 > 1) | (array.transpose(order)[key] < -1)).astype(np.int8)

    np.testing.assert_array_equal(np.asarray(formula(as_lazy(values))), formula(values), strict=True)
    both = stack([as_lazy(values), values + 1])
    np.testing.assert_array_equal(both[::-1], [values + 1, values])


@given(st.lists(st.integers(1, 5000), min_size=3, max_size=3), st.integers(0, 2))
def test_chunks_keep_to_their_size(shape, axis):
    usual = even_edges(shape, 1 << 20)
    assert np.prod(usual) <= 1 << 20
    assert np.prod(line_edges(shape, usual, axis)) <= 2 << 20
    assert line_edges(shape, usual, axis)[axis] == shape[axis]
    aligned = block_edges(shape, (3, 20, 50), 1 << 20)
    assert all(
        edge % block == 0 or edge == n for edge, block, n in zip(aligned, (3, 20, 50), shape, strict=True)
    )


def test_too_many_chunks_are_refused():
    with pytest.raises(DataError, match="limit is 1,000,000"):
        Grid.of((10**6,) * 3, (2,) * 3)


@given(noise(), any_edges, st.sampled_from([-0.5, 0.3, 1]), st.integers(1, 3))
def test_components_are_scipys(device, values, edges, level, connectivity):
    mask, connectivity = values > level, min(connectivity, values.ndim)
    expected, _ = ndimage.label(mask.copy("C"), ndimage.generate_binary_structure(mask.ndim, connectivity))
    np.testing.assert_array_equal(
        in_chunks(edges, device, connected_components, mask, connectivity), expected
    )


@given(noise(ranks=[3]), any_edges, st.sampled_from([-1, -0.5, 0]))
def test_holes_are_filled_as_in_the_whole(device, values, edges, level):
    mask = np.ascontiguousarray(values > level)
    expected = ndimage.binary_fill_holes(mask) if min(mask.shape) > 1 else fill_holes(mask)
    np.testing.assert_array_equal(in_chunks(edges, device, fill_holes, mask), expected)


@given(noise(), any_edges, st.sampled_from([-2.5, 0]))
def test_distances_reach_across_any_number_of_chunks(device, values, edges, level):
    mask, spacing = values > level, (2, 0.5, 0.8)[: values.ndim]
    expected = np.inf if mask.all() else ndimage.distance_transform_edt(mask, spacing)
    np.testing.assert_allclose(in_chunks(edges, device, distance, mask, spacing), expected, rtol=1e-6)


@settings(max_examples=150)
@given(noise(), any_edges, st.sampled_from([0, 0.5, 1, 3]), st.sampled_from([1, 3, 1000]), st.data())
def test_peaks_are_those_of_the_whole(device, values, edges, prominence, levels, data):
    mask = data.draw(st.sampled_from([None, values > -0.7]))
    problem = np.rint(values * levels) / levels, prominence, mask, data.draw(st.integers(1, values.ndim))
    np.testing.assert_array_equal(in_chunks(edges, device, peaks, *problem), peaks(*problem))


@given(noise(), any_edges, st.sampled_from([0.3, 1, 9]))
def test_filters_give_the_same_bits(device, put, values, edges, width):
    def both(image):
        return box_extreme(gaussian(image, [width] * image.ndim), [2 * width] * image.ndim, "min")

    assert (put(in_chunks(edges, device, both, values)) == both(put(values))).all()


@pytest.mark.parametrize("highest", [40, 40_000, 2**40])
def test_objects_are_counted_across_chunks_whatever_their_numbers(device, highest):
    chance = np.random.default_rng(0)
    labels = chance.choice(np.append(0, chance.integers(1, highest, 30)), (150, 160))
    with Driver([80], device, resident=True).driving():
        census = Census(as_lazy(labels))
        kept = np.asarray(census.keep(census.labels % 2 == 1, renumber=False))
    np.testing.assert_array_equal(
        [census.labels, census.voxels], np.unique(labels[labels > 0], return_counts=True)
    )
    np.testing.assert_array_equal(kept, labels * (labels % 2))


def test_local_work_is_fused_and_done_once():
    seen = []

    def doubled(piece):
        seen.append(piece.shape)
        return piece * 2

    driver = Driver([50], resident=True)
    with driver.driving():
        first = local(doubled, as_lazy(np.ones((150, 150))), dtype=float, halo=1)
        total = settled(local(np.negative, first, dtype=float, halo=2) + first)
        assert sum(summarise(lambda chunk: chunk.arrays[0].sum(), total)) == 0
    assert (len(seen), max(seen)) == (9, (56, 56))


def test_a_journal_yields_only_whole_entries_of_plain_data(tmp_path):
    path = tmp_path / "1.journal"
    journal.note(path, 0, (np.arange(3), slice(1, 2)))
    whole = path.stat().st_size
    journal.note(path, 1, print)
    assert [number for number, _ in journal.replay(path)] == [0]
    assert path.stat().st_size == whole


@pytest.mark.parametrize("odd_one", [7, 65535, 65536, 0.5, -1, -0.0, np.inf, np.nan])
def test_a_shelf_halves_counts_and_keeps_every_bit(tmp_path, put, odd_one):
    values = np.arange(4000, dtype=np.float32)
    values[1234] = odd_one
    (shelf := DiskShelf(tmp_path)).put("a", put(values))
    assert shelf.get("a", values.shape, np.float32).astype(np.float32).tobytes() == values.tobytes()
    assert ((tmp_path / "a").stat().st_size < 9000) == (odd_one in (7, 65535))
    (tmp_path / "a").write_bytes(values.tobytes()[:8000])
    with pytest.raises(DataError, match="damaged"):
        shelf.get("a", values.shape, np.float32)
