"""The time and memory of a whole process, with its start-up."""

import os
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.timing import timed

_SAMPLE_SECONDS = 0.05


class Usage(NamedTuple):
    seconds: float
    peak: int  # bytes, of all its processes at once
    own_peak: int
    worker_peaks: list[int]


def run_python(*arguments: object, **settings: str) -> Usage:
    """`settings` are environment variables."""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    line, peaks, ended = [sys.executable, *map(str, arguments)], Counter[int | None](), threading.Event()

    def sample(process: psutil.Process) -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            with suppress(psutil.Error):
                sizes = {each.pid: each.memory_info().rss for each in (process, *process.children())}
                for key, size in (None, sum(sizes.values())), *sizes.items():
                    peaks[key] = max(peaks[key], size)

    def run() -> subprocess.Popen[bytes]:
        process = subprocess.Popen(line, stdout=subprocess.DEVNULL, env=environment | settings)
        threading.Thread(target=sample, args=[psutil.Process(process.pid)]).start()
        process.wait()
        ended.set()
        return process

    seconds, process = timed(run)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return Usage(seconds, peaks.pop(None, 0), peaks.pop(process.pid, 0), list(peaks.values()))


def run_pipeline(*arguments: object, **settings: str) -> Usage:
    return run_python("-m", "imgpipe", "run", *arguments, **settings)
