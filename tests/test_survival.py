"""Runs in real processes, and what is done to them."""

import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from distributed import Client

from imgpipe.compute.threads import open_cores
from tests.cohorts import (
    EXITS,
    KILLS,
    counts,
    ending,
    failures,
    finished,
    held,
    hold,
    is_running,
    make_cohort,
    release,
    results,
    rows,
    save,
    spots,
    started,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("workplace")
WATCH = "run watch.yaml scans --plugin watch.py -o out"


@pytest.mark.parametrize("workers", ["", "--workers 2"])
def test_kill_9_at_random_moments_changes_no_result(command, workers):
    truth, chance = make_cohort(60), random.Random(len(workers))
    command("run count.yaml scans -o unbroken")
    # Workers take seconds to start, so fewer of their runs are killed.
    for goal in (0, *sorted(chance.sample(range(1, 60), 1 if workers else 3)), 60):
        with started(f"run count.yaml scans -o out {workers}") as run:
            wait_until(lambda: finished() >= goal)  # noqa: B023
            time.sleep(chance.uniform(0, 0.02 if goal else 0.8))
            children = run.children()
            run.kill()
            wait_until(lambda: not any(map(is_running, children)))  # noqa: B023
    assert "Skipping" in command("run count.yaml scans -o out")
    assert counts() == truth
    assert results("out") == results("unbroken")


def test_a_killed_worker_costs_no_case():
    truth = make_cohort(20)
    hold(10)
    with started(f"{WATCH} --workers 1") as run:
        wait_until(held)
        (worker,) = run.children()
        worker.kill()
        release()
        ending(run)
    assert counts() == truth
    assert {int(row["pid"]) for row in rows("out/where.csv")} - {worker.pid}


def test_only_the_culprits_fail_in_a_cohort(command):
    truth = make_cohort(60)
    save("scans/s0010.tif", 1, KILLS)
    save("scans/s0011.tif", 1, EXITS)
    Path("scans/s0020.tif").write_bytes(Path("scans/s0020.tif").read_bytes()[:1000])
    Path("scans/s0021.tif").write_bytes(b"")
    Path("scans/junk.nii.gz").write_bytes(random.Random(0).randbytes(5000))
    command(WATCH, status=1)
    causes = {
        "junk": "damaged",
        "s0010": "worker died",
        "s0011": "SystemExit",
        "s0020": "cut",
        "s0021": "empty",
    }
    assert list(failures()) == list(causes)
    assert all(cause in failures()[name] for name, cause in causes.items())
    assert counts() == {name: count for name, count in truth.items() if name not in causes}
    with started("run watch.yaml scans/s0010.tif --plugin watch.py -o out") as run:
        assert "Its worker died" in ending(run, status=1)


def test_ctrl_c_stops_at_once_and_keeps_what_is_done(command):
    truth = make_cohort(20)
    hold(10)
    with started(f"{WATCH} --workers 1") as run:
        wait_until(held)
        workers = run.children()
        run.send_signal(signal.SIGINT)
        assert "Stopped. The tables hold" in ending(run, status=130)
        assert not any(map(is_running, workers))
    assert not list(Path("out").rglob("*.partial"))
    assert len(counts()) == 10
    assert counts().items() <= truth.items()
    release()
    assert "Skipping 10 cases" in command(f"{WATCH} --workers 1")
    assert counts() == truth


def test_a_full_disk_is_named_and_the_run_goes_on_later(command):
    script = """
        mount -t tmpfs -o size=200k tmpfs disk || exit 99
        "$@"; echo "first: $?"
        mount -o remount,size=50m disk
        "$@"; echo "second: $?"
        cp -r disk/out out
    """
    Path("disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*private, "mount -t tmpfs tmpfs disk"]).returncode:
        pytest.skip("This system cannot mount a small disk.")
    make_cohort(40)
    command("run count.yaml scans -o unbroken")
    run = [sys.executable, "-m", "imgpipe", "run", "count.yaml", "scans", "-o", "disk/out"]
    done = subprocess.run([*private, script, "sh", *run], capture_output=True, text=True)
    assert done.stderr.count("\n") == 1
    assert "No space left on device. Free some space" in done.stderr
    assert all(text in done.stdout for text in ("first: 1", "Skipping", "second: 0"))
    assert results("out") == results("unbroken")


def test_a_file_that_cannot_be_written_fails_its_case_alone():
    truth = make_cohort(3)
    tifffile.imwrite("scans/large.tif", np.tile(spots(25), (12, 12)))
    done = subprocess.run(
        [sys.executable, "-m", "imgpipe", "run", "count.yaml", "scans", "-o", "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
    )
    assert (done.returncode, counts()) == (1, truth)
    assert "objects.csv: File too large" in failures()["large"]
    assert [path.name for path in Path("out/large").iterdir()] == ["run.json"]


def test_two_runs_share_a_folder_and_one_with_other_settings_is_refused(command):
    truth = make_cohort(30)
    hold(0, 1)
    save("more/extra.tif", 12)
    with started(f"{WATCH} --workers 1") as first, started(f"{WATCH} more --workers 1") as second:
        wait_until(lambda: len(held()) == 2)
        assert "other settings is writing" in command("run count.yaml scans -o out", status=2)
        release()
        ending(first)
        ending(second)
    assert counts() == truth | {"extra": 12}
    assert not list(Path("out").rglob("previous"))


def test_workers_listen_on_loopback_and_their_threads_fit_the_cores():
    make_cohort(4)
    hold(0, 1)
    with started(f"{WATCH} --workers 999", IMGPIPE_THREADS="2") as run:
        wait_until(lambda: len(held()) == len(run.children()) > 0)
        sockets = [each for process in (run, *run.children()) for each in process.net_connections()]
        called = {each.raddr.port for each in sockets if each.raddr}
        (port,) = called & {each.laddr.port for each in run.net_connections() if not each.raddr}
        with pytest.raises(OSError, match=r"Timed out|reset|closed"):  # without the run's key
            Client(f"tcp://127.0.0.1:{port}", timeout=0.3, set_as_default=False)
        release()
        assert "not 999" in ending(run)
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    threads = {row["pid"]: int(row["threads"]) * int(row["blas"]) for row in rows("out/where.csv")}
    assert sum(threads.values()) <= min(2, len(open_cores()))


def test_a_worker_computes_one_case_while_it_reads_the_next():
    make_cohort(0)
    for n in range(8):
        tifffile.imwrite(f"{n}.tif", spots(3).repeat(22, 0).repeat(22, 1))
    slow_disk = """
import imgpipe.io
def note(event):
    with open("events", "a") as stream: stream.write(event)
def slowly(path, read=imgpipe.io.read, **options):
    note("r"), time.sleep(0.2), note("R")
    return read(path, **options)
imgpipe.io.read = slowly
@imgpipe.stage
def busy(image: imgpipe.Image) -> Seen:
    note("c"), time.sleep(0.2), note("C")
    return watch(image)
"""
    Path("watch.py").write_text(Path("watch.py").read_text() + slow_disk)
    Path("watch.yaml").write_text(Path("watch.yaml").read_text().replace("use: watch", "use: busy"))
    with started("run watch.yaml ?.tif --plugin watch.py --workers 1 -o out") as run:
        ending(run)
    events = Path("events").read_text()
    assert re.sub("[rR]", "", events) == "cC" * 8
    assert re.search("c[rR]", events)


def test_cases_that_prove_slow_move_to_workers(command, monkeypatch):
    truth, here = make_cohort(5), []
    monkeypatch.setattr("imgpipe.engine.sizing.Demand.core_seconds", 0)
    monkeypatch.setattr("imgpipe.engine.running.repays_workers", bool)
    monkeypatch.setattr("imgpipe.cohort.display.Display.step", lambda _, case, step: here.append(case))
    command("run count.yaml scans -o out")
    assert (set(here), counts()) == ({"s0000", "s0001"}, truth)


def test_a_script_needs_no_main_guard_and_its_stage_reaches_the_workers():
    truth = make_cohort(5)
    script = Path("watch.py").read_text() + "GAIN = 7; print(imgpipe.batch('watch.yaml', 'scans', out='out'))"
    Path("script.py").write_text(script)
    for expected in "5 cases: 5 ok", "Skipping 5":
        shown = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
        assert (shown.stdout.count("<Cohort of 5 cases, 0 failed"), shown.stderr) == (1, "")
        assert expected in shown.stdout
    assert (counts(), {row["gain"] for row in rows("out/where.csv")}) == (truth, {"7"})
