"""Write one case's files, so that a crash at any moment leaves nothing that passes for a result."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import Timeout

from imgpipe import io
from imgpipe.dataset import Case
from imgpipe.errors import explain
from imgpipe.files import RECORD_FILE, atomic_write, remove, remove_partial_files, write_text
from imgpipe.results.folder import PICTURE_FILE, OutputFolder
from imgpipe.results.guards import is_other_scan
from imgpipe.results.record import Record
from imgpipe.results.setting_aside import clear_way, set_aside
from imgpipe.results.stamps import stamp_file
from imgpipe.results.tables import write_table
from imgpipe.values import Image, Model, Table, Value

Content = Value | str | bytes
_MANY_ROWS = 10_000


class CaseWriter:
    """Use it while holding the case's lock."""

    def __init__(self, folder: OutputFolder, case: Case, earlier: Record | None, notices: list[str]) -> None:
        self._case, self._earlier = case, earlier
        self._home, self._place = folder.case_folder(case.name), partial(folder.place, case.name)
        self._notices = notices

    def write(self, record: Record, contents: Mapping[str, Content]) -> None:
        """If one file cannot be written, the case fails, and keeps none of the new ones."""
        self._clear_way(list(contents))
        # Until the real record replaces it, this claims the files, but not that they are whole.
        claim = replace(record, status="unfinished", files=dict.fromkeys(contents), tables={}, figures={})
        claim.save(self._home)
        try:
            self._write_all(record, contents)
        except Exception as error:
            record.fail(explain(error))
            for name in record.files:
                remove(self._place(name))
            record.files = {}
            if older := [path for path in map(self._place, contents) if path.exists()]:
                set_aside(older, self._home)

    def _write_all(self, record: Record, contents: Mapping[str, Content]) -> None:
        """Python spells out a long table while other cores compress the images."""

        def write(name: str) -> None:
            _write(self._place(name), contents[name], record.case)
            record.files[name] = stamp_file(self._place(name))

        long = [name for name, each in contents.items() if isinstance(each, Table) and len(each) > _MANY_ROWS]
        with ThreadPoolExecutor(1) as pool:
            tables = pool.map(write, long)
            for name in contents:
                if name not in long:
                    write(name)
            list(tables)
        record.files = {name: record.files[name] for name in contents}

    def _clear_way(self, planned: list[str]) -> None:
        if self._home.exists():
            _remove_partial_files(self._place, self._earlier)
        for parent in {self._home, *(self._place(name).parent for name in planned)}:
            parent.mkdir(parents=True, exist_ok=True)
        earlier = self._earlier
        written = earlier.files if earlier else {}
        stale = [name for name in written if name not in planned and os.path.lexists(self._place(name))]
        if earlier and earlier.succeeded and is_other_scan(earlier, self._case):
            stale = [name for name in written if os.path.lexists(self._place(name))]
        if earlier and earlier.succeeded and stale:  # its record says what made them
            stale += [name for name in (PICTURE_FILE, RECORD_FILE) if self._place(name).exists()]
        in_the_way = planned if earlier else [*planned, RECORD_FILE]
        self._notices += clear_way(self._place, written, in_the_way, stale, self._home)


def tidy(folder: OutputFolder, case: str) -> None:
    """Remove what a case left if it was stopped while writing."""
    with suppress(OSError, Timeout):
        if folder.case_folder(case).exists():
            with folder.lock(case).acquire(timeout=0):
                _remove_partial_files(partial(folder.place, case), folder.load(case))


def _remove_partial_files(place: Callable[[str], Path], record: Record | None) -> None:
    remove_partial_files([place(name) for name in (*(record.files if record else ()), RECORD_FILE)])


def _write(path: Path, content: Content, case: str) -> None:
    if isinstance(content, Image | Model):
        io.write(content, path)
    elif isinstance(content, Table):
        write_table(path, content, case)
    elif isinstance(content, str):
        write_text(path, content)
    else:
        with atomic_write(path) as stream:
            stream.write(content)
