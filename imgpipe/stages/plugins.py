"""Load users' stages. Importing a module declares those that it holds."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from imgpipe.errors import ImgpipeError, UsageError
from imgpipe.stages.declare import declared

ENTRY_POINT_GROUP = "imgpipe.stages"


def load_plugin(path: Path) -> None:
    path = path.expanduser().resolve()
    # Named by its path, so that a plugin called `signal.py` hides no other module.
    name = str(path)
    spec = spec_from_file_location(name, path)
    if not (spec and spec.loader and path.is_file()):
        raise UsageError(f"{path}: A plugin must be a Python file that exists and ends in .py.")
    sys.modules[name] = module = module_from_spec(spec)
    with _naming(name):
        spec.loader.exec_module(module)
    if not any(value is stage for value in vars(module).values() for stage in declared.values()):
        raise UsageError(f"{path} declares no stage. Put @imgpipe.stage above a typed function.")


@cache
def load_installed_plugins() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _naming(entry.value):
            entry.load()


def describe_fault(error: Exception, file: str) -> str:
    """The error, and the last line of that file that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    cause = str(error) if isinstance(error, ImgpipeError) else f"{type(error).__name__}: {error}"
    return f"{file}{f', line {lines[-1]}' if lines else ''}: {cause}"


@contextmanager
def _naming(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UsageError(f"Cannot load the plugin {describe_fault(error, plugin)}") from error
