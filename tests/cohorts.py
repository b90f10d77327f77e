"""Small cohorts whose answers are known, and runs of them in processes of their own."""

import csv
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import tifffile

COUNT = """
version: 1
name: count
inputs: {image: intensity}
steps:
  inside: {use: threshold, image: %s, method: otsu}
  labels: {use: label, mask: inside}
  objects: {use: measure, labels: labels}
  %s
outputs: {labels: labels, objects: objects%s}
"""
# It reports where it ran. A value in the image's corner makes it misbehave.
PLUGIN = """
import contextlib, os, signal, sys, time
from typing import NamedTuple
import imgpipe, threadpoolctl
from imgpipe.compute.threads import thread_count

GAIN = 1
GATE = %r

class Seen(NamedTuple):
    image: imgpipe.Image
    where: imgpipe.Table

@imgpipe.stage
def watch(image: imgpipe.Image, seconds: float = 0) -> Seen:
    time.sleep(seconds * float(os.environ.get("SLOWNESS", 1)))
    if image.data[0, 0] == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if image.data[0, 0] == 2:
        sys.exit(3)
    with contextlib.suppress(FileNotFoundError):
        while image.data[0, 0] == 3:
            open(f"{GATE}/{os.getpid()}", "w").close()
            time.sleep(0.05)
    blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
    where = {"pid": [os.getpid()], "threads": [thread_count()], "blas": [blas], "gain": [GAIN]}
    return Seen(image, imgpipe.Table(where))
"""
KILLS, EXITS, WAITS = 1, 2, 3


def spots(count, corner=0):
    """An image of that many squares, up to 25."""
    image = np.zeros((48, 48), np.uint8)
    for n in range(count):
        image[4 + 8 * (n // 5) :, 4 + 8 * (n % 5) :][:4, :4] = 200
    image[0, 0] = corner
    return image


def save(path, count, corner=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, spots(count, corner))


def make_cohort(size):
    """Writes scans/, count.yaml, and watch.yaml with watch.py. Returns each case's number of objects."""
    Path("count.yaml").write_text(COUNT % ("image", "", ""))
    Path("watch.yaml").write_text(
        COUNT % ("seen.image", "seen: {use: watch, image: image}", ", where: seen.where")
    )
    Path("watch.py").write_text(PLUGIN % str(Path("gate").absolute()))
    truth = {f"s{n:04}": 1 + n % 7 for n in range(size)}
    for name, count in truth.items():
        save(f"scans/{name}.tif", count)
    return truth


def hold(*numbers):
    """In watch.yaml, these cases of a cohort wait until `release`."""
    Path("gate").mkdir()
    for n in numbers:
        save(f"scans/s{n:04}.tif", 1 + n % 7, WAITS)


def held():
    """The ids of the processes that have come to wait."""
    return {int(path.name) for path in Path("gate").iterdir()}


def release():
    Path("gate").rename("passed")


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def counts(out="out"):
    found = {}
    for row in rows(f"{out}/objects.csv"):
        found[row["case"]] = found.get(row["case"], 0) + 1
    return found


def failures(out="out"):
    return {row["case"]: row["message"] for row in rows(f"{out}/cases.csv") if row["status"] == "failed"}


def record(case, out="out"):
    return json.loads(Path(out, case, "run.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def results(out):
    """Every file that does not hold times or process ids."""
    varying = ("run.json", "cohort.json", "cases.csv", "report.html", "where.csv")
    return {
        path.relative_to(out): content
        for path, content in contents(out).items()
        if path.name not in varying and path.parent.name != ".locks"
    }


def finished(out="out"):
    return len(list(Path(out).glob("*/overlay.jpg")))


def wait_until(condition, seconds=90, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(pause)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def started(line, module="imgpipe", cwd=None, **settings):
    """A process in a session of its own. It and its children are ended afterwards."""
    process = psutil.Popen(
        [sys.executable, "-m", module, *line.split()],
        stdout=subprocess.PIPE if module == "imgpipe" else subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=os.environ | settings,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in (process, *process.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def ending(process, status=0):
    """What it showed."""
    shown = process.communicate(timeout=180)[0]
    assert process.returncode == status, shown
    assert "Traceback" not in shown, shown
    return shown
