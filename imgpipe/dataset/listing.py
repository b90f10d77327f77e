"""The images under a folder or a glob, each named by its path below that root."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from imgpipe import io
from imgpipe.errors import UsageError

MAX_DEPTH = 64
Named = tuple[str, Path]


def is_glob(path: Path) -> bool:
    return glob.has_magic(str(path)) and not path.exists()


def images_matching(pattern: Path, skip: Callable[[Path], bool], stacks: bool = False) -> Iterator[Named]:
    root = Path(*takewhile(lambda part: not glob.has_magic(part), pattern.parts))
    while (deeper := root / pattern.parts[len(root.parts)]).is_dir():  # brackets in a real folder's name
        root = deeper
    matches = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207 - omits hidden files
    walked: set[Path] = set()
    for match in sorted(map(Path, matches)):
        path = root / match
        if any(part in walked or skip(root / part) for part in match.parents[:-1]):
            continue
        if path.is_dir():
            walked.add(match)
            yield from () if skip(path) else _walk(path, f"{match.as_posix()}/", skip, (), stacks)
        elif io.is_image(path) or (stacks and io.is_stack(path)):
            yield match.with_name(io.stem(path)).as_posix(), path


def images_under(folder: Path, skip: Callable[[Path], bool], stacks: bool = False) -> Iterator[Named]:
    """A Zarr or a folder of DICOM files is one image.

    With `stacks`, so is a folder of pictures, and only stacks count. Hidden files, and folders to
    `skip`, are left out.
    """
    return _walk(folder, "", skip, (), stacks)


def _walk(
    folder: Path, prefix: str, skip: Callable[[Path], bool], above: tuple[Path, ...], stacks: bool
) -> Iterator[Named]:
    if (real := folder.resolve()) in above:  # a link back up the tree
        return
    if len(above) > MAX_DEPTH:
        raise UsageError(f"{folder} is nested more than {MAX_DEPTH} folders deep.")
    try:
        if io.is_zarr(folder) and not io.holds_several_images(folder):
            yield prefix.removesuffix(f"{folder.name}/") + io.stem(folder), folder
            return
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing if entry.name[0] != ".")
        is_one = stacks and io.is_stack(folder)
    except OSError:  # reading it will say why, in that case's row
        is_one = True
    if is_one:
        yield prefix[:-1] or io.stem(folder), folder
        return
    slices, images = 0, []
    for name, is_folder in entries:
        path = folder / name
        if is_folder:
            yield from () if skip(path) else _walk(path, f"{prefix}{name}/", skip, (*above, real), stacks)
        elif stacks:
            images += [(prefix + io.stem(path), path)] * io.is_stack(path)
        elif io.is_dicom(path):
            slices += 1
        elif io.is_image(path):
            images.append((prefix + io.stem(path), path))
    if slices:
        yield prefix[:-1] or io.stem(folder), folder
    if slices <= len(images):  # or else they are previews and conversions of the series
        yield from images


def without_repeats(images: Iterable[Named]) -> Iterator[Named]:
    """A header and its voxels are one image, and so is a file that was named twice."""
    first: dict[str, Path] = {}
    for name, path in images:
        if name not in first or io.files_of(first[name])[:1] != io.files_of(path)[:1]:
            first[name] = path
            yield name, path
