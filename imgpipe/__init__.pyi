from . import ops, samples, swarm
from .cohort import batch
from .compute.language import Floats, Ints
from .dialect import bulk, kernel
from .engine import run
from .engine.splitting import split_across
from .errors import ImgpipeError, ImgpipeWarning
from .io import read, read_model, write
from .stages import stage
from .tuning import tune
from .values import Image, Labels, Length, Mask, Memberships, Model, Stack, Table
from .values.stacks import stack_of
from .viewer import view

__version__: str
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
