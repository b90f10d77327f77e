"""Time everything: `python -m benchmarks.survey [PART...] [--device cuda]`. Ratios over 1 favour imgpipe."""

import argparse
import re
import statistics
import warnings
from collections.abc import Callable, Mapping
from functools import partial

from benchmarks.command import run_python
from benchmarks.survey import pipelines, stages
from benchmarks.survey.clock import Timing, typical_seconds
from benchmarks.survey.rivals import JOBS, Job
from benchmarks.survey.scenes import SCENES, Scene, huge
from imgpipe import ImgpipeError
from imgpipe.compute.gpus import visible_gpus
from imgpipe.compute.threads import thread_count

_ALL_SCENES = SCENES | {"huge": huge}
_COMMAND_SCENES = ["small-2d", "large-3d"]
_NOTABLE_STEP = 0.1  # of a pipeline's time


def table(
    options: argparse.Namespace, scenes: Mapping[str, Scene], timing: Callable[[Job, Scene], Timing]
) -> None:
    for job in JOBS:
        if re.search(options.only, job.title):
            print(
                f"{job.title:22}",
                *(_cell(partial(timing, job, each)) for each in scenes.values()),
                flush=True,
            )


def _cell(timing: Callable[[], Timing]) -> str:
    try:
        return str(timing())
    except ImgpipeError:  # as for an image with fewer values than classes
        return f"{'refused':>9}".ljust(len(str(Timing(0))))


def _heading(title: str, scenes: Mapping[str, Scene]) -> None:
    print(f"\n{title:22}", *(f"{name:>9}".ljust(len(str(Timing(0)))) for name in scenes))


def stage_calls(options: argparse.Namespace) -> None:
    names = options.scenes or (_ALL_SCENES if options.device == "cuda" else SCENES)
    scenes = {name: stages.on_device(_ALL_SCENES[name](), options.device) for name in names}
    _heading("Python, ms", scenes)
    copies = (stages.finished(scene["image"].copy, options.device) for scene in scenes.values())
    print(f"{'A copy of the image':22}", *(Timing(typical_seconds(copy)) for copy in copies))
    table(options, scenes, partial(stages.in_python, device=options.device))


def stage_commands(options: argparse.Namespace) -> None:
    scenes = {name: _ALL_SCENES[name]() for name in options.scenes or _COMMAND_SCENES}
    _heading("Command, ms", scenes)
    table(options, scenes, partial(stages.as_command, device=options.device, repeats=options.repeats))


def whole_pipelines(options: argparse.Namespace) -> None:
    devices = ["cpu"] if options.device == "cpu" else ["cpu", "auto", "cuda"]
    print(
        f"\n{'Pipeline':30}{'Python, ms':26}",
        *(f"{f'--device {each}':>14}" for each in devices),
        " Slowest steps",
    )
    for case in pipelines.cases(options.scenes or SCENES, options.peers):
        if re.search(options.only, title := f"{case.pipeline}, {case.title}"):
            timing, steps = pipelines.in_python(case, options.device)
            commands = (
                f"{1000 * pipelines.as_command(case, each, options.repeats):14.0f}" for each in devices
            )
            slow = (
                f"{name} {1000 * each:.0f}"
                for name, each in steps.items()
                if each > _NOTABLE_STEP * timing.seconds
            )
            print(f"{title:30}{timing!s:26}", *commands, "", ", ".join(slow), flush=True)


def start_up(options: argparse.Namespace) -> None:
    print()
    for arguments in (
        ["-c", "pass"],
        *(["-m", "imgpipe", *line.split()] for line in ("--help", "run --help", "check nuclei")),
    ):
        seconds = statistics.median(run_python(*arguments).seconds for _ in range(3 * options.repeats))
        print(f"python {' '.join(arguments):30}{1000 * seconds:6.0f} ms")
    for chosen in [], ["--workers", "2"], *([["--device", "cuda"]] if options.device == "cuda" else []):
        seconds = statistics.median(pipelines.small_cohort(*chosen) for _ in range(options.repeats))
        print(f"A small cohort {' '.join(chosen):22}{1000 * seconds:6.0f} ms")


def main() -> None:
    parts = {
        "start": start_up,
        "stages": stage_calls,
        "commands": stage_commands,
        "pipelines": whole_pipelines,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", help="a Python that has the packages in peers.txt")
    parser.add_argument("--only", default="", help="a pattern that the rows' titles must hold")
    parser.add_argument("--scenes", nargs="+", choices=_ALL_SCENES)
    parser.add_argument("--repeats", type=int, default=3, help="of each command")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{thread_count()} CPU threads", *(gpu.name for gpu in visible_gpus()), sep="; ")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
