"""What flows between stages."""

from typing import TypeAlias

from imgpipe.values.image import KINDS, AnyImage, Frame, Image, Kind, Labels, Mask, Memberships
from imgpipe.values.length import Length
from imgpipe.values.table import Table

Value: TypeAlias = Image | Table

__all__ = [
    "KINDS",
    "AnyImage",
    "Frame",
    "Image",
    "Kind",
    "Labels",
    "Length",
    "Mask",
    "Memberships",
    "Table",
    "Value",
]
