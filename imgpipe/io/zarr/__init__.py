"""OME-Zarr 0.4 and 0.5, and plain Zarr arrays. It is written as OME-Zarr 0.5."""

from imgpipe.files import files_under as files
from imgpipe.io.formats import Format
from imgpipe.io.zarr.reading import read
from imgpipe.io.zarr.writing import write

FORMAT = Format(suffixes=(".ome.zarr", ".zarr"), results=".ome.zarr", lazy=True)
__all__ = ["files", "read", "write"]
