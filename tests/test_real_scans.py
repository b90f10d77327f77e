"""Accuracy against ground truth. These need IMGPIPE_TEST_DATA."""

import numpy as np
import pytest

import imgpipe
from benchmarks import data
from imgpipe.errors import ImplausibleError

pytestmark = pytest.mark.usefixtures("real_data")


@pytest.fixture
def segment(device):
    return lambda scan, mask=None: imgpipe.run("brain-tissue", image=scan, mask=mask, device=device)


def test_brainweb(segment):
    scan, truth = data.brainweb()
    assert np.greater(
        data.tissue_dice(segment(scan, truth > 0)["tissue"].data, truth), [0.96, 0.96, 0.965]
    ).all()


def test_brainweb_with_noise_and_bias(segment):
    scan, truth = data.brainweb()
    labels = segment(data.degraded(scan, seed=0), truth > 0)["tissue"].data
    assert np.greater(data.tissue_dice(labels, truth), [0.925, 0.925, 0.935]).all()


@pytest.mark.parametrize("spoil", [lambda scan: scan, data.shaded], ids=["as it is", "shaded"])
def test_ibsr(segment, spoil):
    scans = map(data.ibsr, data.IBSR_SCANS)
    scores = [data.ibsr_dice(segment(spoil(scan), truth > 0)["tissue"].data, truth) for scan, truth in scans]
    assert np.greater(np.mean(scores, axis=0), [0.91, 0.86]).all()


def test_the_mask_of_brainweb(segment):
    scan, truth = data.brainweb()
    kept, foreign = data.mask_shares(segment(scan)["mask"].data, truth)
    assert kept >= 0.995
    assert foreign <= 0.03


@pytest.mark.parametrize("name", data.HEADS)
def test_the_masks_of_real_heads(segment, name):
    scan, reference = data.head(name)
    assert data.dice(segment(scan)["mask"].data, reference) >= 0.96


def test_a_dim_cerebellum_is_not_taken_for_csf(segment):
    scan, _ = data.head("long_neck")
    tissue = segment(scan)["tissue"].data
    heights = scan.affine[2, :3] @ np.nonzero(tissue)
    assert (tissue[tissue > 0][heights < np.quantile(heights, 0.1)] == 1).mean() < 0.3


@pytest.mark.parametrize("number", data.IBSR_SCANS)
def test_stripped_scans_stay_whole(segment, number):
    scan, _ = data.ibsr(number)
    assert segment(scan)["mask"].data[scan.data > 0].all()


@pytest.mark.parametrize("with_mask", [False, True])
def test_a_t2_fails_the_t1_pipeline(segment, with_mask):
    scan, truth = data.brainweb("t2")
    with pytest.raises(ImplausibleError, match="T1-weighted"):
        segment(scan, truth > 0 if with_mask else None)
