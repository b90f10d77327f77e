"""Load users' stages. Importing a module declares those that it holds."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import module_from_spec
from pathlib import Path

from imgpipe.errors import UsageError, describe_fault
from imgpipe.files import digest_of
from imgpipe.stages.declare import declared
from imgpipe.stages.sources import Source

ENTRY_POINT_GROUP = "imgpipe.stages"
MODULE_PREFIX = "imgpipe_plugin_"  # of a plugin that was given as a file


def load_plugin(path: Path) -> None:
    path = path.expanduser().resolve()
    if path.suffix != ".py" or not path.is_file():
        raise UsageError(f"{path}: A plugin must be a Python file that exists and ends in .py.")
    # Named by its path, so that a plugin called `signal.py` hides no other module.
    name = f"{MODULE_PREFIX}{digest_of(os.fsencode(path))}"
    source = Source(str(path), path.read_bytes())
    sys.modules[name] = module = module_from_spec(source.spec(name))
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    with _naming(str(path)):
        source.exec_module(module)
    if not any(value is stage for value in vars(module).values() for stage in declared.values()):
        raise UsageError(f"{path} declares no stage. Put @imgpipe.stage above a typed function.")


@cache
def load_installed_plugins() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _naming(entry.value):
            entry.load()


@contextmanager
def _naming(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise UsageError(f"Cannot load the plugin {describe_fault(error, plugin)}") from error
