"""Clear the way for new files, and lose nothing that cannot be made again."""

import itertools
import os
from collections.abc import Callable, Collection
from pathlib import Path

from imgpipe.results.folder import PREVIOUS
from imgpipe.results.stamps import Stamps, same, stamp_file


def clear_way(
    place: Callable[[str], Path],
    written: Stamps,
    planned: Collection[str],
    stale: Collection[str],
    folder: Path,
) -> list[str]:
    """Set aside the `stale` files, and those in the way that are not as written, each with a notice."""
    foreign = _not_as_written(place, written, planned)
    if not (foreign or stale):
        return []
    kept = set_aside([place(name) for name in dict.fromkeys([*foreign, *stale])], folder)
    return [f"{place(name)} was not as imgpipe wrote it. It is now in {kept}." for name in foreign]


def _not_as_written(place: Callable[[str], Path], written: Stamps, planned: Collection[str]) -> list[str]:
    """The files in the way that someone else made or changed. One without a stamp was being written."""

    def is_foreign(name: str) -> bool:
        if name not in written:
            return os.path.lexists(place(name))
        known = written[name]
        return known is not None and place(name).exists() and not same(stamp_file(place(name), known), known)

    return list(filter(is_foreign, dict.fromkeys([*planned, *written])))


def set_aside(files: Collection[Path], folder: Path) -> Path:
    """Move them to `previous` in that folder, or to `previous/2` and so on if that has one of the names."""
    numbered = (folder / PREVIOUS / str(number) for number in itertools.count(2))
    free = next(
        each
        for each in itertools.chain([folder / PREVIOUS], numbered)
        if not any(os.path.lexists(each / file.name) for file in files)
    )
    free.mkdir(parents=True, exist_ok=True)
    for file in files:
        file.rename(free / file.name)
    return free
