"""How much work a cohort is, and the workers and threads that suit it on this machine."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from imgpipe import io
from imgpipe.compute import Device
from imgpipe.compute.devices import VOXELS_TO_REPAY_START
from imgpipe.compute.gpus import Gpu
from imgpipe.compute.memory import available_gpu_memory, memory_limit
from imgpipe.compute.threads import process_threads
from imgpipe.dataset import Case
from imgpipe.errors import collect_warnings

_BYTES_A_VOXEL = 48  # `nuclei` peaks at 37
_WORKER_BYTES = 250 << 20
_USABLE_MEMORY = 0.8
# Of a core, for a typical pipeline with its files.
_SECONDS_A_CASE, _SECONDS_A_VOXEL = 0.005, 40e-9
_LARGE_VOXELS = 1_000_000
_MOST_CASES_A_GPU_WORKER = 4  # reading, computing or writing at once
_MOST_CASES_ON_A_GPU = 2  # one computing, and one downloading
_CASES_TO_REPAY_A_CORE = 8  # with fewer for each, the others would wait for its last case
_SAMPLES_TRIED = 3
_ALWAYS_FITS, _MOST_WHOLE = 1 << 22, 1_000_000_000  # voxels; kernels index a whole image in 31 bits


def fits_whole(voxels: int, device: Device = "cpu") -> bool:
    """By all of the host's memory and not what is free now, so that a case runs the same way each time."""
    if voxels <= _ALWAYS_FITS:
        return True
    limits = [_USABLE_MEMORY * memory_limit(), *([available_gpu_memory()] if device == "cuda" else [])]
    return voxels <= _MOST_WHOLE and _BYTES_A_VOXEL * voxels <= min(limits)


@dataclass(frozen=True)
class Demand:
    cases: int
    voxels: int  # of the largest case
    held: int = 0  # the bytes of a series, which a worker keeps for its next time point

    @classmethod
    def of(cls, cases: Sequence[Case]) -> Demand:
        """Reads the scan that is largest on disk."""
        scans = {next(iter(case.inputs.values())): case for case in cases}
        for case in sorted(scans.values(), key=_stored_bytes, reverse=True)[:_SAMPLES_TRIED]:
            with suppress(Exception), collect_warnings():  # its own case will say what is wrong
                image = io.read(case.scan, lazy=True, **case.selection.chosen())
                if case.time_point:
                    held = 0 if image.is_lazy else image.data.nbytes
                    return cls(len(cases), image.data.size // case.time_point.of, held)
                return cls(len(cases), (image if case.volume is None else image.pick(0)).data.size)
        return cls(len(cases), 0)

    @property
    def case_bytes(self) -> int:
        return max(1, _BYTES_A_VOXEL * self.voxels)

    @property
    def core_seconds(self) -> float:
        return self.cases * (_SECONDS_A_CASE + self.voxels * _SECONDS_A_VOXEL)

    @property
    def is_large(self) -> bool:
        """On smaller cases Python's own time rules, and neither a GPU nor a second thread helps."""
        return self.voxels >= _LARGE_VOXELS

    def takes_a_gpu(self, device: str) -> bool:
        suits = self.is_large and self.voxels * self.cases >= VOXELS_TO_REPAY_START
        return device == "cuda" or (device == "auto" and suits)

    def cases_in(self, memory: int) -> int:
        """How many fit at once in one worker. One is always tried."""
        return max(1, int(_USABLE_MEMORY * memory - _WORKER_BYTES - self.held) // self.case_bytes)

    def cases_on(self, gpu: Gpu) -> int:
        return min(_MOST_CASES_ON_A_GPU, self.cases_in(gpu.memory))


def _stored_bytes(case: Case) -> int:
    try:
        return sum(file.stat().st_size for file in io.files_of(case.scan))
    except OSError, ValueError:
        return 0


def repays_workers(seconds: float) -> bool:
    """For work that would take so long in this process. Starting them takes a second or two."""
    return seconds > max(2.5, 20 / max(2, process_threads()))


class Allotment(NamedTuple):
    """A worker's share of the machine."""

    cases: int  # in hand at once
    threads: int  # for each of them
    gpu: Gpu | None = None


def allot(
    demand: Demand,
    cores: int,
    memory: int,
    gpus: Sequence[Gpu],
    workers: int | None = None,
    mixed: bool = False,
) -> list[Allotment]:
    """One worker for each GPU, or else for each core. Their kernels never outnumber the cores.

    With `mixed`, the cores that the GPUs do not need get workers too. `workers` fixes the count, and
    unless `mixed` they then share the GPUs.
    """
    fitting = max(1, int(_USABLE_MEMORY * memory) // (demand.case_bytes + demand.held + _WORKER_BYTES))
    most = min(workers or fitting, cores, demand.cases)
    gpus = list(itertools.islice(itertools.cycle(gpus) if workers and not mixed else gpus, most))
    if not gpus:
        # With a second case in hand, a worker computes while it waits for the disk.
        overlaps = demand.is_large and fitting >= 2 * most and demand.cases >= most * _CASES_TO_REPAY_A_CORE
        return [Allotment(1 + overlaps, cores // most + (n < cores % most)) for n in range(most)]
    spare = min(cores, fitting) - len(gpus) * _MOST_CASES_A_GPU_WORKER
    on_cpu = (
        most - len(gpus) if workers else max(0, min(spare, demand.cases // _CASES_TO_REPAY_A_CORE)) * mixed
    )
    share = (cores - on_cpu) // len(gpus)
    at_once = max(1, min(_MOST_CASES_A_GPU_WORKER, share, (fitting - on_cpu) // len(gpus)))
    return [Allotment(at_once, share // at_once, gpu) for gpu in gpus] + [Allotment(1, 1)] * on_cpu
