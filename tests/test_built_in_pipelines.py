"""`nuclei`, `lesion` and `brain-tissue-t1-t2`, against truth."""

import csv
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import imgpipe
from benchmarks import data
from imgpipe import Image, ImgpipeError, ImgpipeWarning
from imgpipe.cli import main
from imgpipe.stages import find_stage
from tests.samples import phantom, scan_of

SAMPLE, TRUTH = data.nuclei_sample()


def nuclei(image, device="cpu"):
    return imgpipe.run("nuclei", image=image, device=device)["labels"].data


def test_nuclei_on_the_sample_are_numbered_in_raster_order(device):
    labels = nuclei(SAMPLE, device)
    assert data.object_f1(labels, TRUTH) > 0.88
    numbers, firsts = np.unique(labels, return_index=True)
    assert numbers.tolist() == list(range(labels.max() + 1))
    assert (np.diff(firsts[1:]) > 0).all()
    np.testing.assert_array_equal(labels, nuclei(SAMPLE))


def spoiled(how):
    rng, (y, x) = np.random.default_rng(0), np.indices(SAMPLE.shape) / 512 - 0.4
    return {
        "16-bit": SAMPLE * 200 + 3000,
        "tiny floats": SAMPLE * 1e-7 - 1e-5,
        "transposed in memory": np.asfortranarray(SAMPLE),
        "vignetted": (SAMPLE + 150) * np.exp(-x * x - y * y),
        "hot pixels": np.where(rng.random(SAMPLE.shape) < 3e-4, 60_000, SAMPLE),
        "noisy": SAMPLE + rng.normal(0, 8, SAMPLE.shape),
        "one slice of a stack": SAMPLE[None],
        "blue": Image(SAMPLE * np.uint8([0, 0, 1])[:, None, None], axes=("channel", "y", "x")),
    }[how]


@pytest.mark.parametrize(
    "how",
    [
        "16-bit",
        "tiny floats",
        "transposed in memory",
        "vignetted",
        "hot pixels",
        "noisy",
        "one slice of a stack",
        "blue",
    ],
)
def test_nuclei_need_no_setting(how, device):
    assert data.object_f1(nuclei(spoiled(how), device).squeeze(), TRUTH) > 0.85


@pytest.mark.parametrize("factor", [0.5, 4])
def test_nuclei_at_any_magnification(factor, device):
    image, truth = data.magnified(SAMPLE, TRUTH, factor)
    assert data.object_f1(nuclei(image, device), truth) > 0.85


def test_nuclei_beside_a_nan_border(device):
    with pytest.warns(ImgpipeWarning, match="NaN"):
        labels = nuclei(np.pad(SAMPLE.astype(float), 60, constant_values=np.nan), device)
    assert data.object_f1(labels, np.pad(TRUTH, 60)) > 0.85


def test_touching_spheres_in_thick_slices_get_their_physical_size(device):
    spacing = np.array([1.5, 0.3, 0.3])
    points = np.moveaxis(np.indices((24, 130, 150)), 0, -1) * spacing
    centres = [(9, 9, 9), (9, 9, 18), (24, 28, 12), (20, 25, 34), (12, 10, 36)]
    inside = np.any([np.linalg.norm(points - centre, axis=-1) < 5 for centre in centres], axis=0)
    counts = np.random.default_rng(0).poisson(20 + 60 * ndimage.gaussian_filter(inside * 1.0, 0.4 / spacing))
    image = Image(counts, np.diag([*spacing, 1]), "um", axes=tuple("zyx"))
    table = imgpipe.run("nuclei", image=image, device=device)["objects"]
    found = sorted(
        zip(*(table[f"centroid_{axis}"] for axis in "zyx"), strict=True), key=lambda centre: centre[2]
    )
    np.testing.assert_allclose(found, sorted(centres, key=lambda centre: centre[2]), atol=0.4)
    np.testing.assert_allclose(table["diameter"], 10, rtol=0.06)


@pytest.mark.parametrize("shape", [(400, 500), (40, 50, 60)])
@pytest.mark.parametrize(("noise", "vignette"), [(0, 0), (1, 0), (1, 20)])
def test_a_blank_field_has_no_nuclei(shape, noise, vignette):
    spread = sum(along**2 for along in np.ix_(*(np.linspace(-1, 1, length) for length in shape)))
    with pytest.warns(ImgpipeWarning, match="No bright objects"):
        assert not nuclei(
            noise * np.random.default_rng(0).poisson(20, shape) + vignette * np.exp(-spread)
        ).any()


def test_nuclei_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "nuclei", "-o", "out"]) == 0
    assert "of the 125 nuclei" in capsys.readouterr().out
    imgpipe.write(
        Image(np.stack([SAMPLE.T, SAMPLE]), np.eye(4) / 2, "um", axes=("channel", "y", "x")), "two.ome.tif"
    )
    assert main(["run", "nuclei", "two.ome.tif", "-o", "out"]) == 1
    assert "--set channel.index=0" in capsys.readouterr().out
    assert main(["run", "nuclei", "two.ome.tif", "-o", "out", "--volume", "1"]) == 0
    labels = imgpipe.read("out/two/labels.tif")
    np.testing.assert_array_equal(labels.data, imgpipe.read("out/nuclei/labels.tif").data)
    rows = list(csv.DictReader(Path("out/objects.csv").read_text().splitlines()))
    assert list(rows[0])[:5] == ["case", "label", "voxels", "size", "unit"]
    assert len(rows) == 2 * labels.data.max()
    assert (rows[-1]["unit"], float(rows[-1]["size"])) == ("um", int(rows[-1]["voxels"]) / 4)
    assert f'"rows":{labels.data.max()}' in Path("out/report.html").read_text()


def test_a_dicom_folder_is_one_case(tmp_path, monkeypatch):
    from tests.writers import classic_dicom

    monkeypatch.chdir(tmp_path)
    scan, mask, truth = phantom()
    classic_dicom(np.rint(scan.data).astype(np.int16), Path("series 1.2"))
    imgpipe.write(mask, "mask.nrrd")
    for _ in range(2):
        assert main(["run", "brain-tissue", "series 1.2/", "-i", "mask=mask.nrrd", "-o", "out"]) == 0
    np.testing.assert_array_equal(imgpipe.read("out/series 1.2/tissue.nii.gz").data, truth)
    assert not any(b"PATIENT" in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def colins_brain(colin):
    return find_stage("brain_mask")(colin).data


@pytest.mark.parametrize("seed", [20, 21, 22])
def test_a_lesion_planted_in_a_real_head(colin, colins_brain, seed, device):
    scan, truth = data.with_lesion(colin, colins_brain, 1.8, seed)
    result = imgpipe.run("lesion", image=scan, device=device)
    assert data.dice(result["lesion"].data, truth) > 0.93
    assert result["volume"]["ml"] == [pytest.approx(result["lesion"].data.sum() / 1000)]


def test_refining_a_planted_lesion_gains_over_the_flood(colin, colins_brain, device):
    scan, truth = data.with_lesion(colin, colins_brain, 1.8, 20)
    result = imgpipe.run("refine", image=scan, device=device)
    flooded, walked, refined = (
        data.dice(result[name].data, truth) for name in ("flooded", "walked", "lesion")
    )
    assert 0.93 < flooded < walked < refined


def test_a_healthy_head_has_no_lesion_and_a_core_can_be_given(colin, colins_brain):
    with pytest.raises(ImgpipeError, match=r"No bright mass.*give a mask of its core"):
        imgpipe.run("lesion", image=colin)
    scan, truth = data.with_lesion(colin, colins_brain, 1.8, 20)
    core = ndimage.binary_erosion(truth, iterations=3)
    assert data.dice(imgpipe.run("lesion", image=scan, core=core)["lesion"].data, truth) > 0.93


def test_a_t2_that_is_moved_and_covers_less(colin, colins_brain, device):
    pytest.importorskip("SimpleITK")
    coarse = find_stage("resample")(colin, "2 mm")
    truth = imgpipe.run("brain-tissue", image=coarse)["tissue"].data
    t1 = coarse.with_data(scan_of(truth, noise=6))
    t2 = data.moved(coarse.with_data(scan_of(truth, (200, 100, 60), seed=1)), (9, -6, 12), (10, -7, 5))
    t2 = find_stage("crop")(t2, [0, 0, 0], [-1, -1, -22])
    with pytest.warns(ImgpipeWarning, match="were missing"):
        tissue = imgpipe.run("brain-tissue-t1-t2", image=t1, t2=t2, mask=truth > 0, device=device)["tissue"]
    assert min(data.tissue_dice(tissue.data, truth)) > 0.95


def test_nuclei_score_on_real_images(real_data, device):
    assert (
        np.mean([data.object_f1(nuclei(image, device), truth) for image, truth in data.nuclei_images()])
        > 0.89
    )
    image, truth = data.nuclei_volume()
    assert data.object_f1(nuclei(image, device), truth) > 0.75


def test_lesions_planted_in_a_t2(real_data, device):
    scan, truth = data.brainweb("t2")
    planted = [data.with_lesion(scan, ndimage.binary_fill_holes(truth), 1.8, seed) for seed in (20, 21, 22)]
    with warnings.catch_warnings(action="ignore"):
        scores = [
            data.dice(imgpipe.run("lesion", image=s, device=device)["lesion"].data, t) for s, t in planted
        ]
    assert np.mean(scores) > 0.9


@pytest.mark.parametrize("move", [((0, 0, 0), (0, 0, 0)), ((5, -4, 7), (6, -4, 3))])
def test_a_t2_improves_every_tissue_on_noisy_brainweb(real_data, move, device):
    pytest.importorskip("SimpleITK")
    (t1, truth), (t2, _) = data.brainweb(), data.brainweb("t2")
    given = {"image": data.degraded(t1, 0), "mask": truth > 0, "device": device}
    alone = imgpipe.run("brain-tissue", **given)["tissue"].data
    both = imgpipe.run("brain-tissue-t1-t2", t2=data.degraded(data.moved(t2, *move), 1), **given)[
        "tissue"
    ].data
    assert np.greater(data.tissue_dice(both, truth), data.tissue_dice(alone, truth)).all()
