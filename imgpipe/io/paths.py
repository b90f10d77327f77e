"""What a file or a folder holds, found without reading its voxels."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from imgpipe.io.formats import FORMATS, module_of, named_format, suffix_of
from imgpipe.io.zarr_nodes import Node, is_node

SUFFIXES = tuple(suffix for each in FORMATS.values() if not each.stacks for suffix in each.suffixes)
ZARR_SUFFIX = FORMATS["zarr"].results
_DICOM_MARK = 128, b"DICM"


def format_of(path: Path) -> str | None:
    if is_zarr(path):
        return "zarr"
    if path.is_dir():
        return "classes" if not any(dicom_files(path)) and is_stack(path) else "dicom"
    if name := named_format(path):
        return name
    offset, mark = _DICOM_MARK
    with path.open("rb") as stream:
        return "dicom" if stream.read(offset + len(mark))[offset:] == mark else None


def stem(path: Path) -> str:
    """The file's name less its format's suffixes."""
    name, suffix = Path(os.path.abspath(path)).name, suffix_of(path)  # noqa: PTH100 - links keep their names
    return name[: -len(suffix)] if suffix else name


def files_of(path: Path) -> list[Path]:
    """Every file that holds part of this image. The first holds voxels."""
    if is_zarr(path):
        return module_of("zarr").files(path)
    if path.is_dir():
        return list(dicom_files(path)) or module_of("classes").files(path)
    name = named_format(path)
    return module.files(path) if name and hasattr(module := module_of(name), "files") else [path]


def result_suffix(path: Path) -> str:
    """How the images computed from this file are saved."""
    name = "zarr" if is_zarr(path) else None if path.is_dir() else named_format(path)
    return FORMATS[name or "dicom"].results


def dicom_files(folder: Path) -> Iterator[Path]:
    return filter(is_dicom, sorted(folder.iterdir()))


def is_dicom(path: Path) -> bool:
    """By suffix or by content, since scanners often leave the suffix out."""
    if path.name.startswith((".", "DICOMDIR")) or named_format(path) not in (None, "dicom"):
        return False
    with suppress(OSError):
        return path.is_file() and format_of(path) == "dicom"
    return False


def is_image(path: Path) -> bool:
    return suffix_of(path) in SUFFIXES or is_dicom(path)


def is_zarr(path: Path) -> bool:
    return path.is_dir() and (named_format(path) == "zarr" or is_node(path))


def holds_several_images(zarr: Path) -> bool:
    """As a plate does, or any of its rows and wells. If it is damaged, reading it will say so."""
    with suppress(Exception):
        node = Node(zarr)
        image = node.image()
        return (not image or (image != node and is_node(zarr.parent))) and bool(node.children())
    return False


def is_stack(path: Path) -> bool:
    """A file of a stack's format, or a folder with none of those that holds pictures or folders of them."""
    if not path.is_dir():
        return _is_named_as_stack(path)
    return not any(map(_is_named_as_stack, path.iterdir())) and any(module_of("classes").pictures(path, 1))


def _is_named_as_stack(path: Path) -> bool:
    name = named_format(path)
    return name is not None and FORMATS[name].stacks
