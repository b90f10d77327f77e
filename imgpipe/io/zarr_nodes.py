"""The groups and arrays of a Zarr, from its JSON files. It stands outside `zarr`, which is slow to import."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from imgpipe.errors import DataError

MARKS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_MOST_BYTES = 64 << 20
_NOT_IMAGES = ("OME", "labels", "tables")
_MOST_DEPTH = 8


def is_node(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in MARKS)


@dataclass(frozen=True)
class Node:
    path: Path

    @property
    def is_version_3(self) -> bool:
        return (self.path / "zarr.json").is_file()

    @cached_property
    def _document(self) -> dict[str, Any]:
        if self.is_version_3:
            return self._load("zarr.json")
        kind = "array" if (self.path / ".zarray").is_file() else "group"
        return {
            "node_type": kind,
            "attributes": self._load(".zattrs") if (self.path / ".zattrs").is_file() else {},
        }

    @property
    def is_array(self) -> bool:
        return self._document["node_type"] == "array"

    @property
    def attributes(self) -> dict[str, Any]:
        """With those of OME-Zarr 0.5 at the top, where 0.4 has them."""
        own = self._document.get("attributes") or {}
        return own | own.get("ome", {})

    @property
    def axis_names(self) -> list[str]:
        return self._document.get("dimension_names") or self.attributes.get("_ARRAY_DIMENSIONS") or []

    def below(self, relative: str) -> Node:
        if Path(relative).is_absolute() or ".." in Path(relative).parts:
            raise DataError(f"Its metadata points outside it, to '{relative}'.")
        if not is_node(self.path / relative):
            raise DataError(f"Its metadata names the array '{relative}', which is missing.")
        return Node(self.path / relative)

    def children(self) -> list[Node]:
        folders = sorted(each for each in self.path.iterdir() if each.name not in _NOT_IMAGES)
        return [Node(folder) for folder in folders if folder.is_dir() and is_node(folder)]

    def image(self) -> Node | None:
        """Itself, or the only image that it holds, as where bioformats2raw converted one."""
        node = self
        for _ in range(_MOST_DEPTH):
            if node.is_array or "multiscales" in node.attributes:
                return node
            if len(children := node.children()) != 1:
                break
            node = children[0]
        return None

    def _load(self, name: str) -> dict[str, Any]:
        if (self.path / name).stat().st_size > _MOST_BYTES:
            raise DataError(f"Its {name} is over {_MOST_BYTES >> 20} MiB, which is the limit.")
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (ValueError, TypeError, RecursionError) as error:
            raise DataError(f"Its {name} is damaged ({error}).") from None
