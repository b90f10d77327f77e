"""A scheduler and two workers, as separate processes on loopback."""

import json
import socket
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client

import imgpipe
from imgpipe.engine.roll import Roll
from tests.cohorts import (
    KILLS,
    counts,
    ending,
    failures,
    held,
    hold,
    make_cohort,
    rows,
    save,
    started,
    wait_until,
)
from tests.samples import nuclei, phantom

pytestmark = pytest.mark.usefixtures("workplace")
LOOPBACK = "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
WATCH = "run watch.yaml scans --plugin watch.py -o out"


@contextmanager
def cluster(home, *workers, nanny=False):
    """Yields its address and its scheduler. Each worker is given as its environment variables."""
    home.mkdir(exist_ok=True)
    file = home / "scheduler.json"
    with ExitStack() as stack:
        line = f"scheduler {LOOPBACK} --port 0 --scheduler-file {file}"
        scheduler = stack.enter_context(started(line, "dask", home))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for settings in workers:
            line = (
                f"worker {address} {LOOPBACK} --nthreads 1 --local-directory . --{'no-' * (not nanny)}nanny"
            )
            stack.enter_context(started(line, "dask", home, **settings))
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(workers), timeout=60)
        yield address, scheduler


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """One of its workers is ten times slower."""
    with cluster(tmp_path_factory.mktemp("cluster"), NO_GPU, NO_GPU | {"SLOWNESS": "10"}) as (address, _):
        yield address


def test_workers_share_the_chunks_of_one_image(command, address):
    imgpipe.write(image := nuclei((34, 45, 40)), "a.ome.zarr")
    command(f"run nuclei a.ome.zarr -o out --chunks 24 --scheduler {address}")
    whole = imgpipe.run("nuclei", image=image)
    np.testing.assert_array_equal(imgpipe.read("out/a/labels.ome.zarr").data, whole["labels"].data)
    assert counts() == {"a": len(whole["objects"])}


def test_workers_run_the_plugin_s_text_as_it_is_now(address):
    make_cohort(6)
    plugin = Path("watch.py").read_text()
    with Client(address, set_as_default=False) as client:
        for gain in "2", "3":
            Path("watch.py").write_text(plugin.replace("GAIN = 1", f"GAIN = {gain}"))
            imgpipe.stages.load_plugin(Path("watch.py"))
            Path("watch.py").unlink()
            imgpipe.batch("watch.yaml", "scans", "out", client=client)
            assert [row["gain"] for row in rows("out/where.csv")] == [gain] * 6
        assert client.status == "running"


def test_the_faster_worker_takes_more_cases(command, address):
    truth = make_cohort(40)
    command(f"{WATCH} --scheduler {address} --set seen.seconds=0.05")
    where = rows("out/where.csv")
    more, fewer = sorted(Counter(row["pid"] for row in where).values(), reverse=True)
    assert (counts(), more > 2 * fewer) == (truth, True)
    assert {(row["threads"], row["blas"]) for row in where} == {("1", "1")}


def test_workers_that_cannot_run_the_job_say_why(command, address, monkeypatch):
    make_cohort(2)
    assert "no usable GPU" in command(f"{WATCH} --scheduler {address} --device cuda", status=2)
    Path("watch.py").write_text("import os; os.stat('watch.py')" + Path("watch.py").read_text())
    assert "No worker can run this job" in command(f"{WATCH} --scheduler {address}", status=2)
    monkeypatch.setattr("imgpipe.engine.tasks.package_digest", lambda: "older")
    assert "another build" in command(f"run count.yaml scans -o out --scheduler {address}", status=2)


@pytest.mark.parametrize("nanny", [True, False])
def test_a_case_that_kills_workers_fails_alone(command, workplace, nanny):
    truth = make_cohort(40)
    save("scans/s0016.tif", 1, KILLS)
    with cluster(workplace / "cluster", NO_GPU, NO_GPU, nanny=nanny) as (address, _):
        command(f"{WATCH} --scheduler {address}", status=1)
    assert "worker died" in failures()["s0016"]
    assert counts() | {"s0016": 3} == truth


def test_losing_the_scheduler_ends_the_run_with_what_is_done(workplace):
    make_cohort(6)
    hold(3)
    with (
        cluster(workplace / "cluster", NO_GPU) as (address, scheduler),
        started(f"{WATCH} --scheduler {address}") as run,
    ):
        wait_until(held)
        scheduler.kill()
        assert "scheduler was lost" in ending(run, status=1)
    assert len(counts()) == 3


def test_an_address_with_no_scheduler_is_a_wrong_call(command, monkeypatch):
    make_cohort(1)
    monkeypatch.setattr("imgpipe.engine.resources._CONNECTION_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        line = f"run count.yaml scans -o out --scheduler tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "Cannot reach a Dask scheduler" in command(line, status=2)


def test_the_wait_for_workers_has_an_end_only_once_some_have_come(monkeypatch, caplog):
    for name in "_QUIET_SECONDS", "_PATIENCE_SECONDS":
        monkeypatch.setattr(f"imgpipe.engine.roll.{name}", -1)
    answers = iter([{}, {}, {"worker": 1}, {}])
    roll = Roll(SimpleNamespace(status="running", nthreads=answers.__next__), None)
    assert (roll.wait(), caplog.text.count("Waiting for a worker")) == ({"worker"}, 1)
    with pytest.raises(imgpipe.ImgpipeError, match="Every worker has gone"):
        roll.wait()


def test_workers_can_be_threads_of_this_process():
    truth = make_cohort(12)
    with Client(processes=False, dashboard_address="127.0.0.1:0", host="127.0.0.1", protocol="tcp") as client:
        imgpipe.batch("watch.yaml", "scans", "out", client=client, plugins=["watch.py"])
    assert counts() == truth


def test_a_gpu_worker_and_a_cpu_worker_give_one_answer(command, workplace, gpu, colin):
    imgpipe.write(colin, "head.nii")
    Path("list.csv").write_text("case,image\n" + "".join(f"c{n},head.nii\n" for n in range(12)))
    with cluster(workplace / "cluster", {}, {}) as (address, _):  # both see the GPU, and one gets it
        command(f"run brain-tissue list.csv -o out --scheduler {address}")
    devices = {json.loads(path.read_text())["device"] for path in Path("out").glob("*/run.json")}
    assert devices == {"cpu", "cuda"}
    assert len({path.read_bytes() for path in Path("out").glob("*/tissue.nii.gz")}) == 1


@pytest.mark.parametrize("workers", ["", "--workers 1"])
def test_a_case_that_does_not_fit_the_gpu_runs_on_the_cpu(gpu, workers):
    scan, mask, truth = phantom()
    large = imgpipe.Image(np.pad(scan.data, 150), scan.affine, "mm")
    for name, image, inside in ("large", large, np.pad(mask.data, 150)), ("small", scan, mask.data):
        imgpipe.write(image, f"scans/{name}.nii")
        imgpipe.write(image.with_data(inside, "mask"), f"masks/{name}.nii")
    line = f"run brain-tissue scans -i mask=masks -o out --device cuda {workers}"
    with started(line, CUPY_GPU_MEMORY_LIMIT=str(300 << 20)) as run:
        ending(run)
    assert [(row["status"], row["message"]) for row in rows("out/cases.csv")] == [
        ("warning", "It did not fit the GPU's memory, so it ran on the CPU."),
        ("ok", ""),
    ]
    devices = [json.loads(Path("out", name, "run.json").read_text())["device"] for name in ("large", "small")]
    assert devices == ["cpu", "cuda"]
    np.testing.assert_array_equal(imgpipe.read("out/large/tissue.nii.gz").data, np.pad(truth, 150))
