"""A case is skipped only while nothing that decides it has changed, and nothing of a user's is lost."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import imgpipe
from tests.cohorts import contents, counts, failures, make_cohort, record, results, rows, save

pytestmark = pytest.mark.usefixtures("workplace")


@pytest.fixture
def truth(workplace):
    """Of a cohort that has been run."""
    truth = make_cohort(4)
    assert run().skipped == 0
    return truth


def run(scans="scans", out="out", pipeline="count.yaml", **options):
    return imgpipe.batch(pipeline, scans, out, progress=False, **options)


def test_a_rerun_with_nothing_to_do_touches_no_result(truth):
    def times():
        return {path: path.stat().st_mtime_ns for path in contents("out") if path.parent.name != ".locks"}

    before, cohort = times(), run()
    assert (cohort.skipped, cohort.failed, times()) == (4, {}, before)
    assert (cohort.cases["case"], cohort.tables) == (
        list(truth),
        {"objects": Path("out/objects.csv").absolute()},
    )
    assert counts() == truth


def test_copies_of_the_scans_and_results_are_still_current(truth):
    shutil.copytree("out", "copy", copy_function=shutil.copy)
    Path("scans").rename("moved")
    os.utime("moved/s0000.tif")
    assert run("moved", "copy").skipped == 4
    assert record("s0001", "copy")["inputs"]["image"].endswith("moved/s0001.tif")


def test_a_scan_changed_with_its_size_and_date_kept_runs_again(truth):
    before = Path("scans/s0001.tif").stat()
    save("scans/s0001.tif", 20)
    os.utime("scans/s0001.tif", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Path("scans/s0001.tif").stat().st_size == before.st_size
    assert (run().skipped, counts()) == (3, truth | {"s0001": 20})


def test_settings_and_the_version_count_but_comments_do_not(truth, monkeypatch):
    Path("count.yaml").write_text("# a remark" + Path("count.yaml").read_text())
    assert run(params={"inside.method": "otsu"}).skipped == 4
    assert run(params={"inside.method": "li"}).skipped == 0
    for name, value in ("__version__", "9.0"), ("package_digest", lambda: "another build"):
        monkeypatch.setattr(f"imgpipe.results.recipe.{name}", value)
        assert [run(params={"inside.method": "li"}).skipped for _ in range(2)] == [0, 4]


def test_a_plugin_and_the_modules_beside_it_count():
    def gain():
        sys.modules.pop("constants", None)
        cohort = run(pipeline="watch.yaml", plugins=["watch.py"])
        return cohort.skipped, rows("out/where.csv")[0]["gain"]

    make_cohort(1)
    assert [gain(), gain()] == [(0, "1"), (1, "1")]
    Path("constants.py").write_text("GAIN = 2")
    Path("watch.py").write_text(
        Path("watch.py").read_text().replace("GAIN = 1", "from constants import GAIN")
    )
    assert [gain(), gain()] == [(0, "2"), (1, "2")]
    Path("constants.py").write_text("GAIN = 30")
    assert gain() == (0, "30")


def test_a_notebook_s_stage_counts_with_the_values_that_it_uses():
    def skipped(gain, body="gain"):
        cell = f"""
import imgpipe, typing
class Seen(typing.NamedTuple):
    image: imgpipe.Image
    where: imgpipe.Table
def helper(): return [{body} for _ in "x"]
@imgpipe.stage
def watch(image: imgpipe.Image) -> Seen: return Seen(image, imgpipe.Table({{"gain": helper()}}))
"""
        exec(compile(cell, f"cell-{os.urandom(4).hex()}", "exec"), {"__name__": "__main__", "gain": gain})
        return run(pipeline="watch.yaml").skipped

    make_cohort(1)
    assert [skipped(1), skipped(1), skipped(2), skipped(2, "-gain")] == [0, 1, 0, 0]


@pytest.mark.parametrize("name", ["labels.tif", "objects.csv", "overlay.jpg", "run.json"])
@pytest.mark.parametrize("damage", ["deleted", "cut", "zeroed"])
def test_a_damaged_output_is_made_again(truth, name, damage):
    whole, path = results("out"), Path("out/s0002", name)
    size = path.stat().st_size
    path.unlink() if damage == "deleted" else path.write_bytes(bytes(size if damage == "zeroed" else 9))
    assert run().skipped == 3
    assert results("out").items() >= whole.items()


@pytest.mark.parametrize("name", ["cases.csv", "objects.csv", "report.html", "cohort.json"])
def test_a_deleted_table_is_made_again_without_running_anything(truth, name):
    Path("out", name).unlink()
    assert (run().skipped, Path("out", name).exists(), counts()) == (4, True, truth)


def test_what_a_user_added_or_changed_is_never_lost(truth, command):
    theirs = ["out/notes.txt", "out/s0000/mine.tif", "out/s0000/labels.tif", "out/objects.csv"]
    for edit in "first", "second":
        for name in theirs:
            Path(name).write_text(f"{edit} {name}")
        assert "labels.tif was not as imgpipe wrote it. It is now in" in command(
            "run count.yaml scans -o out"
        )
    kept = set(contents("out").values())
    assert {f"{edit} {name}".encode() for edit in ("first", "second") for name in theirs[2:]} <= kept
    assert [Path(name).read_text() for name in theirs[:2]] == [f"second {name}" for name in theirs[:2]]
    assert counts() == truth


def test_stale_results_reach_no_table(truth):
    Path("scans/s0000.tif").unlink()
    Path("scans/s0001.tif").write_bytes(b"II*")
    run()
    assert (list(counts()), list(failures())) == (["s0002", "s0003"], ["s0001"])
    assert Path("out/s0000/labels.tif").exists()

    save("scans/s0002.tif", 9)
    save("other/new.tif", 8)
    run("other")
    assert counts() == {"new": 8, "s0003": 4}


def test_a_table_of_an_earlier_pipeline_does_not_pass_for_current(truth):
    Path("count.yaml").write_text(
        Path("count.yaml").read_text().replace("objects: objects}", "found: objects}")
    )
    run()
    assert [Path("out", name).exists() for name in ("objects.csv", "found.csv", "previous/objects.csv")] == [
        0,
        1,
        1,
    ]


def test_a_manifest_can_drop_a_case_or_point_it_at_another_scan():
    make_cohort(3)
    Path("list.csv").write_text("case,image\na,scans/s0000.tif\nb,scans/s0001.tif")
    run("list.csv")
    Path("list.csv").write_text("case,image\na,scans/s0002.tif")
    run("list.csv")
    run("scans/s0000.tif")
    assert counts() == {"a": 3, "s0000": 1}
    assert len(rows("out/a/previous/objects.csv")) == 1


def test_a_manifest_is_an_input_too(truth):
    Path("out/cases.csv").write_text("case,image\na,../scans/s0000.tif")
    with pytest.raises(imgpipe.ImgpipeError, match=r"input .*cases\.csv would be overwritten"):
        run("out/cases.csv")


@pytest.mark.parametrize("name", ["cohort.json", "s0000/run.json"])
def test_a_newer_format_is_left_alone(truth, name):
    Path("out", name).write_text(
        json.dumps(json.loads(Path("out", name).read_text()) | {"format_version": 2})
    )
    with pytest.raises(imgpipe.ImgpipeError, match="newer imgpipe"):
        run()


def test_a_copy_of_another_case_s_folder_is_not_taken_for_its_own(truth):
    shutil.copy("scans/s0001.tif", "scans/twin.tif")
    shutil.copytree("out/s0001", "out/twin")
    assert (run().skipped, counts()) == (4, truth | {"twin": 2})


def test_a_case_that_can_no_longer_run_takes_the_tables_away_at_the_start(monkeypatch):
    make_cohort(2)
    Path("count.yaml").write_text(
        Path("count.yaml").read_text().replace("intensity}", "intensity, extra: intensity}")
    )
    shutil.copytree("scans", "extras")
    run(extra="extras")
    Path("extras/s0001.tif").unlink()
    monkeypatch.setattr("imgpipe.cohort.run.run_pending", lambda *_: sys.exit())  # as if killed
    with pytest.raises(SystemExit):
        run(extra="extras")
    assert not Path("out/objects.csv").exists()
