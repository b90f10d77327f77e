"""A Dask cluster for one run. It listens on loopback, and only to holders of a key made for that run.

Workers are new interpreters: nothing is forked, the caller's script is not run again, and none outlives it.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from imgpipe.compute.gpus import VISIBLE_VARIABLE
from imgpipe.compute.threads import THREADS_VARIABLE
from imgpipe.engine.sizing import Allotment
from imgpipe.errors import ImgpipeError

if TYPE_CHECKING:
    from distributed import Client

_LOOPBACK = "127.0.0.1"
_THREAD_LIMITS = (
    THREADS_VARIABLE,
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
_CONFIGURATION = {"distributed.scheduler.worker-ttl": None, "distributed.scheduler.work-stealing": False}
_MOST_FALSE_STARTS = 5


class LocalWorkers:
    def __init__(self, allotments: Sequence[Allotment]) -> None:
        self._allotments = allotments
        self._processes = list(map(_launch, allotments))
        self._settings: dict[str, Any] = {}
        self._joined: set[int] = set()  # process ids
        self._false_starts: Counter[int] = Counter()

    def __len__(self) -> int:
        return len(self._allotments)

    @contextmanager
    def serving(self) -> Iterator[Client]:
        with ExitStack() as stack:
            stack.callback(self._stop)
            import dask
            from distributed import Client, LocalCluster, Security
            from distributed.utils import silence_logging_cmgr

            stack.enter_context(dask.config.set(_CONFIGURATION))
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
            security = Security.temporary()
            listening = {"host": _LOOPBACK, "protocol": "tls://", "dashboard_address": f"{_LOOPBACK}:0"}
            listening["security"] = security
            self._cluster = LocalCluster(
                n_workers=0,
                silence_logs=logging.CRITICAL,
                scheduler_kwargs={"dashboard": False},
                **listening,
            )
            stack.enter_context(self._cluster)
            self._settings = listening | {
                "scheduler_ip": self._cluster.scheduler_address,
                "memory_limit": 0,  # the allotment has seen to that
            }
            for number in range(len(self._processes)):
                self._brief(number)
            client = stack.enter_context(Client(self._cluster, set_as_default=False))
            stack.callback(self._stop)  # before the scheduler closes, which would wait for each
            client.forward_logging("imgpipe")
            yield client

    def tend(self) -> None:
        """Replace those that have died."""
        self._joined |= {worker.name for worker in list(self._cluster.scheduler.workers.values())}
        for number, process in enumerate(self._processes):
            if process.poll() is None:
                continue
            self._false_starts[number] = 0 if process.pid in self._joined else self._false_starts[number] + 1
            if self._false_starts[number] >= _MOST_FALSE_STARTS:
                raise ImgpipeError(f"A worker cannot start: it ends with the status {process.returncode}.")
            _end(process)
            self._processes[number] = _launch(self._allotments[number])
            self._brief(number)

    def _brief(self, number: int) -> None:
        process = self._processes[number]
        settings = self._settings | {"nthreads": self._allotments[number].cases, "name": process.pid}
        with suppress(BrokenPipeError):
            assert process.stdin
            process.stdin.write(pickle.dumps(settings))

    def _stop(self) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            _end(process)


def _launch(allotment: Allotment) -> subprocess.Popen[bytes]:
    settings = dict.fromkeys(_THREAD_LIMITS, str(allotment.threads))
    settings[VISIBLE_VARIABLE] = allotment.gpu.selector if allotment.gpu else ""
    settings["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.local_worker"],
        stdin=subprocess.PIPE,
        bufsize=0,
        env=os.environ | settings,
        process_group=0,  # Ctrl-C is for the run to handle
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    process.wait()
    if process.stdin:
        process.stdin.close()
