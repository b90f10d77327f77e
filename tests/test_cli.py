import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest

import imgpipe
from tests.cohorts import COUNT, contents, ending, rows, started
from tests.samples import AFFINE, phantom, scan_of

RUN = "run brain-tissue -o out -i mask=mask.nii.gz"


@pytest.fixture(autouse=True)
def scans(workplace):
    scan, mask, truth = phantom()
    imgpipe.write(scan, "a.nii.gz")
    imgpipe.write(scan.with_data(scan_of(truth, seed=1)), "b.mgz")
    imgpipe.write(scan.with_data(scan_of(truth, (200, 100, 60))), "t2.nii")
    imgpipe.write(mask, "mask.nii.gz")


def test_a_run_writes_images_tables_a_record_and_a_report(command, device):
    shown = command(f"{RUN} a.nii.gz b.mgz --device {device} --set classes.m=1.9")
    truth = phantom()[2]
    for case in "ab":
        for name in "mask", "tissue", "memberships", "corrected":
            np.testing.assert_allclose(nibabel.load(f"out/{case}/{name}.nii.gz").affine, AFFINE, atol=1e-5)
        np.testing.assert_array_equal(nibabel.load(f"out/{case}/tissue.nii.gz").dataobj, truth, strict=True)
    assert nibabel.load("out/a/memberships.nii.gz").shape == (*truth.shape, 3)
    volumes = rows("out/volumes.csv")
    assert [(row["case"], row["tissue"]) for row in volumes] == [
        (c, t) for c in "ab" for t in ("CSF", "GM", "WM")
    ]
    assert float(volumes[2]["ml"]) == pytest.approx((truth == 3).sum() * 0.0315)
    assert [(row["case"], row["status"]) for row in rows("out/cases.csv")] == [("a", "ok"), ("b", "ok")]
    record = json.loads(Path("out/a/run.json").read_text())
    assert (record["format_version"], record["device"]) == (1, device)
    assert record["pipeline"]["steps"]["classes"]["m"] == 1.9
    page = Path("out/report.html").read_text()
    assert page.count("data:image/jpeg") == 2
    assert page.count("CSF is only what lies inside the brain mask") == 1
    assert shown.index("ok      a") < shown.index("ok      b")
    assert f"WM {float(volumes[2]['ml']):.1f} mL" in shown


def test_a_failed_case_keeps_its_picture_and_stops_no_other(command, device):
    Path("cut.nii.gz").write_bytes(Path("a.nii.gz").read_bytes()[:5000])
    shown = command(f"{RUN} t2.nii cut.nii.gz a.nii.gz --device {device}", status=1)
    assert [row["status"] for row in rows("out/cases.csv")] == ["ok", "failed", "failed"]
    assert {row["case"] for row in rows("out/volumes.csv")} == {"a"}
    assert {path.name for path in Path("out/t2").iterdir()} == {"overlay.jpg", "run.json"}
    for text in shown, Path("out/report.html").read_text():
        assert "Is the scan T1-weighted" in text
        assert "cut.nii.gz: The file is cut short" in text


def test_an_implausible_mask_keeps_its_picture(command, colin):
    imgpipe.write(colin.with_data(np.where(colin.data > 15, 255 - colin.data, 0)), "negative.nii")
    command("run brain-tissue negative.nii -o out", status=1)
    assert "Step 'brain'" in rows("out/cases.csv")[0]["message"]
    assert "data:image/jpeg" in Path("out/report.html").read_text()


def test_tables_gather_earlier_cases_but_only_with_the_same_settings(command):
    command(f"{RUN} a.nii.gz")
    command(f"{RUN} b.mgz")
    assert {row["case"] for row in rows("out/volumes.csv")} == {"a", "b"}
    assert "leave out 1 case of other runs" in command(f"{RUN} b.mgz --set classes.m=1.5")
    assert {row["case"] for row in rows("out/volumes.csv")} == {"b"}


def test_a_failed_rerun_sets_earlier_results_aside(command):
    command(f"{RUN} a.nii.gz")
    tissue = Path("out/a/tissue.nii.gz").read_bytes()
    command(f"{RUN} a.nii.gz --set tissue.contrast=t2", status=1)
    assert not Path("out/a/tissue.nii.gz").exists()
    assert Path("out/a/previous/tissue.nii.gz").read_bytes() == tissue
    assert rows("out/volumes.csv") == []


def test_inputs_and_other_scans_results_are_never_overwritten(command):
    command(f"{RUN} a.nii.gz")
    imgpipe.write(imgpipe.read("b.mgz"), "other/a.nii.gz")
    before = contents(".")
    assert "would be overwritten" in command(
        "run brain-tissue a.nii.gz -i mask=out/a/mask.nii.gz -o out", status=2
    )
    assert "results of another scan" in command(f"{RUN} other/a.nii.gz", status=2)
    assert "would both be the case 'a'" in command(f"{RUN} a.nii.gz other/a.nii.gz", status=2)
    assert contents(".") == before


@pytest.mark.parametrize("name", ["cases.csv", "volumes.csv", "a/mask.nii.gz", "a/run.json"])
def test_files_that_imgpipe_did_not_write_are_never_replaced(command, name):
    Path("out/a").mkdir(parents=True)
    Path("out", name).write_text("case,age")
    assert "did not write" in command(f"{RUN} a.nii.gz", status=2)
    assert contents("out") == {Path("out", name): b"case,age"}


def test_a_run_cut_short_reaches_no_table_and_can_be_repeated(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("imgpipe.results.saving.write_table", interrupt)
        with pytest.raises(SystemExit, match="130"):
            command(f"{RUN} a.nii.gz")
    assert "unfinished: a" in command(f"{RUN} b.mgz")
    assert {row["case"] for row in rows("out/cases.csv") + rows("out/volumes.csv")} == {"b"}
    command(f"{RUN} a.nii.gz")
    assert [row["status"] for row in rows("out/cases.csv")] == ["ok", "ok"]


def test_both_files_of_a_pair_are_one_case(command):
    imgpipe.write(imgpipe.read("a.nii.gz"), "pair.img")
    command(f"{RUN} pair.hdr pair.img")
    assert [row["case"] for row in rows("out/cases.csv")] == ["pair"]


def test_a_series_needs_a_volume_picked(command):
    scan, t2 = imgpipe.read("a.nii.gz"), imgpipe.read("t2.nii")
    nibabel.save(nibabel.Nifti1Image(np.stack([t2.data, scan.data], axis=-1), AFFINE), "series.nii")
    assert "2 volumes. Pick one, counting from 0, with --channel N, --time N or --volume N" in command(
        f"{RUN} series.nii", status=1
    )
    command(f"{RUN} series.nii --volume 1")
    np.testing.assert_array_equal(imgpipe.read("out/series/tissue.nii.gz").data, phantom()[2])


def test_tune_takes_a_channel(command):
    pixels, truth = (
        each.data[:99, :99] for each in (imgpipe.samples.nuclei(), imgpipe.samples.nuclei_truth())
    )
    imgpipe.write(imgpipe.Image(np.stack([pixels.T, pixels]), axes=("channel", "y", "x")), "two.tif")
    imgpipe.write(truth, "truth.tif")
    shown = command("tune nuclei two.tif --channel 1 --truth truth.tif -o t.yaml --evaluations 2 --holdout 0")
    assert float(re.search(r"tuned on: ([\d.]+)", shown)[1]) > 0.5


def test_an_input_with_the_name_of_an_option_is_refused():
    Path("p.yaml").write_text(
        COUNT.replace("{image: intensity}", "{image: intensity, device: mask}") % ("image", "", "")
    )
    for call in lambda: imgpipe.run("p.yaml"), lambda: imgpipe.batch("p.yaml", "a.nii.gz", "out"):
        with pytest.raises(imgpipe.ImgpipeError, match="'device' has the name of an option"):
            call()


def test_names_stay_text(command):
    names = ["=1+1", "<b>[red]x", 'a,"b" {0}']
    for name in names:
        Path(f"{name}.nii.gz").symlink_to("a.nii.gz")
    assert "<b>[red]x" in command(RUN, *(f"{name}.nii.gz" for name in names))
    assert [row["case"] for row in rows("out/cases.csv")] == [names[1], "'=1+1", names[2]]
    assert "<b>" not in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run brain-tisue a.nii.gz -o out", "Did you mean 'brain-tissue'"),
        ("run brain-tissue a.nii.gz", "--out"),
        ("run brain-tissue -o out", "Give the files"),
        ("run brain-tissue none.nii -o out", "none.nii: No such file"),
        ("run brain-tissue a.nii.gz -o b.mgz", "Cannot create the output folder"),
        ("run brain-tissue a.nii.gz -o out -i mask.nii.gz", "-i takes NAME=PATH"),
        ("run brain-tissue a.nii.gz -o out -i maks=mask.nii.gz", "Did you mean 'mask'"),
        (f"{RUN} a.nii.gz --set classes.m=1", "--set classes.m: 'm' is '1'. It must be greater than 1"),
        (f"{RUN} a.nii.gz --set m=2", "step.parameter"),
        (f"{RUN} a.nii.gz --workers 0", "from 1 up"),
        (f"{RUN} a.nii.gz --workers 2 --scheduler tcp://127.0.0.1:1", "its own workers"),
        ("stages watershead", "Did you mean 'watershed'"),
    ],
)
def test_a_wrong_call_exits_with_2_and_writes_nothing(command, line, advice):
    assert advice in command(line, status=2)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("check brain-tissue --set classes.m=1.5", "m=1.5"),
        ("stages", "Flood an image from markers"),
        ("stages fuzzy_cmeans", "number > 1"),
        ("pipelines", "Tissue maps and volumes"),
        ("pipelines brain-tissue", "use: name_tissues"),
        ("schema", '"$schema"'),
        ("devices", "thread"),
    ],
)
def test_the_other_commands(command, line, expected):
    assert expected in command(line)


def in_a_new_process(code, **settings):
    code = f"import sys; from imgpipe.cli import main; {code}"
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | settings
    )


@pytest.mark.parametrize(
    ("preamble", "advice"), [("sys.modules['cupy'] = None", "pip install '.[cuda13]'"), ("pass", "nstall")]
)
def test_cuda_without_a_gpu_says_why_and_what_to_install(command, preamble, advice):
    arguments = f"{RUN} a.nii.gz --device cuda".split()
    done = in_a_new_process(f"{preamble}; sys.exit(main({arguments}))", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith("Error: Cannot run on CUDA: ")
    assert advice in done.stderr


def test_help_imports_nothing_heavy():
    done = in_a_new_process("main(['run', '--help']); assert 'numpy' not in sys.modules")
    assert (done.returncode, "--device" in done.stdout) == (0, True)


def test_viewing_without_napari_or_a_screen_is_refused_before_any_work(command, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("imgpipe.viewer.find_spec", lambda name: None)
    assert "pip install '.[napari]'" in command("demo --view", status=2)
    monkeypatch.setattr("imgpipe.viewer.find_spec", lambda name: True)
    for name in "DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM":
        monkeypatch.delenv(name, raising=False)
    assert "no screen" in command("run nuclei none.tif -o out --view", status=2)
    assert not Path("demo-out").exists()


def test_a_run_imports_neither_napari_nor_qt(workplace):
    with started("demo nuclei", PYTHONPROFILEIMPORTTIME="1") as run:
        imported = {line.rpartition("|")[2].strip() for line in ending(run).splitlines()}
    assert "imgpipe.viewer" in imported
    assert not imported & {"napari", "qtpy", "PySide6"}
