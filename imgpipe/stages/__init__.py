"""The stages that pipelines can use. Each is one typed function, here or in a plugin."""

import pkgutil
from importlib import import_module

from imgpipe.errors import UsageError, suggest
from imgpipe.stages.declare import Stage, declared, stage
from imgpipe.stages.plugins import load_installed_plugins, load_plugin
from imgpipe.stages.ports import Port

__all__ = ["Port", "Stage", "all_stages", "find_stage", "load_plugin", "stage", "stage_named"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def all_stages() -> dict[str, Stage]:
    load_installed_plugins()
    return dict(sorted(declared.items()))


def stage_named(name: str) -> Stage | None:
    """Installed plugins load only when they may be needed, since finding them is slow."""
    return declared.get(name) or all_stages().get(name)


def find_stage(name: str) -> Stage:
    if found := stage_named(name):
        return found
    raise UsageError(f"Unknown stage '{name}'. {suggest(name, all_stages())}")
