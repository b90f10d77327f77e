import sys

import hypothesis
import numpy as np
import pytest

import imgpipe
from benchmarks.data import data_folder, head_path
from imgpipe import Image
from imgpipe.cli import main
from imgpipe.compute import cpu, to_device
from imgpipe.compute.devices import WARP, cuda_problem
from imgpipe.dialect import compiled
from imgpipe.stages import find_stage
from imgpipe.stages.declare import declared
from tests.samples import SPACING

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gpu():
    if problem := cuda_problem():
        pytest.skip(problem)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(scope="session")
def put(device):
    """Moves an array to the device under test."""
    return lambda array: None if array is None else to_device(array, device)


@pytest.fixture(scope="session")
def run(device):
    """Calls a stage on arrays, placed on a grid of SPACING micrometres."""

    def call(name, *arguments, **named):
        def placed(value):
            if isinstance(value, np.ndarray):
                value = Image(value, np.diag([*SPACING, 1]), "um", axes=tuple("zyx"[-value.ndim :]))
            return value.on(device) if isinstance(value, Image) else value

        result = find_stage(name)(*map(placed, arguments), **{key: placed(v) for key, v in named.items()})
        return result.on("cpu") if isinstance(result, Image) else result

    return call


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """An empty current folder. Stages that the test declares are forgotten after it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = dict(declared)
    yield tmp_path
    declared.clear()
    declared.update(before)


@pytest.fixture
def command(workplace, capsys):
    """Runs a command line in this process, checks its exit status, and returns what it showed."""

    def run(line, *more, status=0):
        returned = main([*line.split(), *more])
        shown = "".join(capsys.readouterr())
        assert returned == status, shown
        return shown

    return run


@pytest.fixture(scope="session")
def real_data():
    return data_folder() or pytest.skip("IMGPIPE_TEST_DATA is not set")


@pytest.fixture(scope="session")
def colin():
    return imgpipe.read(head_path("colin27"))


@pytest.fixture(scope="session", autouse=True)
def cpu_variants():
    """Every kernel variant that has run on the CPU so far."""
    seen, build = [], cpu.launcher
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "launcher", lambda variant: (build(variant), seen.append(variant))[0])
        yield seen


@pytest.fixture(scope="session", autouse=True)
def gpu_forms():
    """For each kernel made from a user's function, what makes the one that a GPU would run."""
    forms, built = {}, compiled.built

    def noting(build, call, options):
        on_warps = WARP if isinstance(options, int) else options._replace(group=WARP)
        forms[(found := built(build, call, options)).kernel] = lambda: built(build, call, on_warps).kernel
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiled, "built", noting)
        yield forms


# These run beside the others, which share one process so that the CUDA check sees all their kernels.
WHOLE_RUNS = (
    *("bids", "cli", "cluster", "docs", "large_images", "notebooks", "packaging", "plugins", "report"),
    *("layers", "panel", "reruns", "results", "resume", "split", "survival", "tuning"),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(str(item.path.stem.removeprefix("test_") in WHOLE_RUNS)))
    # Last, so that it sees the variants of every other test.
    items.sort(key=lambda item: item.path.name == "test_cuda_compilation.py")
