"""The `imgpipe` command. Each subcommand imports what it needs, so that help is instant."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

from imgpipe import __version__
from imgpipe.errors import ImgpipeError, UsageError, explain

app = App(
    name="imgpipe",
    help="Fast YAML pipelines for medical and scientific images, on CPU and GPU.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)

Device = Annotated[
    Literal["auto", "cpu", "cuda"],
    Parameter(help="auto takes a GPU if the job is large enough to repay starting it."),
]
Out = Annotated[Path, Parameter(name=["--out", "-o"], help="The folder for the results.")]
PipelineName = Annotated[str, Parameter(help="A YAML file, or the name of a built-in pipeline.")]
Scans = Annotated[Path, Parameter(help="Images, folders, quoted globs or CSV manifests for the first input.")]
Inputs = Annotated[
    tuple[str, ...],
    Parameter(
        name=["--input", "-i"],
        help="NAME=PATH: another input. A file serves every case; a folder is paired by name.",
        show_default=False,
    ),
]
Channel = Annotated[str | None, Parameter(help="The channel to take, by its name or counting from 0.")]
Time = Annotated[int | None, Parameter(help="The time point to take, counting from 0.")]
Level = Annotated[int | None, Parameter(help="The level of an OME-Zarr's pyramid. 0 is the finest.")]
Volume = Annotated[int | None, Parameter(help="The time point or channel to take, counting from 0.")]
Settings = Annotated[
    tuple[str, ...],
    Parameter(name="--set", help="STEP.PARAMETER=VALUE: change a parameter.", show_default=False),
]
Plugins = Annotated[
    tuple[Path, ...],
    Parameter(name="--plugin", help="A Python file with stages of your own.", show_default=False),
]
Workers = Annotated[
    int | None, Parameter(help="How many worker processes. By default it follows the cores, memory and GPUs.")
]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler to run on instead.")]
View = Annotated[bool, Parameter(help="Then open the results in napari.", show_default=False)]


@app.command(sort_key=0)
def run(
    pipeline: PipelineName,
    /,
    *scans: Scans,
    out: Out,
    inputs: Inputs = (),
    settings: Settings = (),
    plugins: Plugins = (),
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    chunks: Annotated[
        str | None,
        Parameter(
            help="N or Z,Y,X: run in chunks with that edge. An image too large for memory does anyway."
        ),
    ] = None,
    channel: Channel = None,
    time: Time = None,
    level: Level = None,
    volume: Volume = None,
    time_points: Annotated[
        bool, Parameter(help="Run each time point of a series as a case.", show_default=False)
    ] = False,
    view: View = False,
) -> int:
    """Run a pipeline on images. Cases that are already done are skipped."""
    from imgpipe.compute.memory import reuse_freed_memory

    reuse_freed_memory()
    gc.disable()  # searching what the imports make for garbage would take a tenth of a small run
    is_image = len(scans) == 1 and (scans[0].is_file() or scans[0].suffix == ".zarr")
    one_case = is_image and scans[0].suffix.lower() not in (".csv", ".tsv")
    if device == "cuda" and one_case and not (scheduler or workers or time_points):  # or workers need the GPU
        from imgpipe.compute.devices import start_cuda_in_background

        start_cuda_in_background()
    from imgpipe.cli.options import selection_of
    from imgpipe.cli.running import run_files
    from imgpipe.engine.chunking import parse_edges
    from imgpipe.engine.resources import Resources

    gc.enable()
    _load(plugins)
    resources = Resources(device, workers, scheduler, parse_edges(chunks))
    selection = selection_of(channel, time, level)
    return run_files(pipeline, scans, out, resources, inputs, settings, volume, time_points, view, selection)


@app.command(sort_key=1)
def demo(
    pipeline: Annotated[str, Parameter(help="The name of a built-in pipeline.")] = "brain-tissue",
    /,
    *,
    out: Annotated[
        Path | None, Parameter(name=["--out", "-o"], help="By default, demo-out/PIPELINE.")
    ] = None,
    device: Device = "auto",
    view: View = False,
) -> int:
    """Run a built-in pipeline on a sample."""
    from imgpipe.cli.demo import run_demo
    from imgpipe.files import absolute

    return run_demo(pipeline, absolute(out or Path("demo-out", pipeline)), device, view)


@app.command(sort_key=2)
def view(
    *paths: Annotated[Path, Parameter(help="An output folder, a case's folder in it, or images.")],
    pipeline: Annotated[
        str | None, Parameter(name=["--pipeline", "-p"], help="A pipeline to run on the images.")
    ] = None,
    plugins: Plugins = (),
    device: Device = "auto",
) -> None:
    """Open results or images in napari, and change a pipeline's parameters while watching."""
    from imgpipe import viewer

    _load(plugins)
    viewer.view(*paths, pipeline=pipeline, device=device)


@app.command(sort_key=3)
def tune(
    pipeline: PipelineName,
    /,
    *scans: Scans,
    truth: Annotated[
        Path | None, Parameter(help="A folder of labelled images, paired by name, or one file.")
    ] = None,
    out: Annotated[
        Path, Parameter(name=["--out", "-o"], help="The YAML file to write. The report goes beside it.")
    ],
    evaluations: Annotated[
        int | None,
        Parameter(help="How many candidates to try on every image: 400, unless --seconds is given."),
    ] = None,
    seconds: Annotated[float | None, Parameter(help="How long to search.")] = None,
    holdout: Annotated[
        float, Parameter(help="The share of the images to keep for judging the result.")
    ] = 0.3,
    output: Annotated[
        str | None, Parameter(help="The output to score: the first labels, or else the first mask.")
    ] = None,
    metric: Annotated[Literal["auto", "dice", "f1"], Parameter(help="auto takes f1 for objects.")] = "auto",
    unlabelled: Annotated[
        int | Literal["slices"] | None,
        Parameter(
            help="The truth's value for unlabelled voxels, or 'slices' for its blank slices.",
            show_choices=False,
        ),
    ] = None,
    method: Annotated[Literal["pso", "apso", "alc"], Parameter(help="The kind of swarm.")] = "apso",
    particles: Annotated[int, Parameter(help="The size of the swarm.")] = 12,
    seed: Annotated[int, Parameter(help="For the swarm and the split.")] = 0,
    inputs: Inputs = (),
    settings: Settings = (),
    plugins: Plugins = (),
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    channel: Channel = None,
    time: Time = None,
    level: Level = None,
    volume: Volume = None,
) -> None:
    """Search a pipeline's tunable parameters on labelled images. Run again, it resumes."""
    from imgpipe.cli.options import load_with_settings, other_inputs, selection_of
    from imgpipe.engine.resources import Resources
    from imgpipe.files import absolute
    from imgpipe.tuning.display import TuningDisplay
    from imgpipe.tuning.run import Tuning
    from imgpipe.tuning.scoring import Scoring
    from imgpipe.tuning.search import Effort

    _load(plugins)
    Tuning(
        load_with_settings(pipeline, settings),
        output,
        Scoring(metric, unlabelled),
        Effort(method, particles, evaluations, seconds, seed),
        Resources(device, workers, scheduler),
        TuningDisplay(),
    ).run(
        list(map(absolute, scans)),
        truth and absolute(truth),
        other_inputs(inputs),
        volume,
        holdout,
        absolute(out),
        selection_of(channel, time, level),
    )


@app.command(sort_key=4)
def bids(
    dataset: Annotated[Path, Parameter(help="The folder of a BIDS dataset.")],
    out: Annotated[Path, Parameter(help="The folder for the derivatives.")],
    level: Annotated[
        Literal["participant", "group"],
        Parameter(help="Segment the scans, or gather their tables and a report."),
    ],
    /,
    *,
    labels: Annotated[
        tuple[str, ...],
        Parameter(
            name=["--participant-label", "--participant_label"],
            help="The participants to take, with or without sub-. By default, all.",
            consume_multiple=True,
            show_default=False,
        ),
    ] = (),
    settings: Settings = (),
    device: Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> int:
    """Run brain-tissue on a BIDS dataset, and write BIDS derivatives."""
    from imgpipe.cli.running import run_bids
    from imgpipe.engine.resources import Resources

    return run_bids(dataset, out, level, labels, settings, Resources(device, workers, scheduler))


@app.command(sort_key=5)
def check(pipeline: PipelineName, /, *, settings: Settings = (), plugins: Plugins = ()) -> None:
    """Validate a pipeline, and show what it would run."""
    from imgpipe.cli.describing import show_plan

    _load(plugins)
    show_plan(pipeline, settings)


@app.command(sort_key=6)
def stages(
    name: Annotated[str | None, Parameter(help="The stage to describe.")] = None, /, *, plugins: Plugins = ()
) -> None:
    """List the stages, or describe one."""
    from imgpipe.cli.describing import list_stages, show_stage

    _load(plugins)
    show_stage(name) if name else list_stages()


@app.command(sort_key=7)
def pipelines(name: Annotated[str | None, Parameter(help="The pipeline to print.")] = None, /) -> None:
    """List the built-in pipelines, or print one to copy and change."""
    from imgpipe.cli.describing import list_pipelines, show_pipeline

    show_pipeline(name) if name else list_pipelines()


@app.command(sort_key=8)
def schema(*, plugins: Plugins = ()) -> None:
    """Print the JSON Schema of pipeline files, for your editor."""
    from imgpipe.cli.describing import show_schema

    _load(plugins)
    show_schema()


@app.command(sort_key=9)
def devices() -> None:
    """Show what this machine can run on."""
    from imgpipe.cli.describing import show_devices

    show_devices()


def _load(plugins: Sequence[Path]) -> None:
    from imgpipe.stages import load_plugin

    for path in plugins:
        load_plugin(path)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 if all is done, 1 if a case failed, and 2 for a wrong call or pipeline."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    atexit.register(gc.freeze)  # collecting garbage on the way out takes a tenth of a second
    try:
        return app(arguments, exit_on_error=False) or 0
    except CycloptsError:  # already shown
        return 2
    except (ImgpipeError, OSError) as error:
        print(f"Error: {explain(error)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
