"""The voxels of a store. They go through TensorStore, which decodes on several threads without the GIL."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from imgpipe.chunks import Box
from imgpipe.errors import DataError, naming

_SYSTEM_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EFBIG
_PREAMBLE = re.compile(r'^[A-Z_]+: (Error opening "\w+" driver: )?(Error reading local file ".*?": )?')


@dataclass(frozen=True)
class ZarrArray:
    """It can be sent to a worker, which opens it again."""

    path: Path
    is_version_3: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        return ZarrArray, (self.path, self.is_version_3)

    @cached_property
    def store(self) -> Any:
        return self._opened()

    def create(self, metadata: dict[str, Any]) -> None:
        self._opened(metadata=metadata, create=True)

    def read(self, box: Box) -> np.ndarray:
        with naming(self.path), _plain_errors():
            return self.store[box].read().result()

    def write(self, box: Box, piece: np.ndarray) -> None:
        with _plain_errors():
            self.store[box].write(piece, can_reference_source_data_indefinitely=True).result()

    def _opened(self, **more: Any) -> Any:
        import tensorstore

        place = {"driver": "file", "path": f"{self.path.resolve()}/", "file_io_sync": False}
        with _plain_errors():
            return tensorstore.open(
                {"driver": "zarr3" if self.is_version_3 else "zarr", "kvstore": place, **more}
            ).result()


@contextmanager
def _plain_errors() -> Iterator[None]:
    """TensorStore raises ValueError for everything, with its whole specification after the cause."""
    try:
        yield
    except (ValueError, IndexError) as error:
        for number in _SYSTEM_FAULTS:
            if os.strerror(number) in str(error):
                raise OSError(number, os.strerror(number)) from None
        cause = _PREAMBLE.sub("", str(error).partition(" [")[0])[:160]
        raise DataError(f"It is damaged, or uses a part of Zarr that cannot be read ({cause}).") from None
