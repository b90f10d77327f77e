"""Images that can feed a pipeline, and where they came from."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from imgpipe import io
from imgpipe.errors import DataError
from imgpipe.values import Image
from imgpipe.values.conform import as_kind

_NAMED_AS_LABELS = re.compile(r"(^|[\W_])([ad]?seg|masks?|labels?|truth)$", re.IGNORECASE)


class Source:
    """It never changes, so its identity stands for its voxels. They are fetched on first use."""

    def __init__(
        self, name: str, fetch: Callable[[], Image], path: Path | None = None, options: tuple[str, ...] = ()
    ) -> None:
        self.name, self._fetch = name, fetch
        self.path, self.options = path, options  # with which `imgpipe run` reads the same voxels

    @cached_property
    def image(self) -> Image:
        return self._fetch()

    @classmethod
    def of(cls, name: str, image: Image, path: Path | None = None, options: tuple[str, ...] = ()) -> Source:
        return cls(name, lambda: image, path, options)

    @classmethod
    def read(cls, path: Path) -> Source:
        image = io.read(path)
        if _NAMED_AS_LABELS.search(io.stem(path)) and image.kind == "intensity" and not image.leading_axis:
            with suppress(DataError):
                as_kind(image, "labels")
                return cls.of(io.stem(path), image.with_data(image.data, "labels"), path)
        return cls.of(io.stem(path), image, path)

    def volume(self, number: int) -> Source:
        options = *self.options, "--volume", str(number)
        return Source(self.name, lambda: self.image.pick(number), self.path, options)
