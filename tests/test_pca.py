"""Against a singular value decomposition in float64."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import imgpipe
from imgpipe import Image, ImgpipeError, ops
from imgpipe.compute import to_host
from tests.cohorts import rows


def mixtures(channels, shape, seed=0):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.standard_normal((channels, channels))).Q
    sources = rng.standard_normal((*shape, channels)) * 100 * 0.5 ** np.arange(channels)
    return np.moveaxis(sources @ turn + rng.uniform(0, 5000, channels), -1, 0).astype(np.float32)


def by_svd(image, chosen, standardise=False):
    values = image[:, chosen].astype(float)
    means, scales = values.mean(1), values.std(1, ddof=1) if standardise else np.ones(len(values))
    vectors, singular, _ = np.linalg.svd((values - means[:, None]) / scales[:, None], full_matrices=False)
    vectors *= np.sign(vectors[abs(vectors).round(4).argmax(0), range(len(values))])
    return (((image.T - means) / scales) @ vectors).T, singular**2 / (values.shape[1] - 1)


@settings(max_examples=25)
@given(st.integers(2, 12), st.sampled_from([(900,), (300, 200), (9, 20, 11)]), st.booleans(), st.data())
def test_scores_and_variances_are_the_svds(put, channels, shape, standardise, data):
    image = np.array(mixtures(channels, shape), order=data.draw(st.sampled_from("CFK")))
    mask = np.random.default_rng(1).random(shape) < data.draw(st.sampled_from([0.5, 1]))
    image[0].flat[5] = data.draw(st.sampled_from([np.nan, 2500]))
    found = ops.pca(put(image), 2, put(mask), standardise)
    scores, variances = by_svd(image, mask & np.isfinite(image[0]), standardise)
    np.testing.assert_allclose(to_host(found.scores), scores[:2], 1e-3, 1e-3 * np.sqrt(variances[0]))
    np.testing.assert_allclose(found.variances, variances[:2], 1e-3)
    np.testing.assert_allclose(found.shares, variances[:2] / variances.sum(), 1e-3)


def test_a_blank_channel_has_no_weight_and_an_empty_mask_is_named(put):
    image = mixtures(3, (40, 40))
    image[1] = 0.1
    assert not ops.pca(put(image), 2, standardise=True).weights[:, 1].any()
    with pytest.raises(ImgpipeError, match="mask is empty"):
        ops.pca(put(image), mask=put(np.zeros((40, 40), bool)))


def test_workers_share_the_products(command):
    image = mixtures(40, (70, 90))
    imgpipe.write(Image(image, axes=("channel", "y", "x")), "a.tif")
    Path("p.yaml").write_text(
        "version: 1\ninputs: {image: intensity}\nsteps: {pca: {use: pca, image: image}}\n"
        "outputs: {scores: pca.scores, variances: pca.variances}\n"
    )
    command("run p.yaml a.tif -o out --workers 2 --chunks 32")
    scores, variances = by_svd(image, np.ones((70, 90), bool))
    found = imgpipe.read("out/a/scores.tif")
    np.testing.assert_allclose(found.data, scores[:3], atol=0.02)
    np.testing.assert_allclose(
        [float(row["variance"]) for row in rows("out/variances.csv")], variances[:3], 1e-4
    )
