"""What flows between stages."""

from typing import Literal, get_args

from imgpipe.values.image import KINDS, AnyImage, Frame, Image, Kind, Labels, Mask, Memberships, Stack
from imgpipe.values.length import Length
from imgpipe.values.model import Model
from imgpipe.values.table import Table

Value = Image | Table | Model
InputKind = Literal[Kind, "stack", "model"]
INPUT_KINDS: tuple[InputKind, ...] = get_args(InputKind)

__all__ = [
    "INPUT_KINDS",
    "KINDS",
    "AnyImage",
    "Frame",
    "Image",
    "InputKind",
    "Kind",
    "Labels",
    "Length",
    "Mask",
    "Memberships",
    "Model",
    "Stack",
    "Table",
    "Value",
]
