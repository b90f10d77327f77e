"""Images that can feed a pipeline, and where they came from."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from imgpipe import io
from imgpipe.compute.memory import available_memory
from imgpipe.errors import DataError
from imgpipe.io.selecting import EVERYTHING, Selection
from imgpipe.values import Image, Kind
from imgpipe.values.conform import as_kind

_NAMED_AS_LABELS = re.compile(r"(^|[\W_])([ad]?seg|masks?|labels?|truth)$", re.IGNORECASE)


class Source:
    """It never changes, so its identity stands for its voxels. They are fetched on first use."""

    def __init__(
        self,
        name: str,
        fetch: Callable[[], Image],
        path: Path | None = None,
        options: tuple[str, ...] = (),
        coarser: Sequence[Image] = (),
    ) -> None:
        self.name, self._fetch = name, fetch
        self.path, self.options = path, options  # with which `imgpipe run` reads the same voxels
        self.coarser = coarser  # the further levels of its file's pyramid

    @cached_property
    def image(self) -> Image:
        return self._fetch()

    @property
    def is_lazy(self) -> bool:
        return isinstance(fetched := vars(self).get("image"), Image) and fetched.is_lazy

    @classmethod
    def of(cls, name: str, image: Image, path: Path | None = None, options: tuple[str, ...] = ()) -> Source:
        return cls(name, lambda: image, path, options)

    @classmethod
    def opened(cls, path: Path, selection: Selection = EVERYTHING) -> Source:
        """A Zarr stays lazy, and so does any file that is too large for memory."""
        image = io.read(path, lazy=True, **selection.chosen())
        if not io.is_zarr(path) and image.data.nbytes < available_memory() / 2:
            image = image.loaded()
        coarser = []
        for level, factors in enumerate(image.pyramid, start=(selection.level or 0) + 1):
            data = io.read(path, lazy=True, **selection._replace(level=level).chosen()).data
            scales = np.append(factors, np.ones(4 - len(factors)))
            coarser.append(
                replace(
                    image, data=data[(None,) * (image.data.ndim - data.ndim)], affine=image.affine * scales
                )
            )
        options = tuple(
            word for name, value in selection.chosen().items() for word in (f"--{name}", str(value))
        )
        return cls(io.stem(path), lambda: image, path, options, coarser)

    @classmethod
    def read(cls, path: Path) -> Source:
        source = cls.opened(path)
        image = source.image
        if _NAMED_AS_LABELS.search(io.stem(path)) and image.kind == "intensity" and not image.leading_axis:
            with suppress(DataError):
                as_shown(image, "labels")
                return source.showing(image.with_data(image.data, "labels"))
        return source

    def showing(self, image: Image) -> Source:
        """The same file's voxels, as another kind."""
        return Source(self.name, lambda: image, self.path, self.options, self.coarser)

    def volume(self, number: int) -> Source:
        options = (*self.options, "--volume", str(number))
        coarser = [each.pick(number) for each in self.coarser]
        return Source(self.name, lambda: self.image.pick(number), self.path, options, coarser)


def as_shown(image: Image, kind: Kind) -> Image:
    """Checking a lazy image's values would read it whole, so those are only converted."""
    if image.is_lazy and image.data.dtype.kind == "f" and kind in ("mask", "labels"):
        image = image.with_data(image.data > 0 if kind == "mask" else np.rint(image.data).astype(np.int32))
    return as_kind(image, kind)
