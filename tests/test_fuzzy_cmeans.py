import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgpipe import ImgpipeError, ImgpipeWarning
from imgpipe.compute import device_of, to_host
from imgpipe.ops import Clusters, fuzzy_cmeans
from tests.samples import T1, in_chunks, nested_tissues, scan_of

FOR_MRI = {"bias": True, "spatial": 0.65, "robust": True}
TRUTH = nested_tissues()
MASK = TRUTH > 0
either_way = pytest.mark.parametrize("options", [{}, FOR_MRI], ids=["plain", "mri"])


@pytest.fixture
def cluster(put, device):
    def run(image, classes=3, mask=None, m=2.0, **options):
        found = fuzzy_cmeans(put(image), classes, put(mask), m, **options)
        assert set(map(device_of, found)) == {device}
        return Clusters(*map(to_host, found))

    return run


def bezdek(points, centres, m):
    """The textbook iteration in float64, for points of shape (n, channels)."""
    for _ in range(2000):
        closeness = (((points - centres[:, None]) ** 2).sum(2) + 1e-30) ** (-1 / (m - 1))
        memberships = closeness / closeness.sum(0)
        centres, previous = memberships**m @ points / (memberships**m).sum(1, keepdims=True), centres
        if np.abs(centres - previous).max() < 1e-9:
            break
    return centres, memberships


@given(
    form=st.sampled_from([(2, 1, 2.0), (3, 1, 2.0), (3, 1, 1.3), (5, 1, 3.0), (3, 2, 2.0), (20, 3, 1.5)]),
    shape=st.sampled_from([(900,), (31, 40), (9, 10, 11)]),
    seed=st.integers(0, 1000),
)
def test_plain_fcm_equals_the_textbook(cluster, form, shape, seed):
    classes, channels, m = form
    rng = np.random.default_rng(seed)
    true_centres = np.arange(classes)[:, None] * rng.uniform(10, 20, channels)
    image = true_centres[rng.integers(0, classes, shape)] + rng.normal(0, 1.5, (*shape, channels))
    found = cluster(image, classes, m=m, channel_axis=-1, tolerance=1e-6)
    # Many classes have several fixed points, so the textbook starts from the one found.
    start = true_centres if classes < 5 else found.centres
    centres, memberships = bezdek(image.reshape(-1, channels), start, m)
    np.testing.assert_allclose(found.centres, centres, atol=0.02)
    np.testing.assert_allclose(found.memberships.reshape(classes, -1), memberships, atol=0.01)
    np.testing.assert_array_equal(found.labels, found.memberships.argmax(0) + 1)


@pytest.mark.parametrize("m", [2.0, 1.0001, 30.0])
def test_centres_on_the_points_give_finite_memberships(cluster, m):
    found = cluster(np.array([0, 0, 10, 10], np.float32), 2, m=m)
    assert found.labels.tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose(found.centres, [0, 10], atol=1e-4)
    np.testing.assert_allclose(found.memberships.sum(0), 1, rtol=1e-6)


def test_m_near_one_is_k_means(cluster):
    image = scan_of(TRUTH)
    found = cluster(image, mask=MASK, m=1.0001)
    np.testing.assert_allclose(found.centres, [image[k == TRUTH].mean() for k in (1, 2, 3)], rtol=1e-4)
    np.testing.assert_allclose(found.memberships.sum(0), MASK, rtol=1e-6)


def test_a_few_bright_voxels_get_their_own_class(cluster):
    image = np.zeros((100, 100, 100), np.uint8)
    image[50, 51, 52:55] = 200
    np.testing.assert_array_equal(cluster(image, 2).labels, 1 + (image > 0))


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.arange(9), {"m": 1}, "m is 1, but must be above 1"),
        (np.arange(9), {"m": np.nan}, "must be above 1"),
        (np.arange(9), {"classes": 1}, "classes is 1"),
        (np.arange(9), {"spacing": (1, 1)}, "spacing"),
        (np.full((5, 5), 7), {}, r"constant \(7\)"),
        (np.full((5, 5), 7), FOR_MRI, r"constant \(7\)"),
        (np.full(9, np.nan), {}, "Every voxel to classify is NaN"),
        (np.arange(9), {"mask": np.zeros(9, bool)}, "mask is empty"),
        (np.arange(9), {"mask": np.ones(8, bool)}, "shape of the mask"),
    ],
)
def test_bad_input_names_its_cause(cluster, image, options, cause):
    with pytest.raises(ImgpipeError, match=cause):
        cluster(image, **options)


@either_way
def test_nan_and_infinity_are_left_out_and_counted(cluster, options):
    image, mask = scan_of(TRUTH), MASK.copy()
    image[20, 20, 10:13], mask[20, 20, 10:13] = (np.nan, np.inf, -np.inf), False
    with pytest.warns(ImgpipeWarning, match="3 NaN or infinite voxels"):
        found = cluster(image, mask=MASK, **options)
    without = cluster(image, mask=mask, **options)
    np.testing.assert_array_equal(found.centres, without.centres)
    np.testing.assert_array_equal(found.labels, without.labels)
    np.testing.assert_allclose(found.memberships.sum(0), mask, rtol=1e-6)


@either_way
def test_scale_and_axis_order_do_not_matter(cluster, options):
    image = scan_of(TRUTH, noise=10)
    labels = cluster(image, mask=MASK, **options).labels
    for factor in 1e-6, 1e6:
        np.testing.assert_array_equal(
            cluster(image * np.float32(factor), mask=MASK, **options).labels, labels
        )
    for turn in np.asfortranarray, lambda a: a.transpose(1, 2, 0).copy(), lambda a: a[::-1, :, ::-1]:
        np.testing.assert_array_equal(cluster(turn(image), mask=turn(MASK), **options).labels, turn(labels))


@either_way
def test_a_repeat_and_a_doubled_channel_change_nothing(cluster, options):
    image = scan_of(TRUTH, noise=10)
    once = cluster(image, mask=MASK, **options)
    np.testing.assert_equal(tuple(cluster(image, mask=MASK, **options)), tuple(once))
    twice = cluster(np.stack([image, image]), mask=MASK, channel_axis=0, **options)
    np.testing.assert_array_equal(twice.labels, once.labels)


def test_a_second_channel_parts_what_the_first_cannot(cluster):
    channels = np.stack([scan_of(TRUTH, (30, 100, 106)), scan_of(TRUTH, (200, 100, 40), seed=1) * 1e-4])
    found = cluster(channels, mask=MASK, channel_axis=0, standardise=True)
    np.testing.assert_array_equal(found.labels, TRUTH)


@pytest.mark.parametrize("shape", [(60, 64, 56), (200, 180)])
def test_the_bias_field_is_recovered(cluster, shape):
    truth = nested_tissues(shape)
    x, y = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij")[:2]
    field = 1 + 0.35 * x + 0.2 * x * y
    image, mask = scan_of(truth) * field, truth > 0
    assert (cluster(image, mask=mask).labels == truth)[mask].mean() < 0.98
    found = cluster(image, mask=mask, bias=True)
    assert (found.labels == truth)[mask].mean() > 0.999
    np.testing.assert_allclose((image / found.corrected)[mask], field[mask], rtol=0.03)
    np.testing.assert_allclose(found.centres, T1, rtol=0.02)


def test_the_spatial_term_outvotes_noise_but_not_across_thick_slices(cluster):
    image = scan_of(TRUTH, noise=16)
    errors = [(cluster(image, mask=MASK, spatial=width).labels != TRUTH).sum() for width in (0, 0.65)]
    assert errors[1] < errors[0] / 2
    stripes = (np.indices((40, 40, 20))[2] % 2 + 1).astype(np.uint8)
    found = cluster(scan_of(stripes, noise=16), 2, spatial=0.65, spacing=(1, 1, 5))
    assert (found.labels == stripes).mean() > 0.995


@pytest.mark.parametrize("for_mri", [False, True])
@pytest.mark.parametrize("tile", [(17, 40, 11), (8, 9, 36)])
def test_chunked_equals_whole(cluster, device, for_mri, tile):
    image, options = scan_of(TRUTH, noise=10), FOR_MRI if for_mri else {}
    found, whole = (
        in_chunks(tile, device, fuzzy_cmeans, image, 3, MASK, **options),
        cluster(image, 3, MASK, **options),
    )
    np.testing.assert_allclose(found.centres, whole.centres, rtol=1e-6)
    np.testing.assert_array_equal(found.labels, whole.labels)
    np.testing.assert_allclose(found.memberships, whole.memberships, atol=1e-5)
