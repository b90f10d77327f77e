"""Fast YAML pipelines for medical and scientific images, on CPU and GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Image",
    "ImgpipeError",
    "ImgpipeWarning",
    "Labels",
    "Length",
    "Mask",
    "Memberships",
    "Table",
    "batch",
    "ops",
    "read",
    "run",
    "stage",
    "swarm",
    "tune",
    "view",
    "write",
]

if TYPE_CHECKING:
    from imgpipe import ops, swarm
    from imgpipe.cohort import batch
    from imgpipe.engine import run
    from imgpipe.errors import ImgpipeError, ImgpipeWarning
    from imgpipe.io import read, write
    from imgpipe.stages import stage
    from imgpipe.tuning import tune
    from imgpipe.values import Image, Labels, Length, Mask, Memberships, Table
    from imgpipe.viewer import view

# Loaded on first use, so that `imgpipe --help` does not wait for NumPy.
_HOMES = {
    "Image": "values",
    "ImgpipeError": "errors",
    "ImgpipeWarning": "errors",
    "Labels": "values",
    "Length": "values",
    "Mask": "values",
    "Memberships": "values",
    "Table": "values",
    "batch": "cohort",
    "read": "io",
    "run": "engine",
    "stage": "stages",
    "tune": "tuning",
    "view": "viewer",
    "write": "io",
}


def __getattr__(name: str) -> Any:
    if name in ("ops", "swarm"):
        return import_module(f"imgpipe.{name}")
    if name in _HOMES:
        return getattr(import_module(f"imgpipe.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'imgpipe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
