"""OME-Zarr 0.4 and 0.5, and plain Zarr arrays. It is written as OME-Zarr 0.5."""

from imgpipe.files import files_under as files
from imgpipe.io.zarr.reading import read
from imgpipe.io.zarr.writing import write

__all__ = ["files", "read", "write"]
