"""The stages that pipelines can use. Each is one typed function in a module of this package."""

import pkgutil
from functools import cache
from importlib import import_module

from imgpipe.errors import UsageError, suggest
from imgpipe.stages.declare import Port, Stage

__all__ = ["Port", "Stage", "all_stages", "find_stage"]


@cache
def all_stages() -> dict[str, Stage]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    found = {
        value.name: value for module in modules for value in vars(module).values() if isinstance(value, Stage)
    }
    return dict(sorted(found.items()))


def find_stage(name: str) -> Stage:
    if name not in all_stages():
        raise UsageError(f"Unknown stage '{name}'. {suggest(name, all_stages())}")
    return all_stages()[name]
