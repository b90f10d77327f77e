"""What flows between stages."""

from typing import TypeAlias

from imgpipe.values.image import KINDS, Frame, Image, Kind, Labels, Mask, Memberships
from imgpipe.values.table import Table

Value: TypeAlias = Image | Table

__all__ = ["KINDS", "Frame", "Image", "Kind", "Labels", "Mask", "Memberships", "Table", "Value"]
