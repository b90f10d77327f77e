"""Every example in the manual runs, and its links and its reference are current."""

import re
import shlex
import shutil
import sys
import tomllib
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import LocalCluster
from threadpoolctl import threadpool_limits

import imgpipe
from docs import stage_reference
from imgpipe import viewer
from imgpipe.cli import app
from imgpipe.pipeline import built_in_pipelines, load_pipeline
from tests.manual import PAGES, ROOT, examples, prose, write_inputs

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def pages(chosen):
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("manual"))
    with threadpool_limits():  # to undo what workers in this process set
        yield folder


class SmallCluster(LocalCluster):
    """Stands in for the reader's cluster, and for Slurm."""

    def __init__(self, **slurm_options):
        loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
        super().__init__(n_workers=2, threads_per_worker=1, processes=False, **loopback)

    def scale(self, n=0, jobs=0):
        return super().scale(2 if jobs else n)


@pytest.fixture
def windows(monkeypatch):
    """Each closes as soon as it is open. Without a screen, none opens."""
    try:
        viewer.check_can_view()
    except imgpipe.ImgpipeError:
        monkeypatch.setattr(viewer, "_show", lambda *_: None)
    else:
        monkeypatch.setenv("NAPARI_CONFIG", "")
        monkeypatch.setattr("napari.run", lambda: sys.modules["napari"].current_viewer().close())


@pytest.fixture
def shell(command, request):
    """Runs imgpipe's commands. Of those that install or measure, it checks that what they name exists."""

    def run_imgpipe(arguments):
        saved = arguments[-1] if arguments[-2:-1] == [">"] else None
        arguments = arguments[:-2] if saved else arguments
        if {"view", "--view"} & set(arguments):
            request.getfixturevalue("windows")
        if arguments[0] == "tune":
            arguments += ["--evaluations", "12"]
        with ExitStack() as stack:
            if "--scheduler" in arguments:
                address = stack.enter_context(SmallCluster()).scheduler_address
                arguments[arguments.index("--scheduler") + 1] = address
            shown = command("", *arguments)
        if saved:
            Path(saved).write_text(shown)

    def run(line):
        match [word for given in shlex.split(line, comments=True) for word in _expanded(given, line)]:
            case ["imgpipe", *arguments]:
                run_imgpipe(arguments)
            case ["pip", "install", target]:
                assert target in (".", *(f".[{extra}]" for extra in EXTRAS))
            case ["make", target, *_]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case [".venv/bin/python" | "python", "-m", module, *_]:
                assert find_spec(module)
            case words:
                assert words[:1] in ([], ["export"]), f"No way to try this is known: {line}"

    return run


def _expanded(word, line):
    return sorted(map(str, Path().glob(word))) if "*" in word and f'"{word}"' not in line else [word]


def run_pipeline(path):
    """On a head if it is about one, and else on nuclei."""
    pipeline = load_pipeline(path)
    files = {"image": "T1.nii.gz" if "brain" in path.read_text() else "images/a.tif", "truth": "masks/a.tif"}
    assert imgpipe.run(path, **{name: files[name] for name in pipeline.required})


@pages([page for page in PAGES if examples(page)])
def test_the_examples_run_in_order(page, inputs, shell, workplace, monkeypatch):
    shutil.copytree(inputs, workplace, dirs_exist_ok=True)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=SmallCluster))
    names = {"__name__": "__main__"}
    for number, (name, language, text) in enumerate(examples(page)):
        path = workplace / (name or f"example-{number}.{language}")
        path.write_text(text, "utf-8")
        if name:
            assert any(name in each.text for each in examples(page)[number + 1 :]), f"Nothing uses {name}."
        elif language == "python":
            exec(compile(text, path, "exec"), names)
        elif language == "yaml":
            run_pipeline(path)
        else:
            assert language == "sh"
            for line in text.splitlines():
                shell(line)


@pages(PAGES)
def test_links_and_commands_in_the_text_exist(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    for name, rest in re.findall(r"`imgpipe (\w+)([^`]*)`", prose(page)):
        taken = {option for argument in app[name].assemble_argument_collection() for option in argument.names}
        assert set(re.findall(r" (--?[a-z-]+)", rest)) <= taken


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_every_built_in_pipeline_has_its_demo_among_the_examples():
    commands = "".join(each.text for page in PAGES for each in examples(page))
    demos = {
        name or "brain-tissue" for name in re.findall(r"^imgpipe demo ?([\w-]*)", commands, re.MULTILINE)
    }
    assert demos == set(built_in_pipelines())


def test_the_stage_reference_is_current():
    assert stage_reference.PAGE.read_text("utf-8") == stage_reference.reference(), "Run `make docs`."
