"""Fast YAML pipelines for medical and scientific images, on CPU and GPU."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Floats",
    "Image",
    "ImgpipeError",
    "ImgpipeWarning",
    "Ints",
    "Labels",
    "Length",
    "Mask",
    "Memberships",
    "Model",
    "Stack",
    "Table",
    "batch",
    "bulk",
    "kernel",
    "ops",
    "read",
    "read_model",
    "run",
    "samples",
    "split_across",
    "stack_of",
    "stage",
    "swarm",
    "tune",
    "view",
    "write",
]

if TYPE_CHECKING:
    from imgpipe import ops, samples, swarm
    from imgpipe.cohort import batch
    from imgpipe.compute.language import Floats, Ints
    from imgpipe.dialect import bulk, kernel
    from imgpipe.engine import run
    from imgpipe.engine.splitting import split_across
    from imgpipe.errors import ImgpipeError, ImgpipeWarning
    from imgpipe.io import read, read_model, write
    from imgpipe.stages import stage
    from imgpipe.tuning import tune
    from imgpipe.values import Image, Labels, Length, Mask, Memberships, Model, Stack, Table
    from imgpipe.values.stacks import stack_of
    from imgpipe.viewer import view

# Loaded on first use, so that `imgpipe --help` does not wait for NumPy.
_HOMES = {
    "Floats": "compute.language",
    "Image": "values",
    "ImgpipeError": "errors",
    "ImgpipeWarning": "errors",
    "Ints": "compute.language",
    "Labels": "values",
    "Length": "values",
    "Mask": "values",
    "Memberships": "values",
    "Model": "values",
    "Stack": "values",
    "Table": "values",
    "batch": "cohort",
    "bulk": "dialect",
    "kernel": "dialect",
    "read": "io",
    "read_model": "io",
    "run": "engine",
    "split_across": "engine.splitting",
    "stack_of": "values.stacks",
    "stage": "stages",
    "tune": "tuning",
    "view": "viewer",
    "write": "io",
}


def __getattr__(name: str) -> Any:
    if name in ("ops", "samples", "swarm"):
        return import_module(f"imgpipe.{name}")
    if name in _HOMES:
        return getattr(import_module(f"imgpipe.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'imgpipe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


if "IPython" in sys.modules:
    import_module("imgpipe.notebook").register()
