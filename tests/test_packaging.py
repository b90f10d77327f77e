"""The sdist builds a wheel that works on its own, and the dependencies are those that the code imports."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

from build import ProjectBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.manual import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Dask's temporary keys for local workers need it.
USED_THROUGH_OTHERS = {"cryptography"}
FROM_EXTRAS = {"cupy", "cupyx", "cupy_backends", "napari", "qtpy"}


def test_a_wheel_built_from_the_sdist_holds_everything_and_runs_a_demo(workplace):
    shutil.unpack_archive(ProjectBuilder(ROOT).build("sdist", "dist"), "source")
    (source,) = (workplace / "source").iterdir()
    with zipfile.ZipFile(ProjectBuilder(source).build("wheel", "dist")) as wheel:
        wheel.extractall("installed")
        held = {name.replace("imgpipe/_shipped/", "") for name in wheel.namelist()}
    files = (path for folder in ("imgpipe", "pipelines", "data") for path in (ROOT / folder).rglob("*.*"))
    assert {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts} <= held

    code = "from imgpipe import cli, samples; cli.main(['demo', 'nuclei']); print(samples.packaged.NUCLEI)"
    settings = os.environ | {"PYTHONPATH": str(workplace / "installed")}
    done = subprocess.run([sys.executable, "-c", code], env=settings, capture_output=True, text=True)
    assert "of the 125 nuclei" in done.stdout, done.stderr
    assert str(workplace / "installed") in done.stdout


def imported_packages():
    for path in (ROOT / "imgpipe").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_dependency_is_imported_and_every_import_is_a_dependency():
    homes = packages_distributions()
    foreign = set(imported_packages()) - sys.stdlib_module_names - FROM_EXTRAS - {"imgpipe"}
    imported = {canonicalize_name(homes[name][0]) for name in foreign} - {"pydantic-core"}  # pydantic pins it
    declared = {canonicalize_name(Requirement(each).name) for each in PROJECT["dependencies"]}
    assert imported | USED_THROUGH_OTHERS == declared
