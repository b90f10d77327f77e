"""`cohort.json`: the cases that an output folder holds, and the shared files that imgpipe wrote there."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from imgpipe import __version__
from imgpipe.dataset import Case
from imgpipe.errors import UsageError, notice
from imgpipe.files import LEDGER_FILE, remove_partial_files
from imgpipe.results.documents import load_document, save_document
from imgpipe.results.folder import OutputFolder
from imgpipe.results.setting_aside import clear_way
from imgpipe.results.stamps import Stamps, same, stamp_file, stamps_from


@dataclass
class Ledger:
    """Change it only while holding `ledger_lock`."""

    folder: OutputFolder
    cases: dict[str, list[str]] = field(default_factory=dict)  # by their folder, glob or manifest
    files: Stamps = field(default_factory=dict)
    summary: str = ""  # a digest of what those files show

    @classmethod
    def load(cls, folder: OutputFolder) -> Ledger | None:
        document = load_document(folder.records / LEDGER_FILE)
        with suppress(LookupError, TypeError, AttributeError):
            return cls(folder, dict(document["cases"]), stamps_from(document["files"]), document["summary"])
        return None

    def save(self) -> None:
        entries = {"cases": self.cases, "files": self.files, "summary": self.summary}
        save_document(self.folder.records / LEDGER_FILE, {"versions": {"imgpipe": __version__}, **entries})

    def origins(self) -> dict[str, str]:
        """By case."""
        return {name: origin for origin, names in self.cases.items() for name in names}

    def enrol(self, cases: Sequence[Case]) -> bool:
        """A case that its folder, glob or manifest no longer lists leaves. True if anything changed."""
        relisted = {case.origin for case in cases} - {""}
        before = self.origins()
        after = {name: origin for name, origin in before.items() if origin not in relisted}
        # Rerunning one file of a folder leaves it that folder's.
        after |= {case.name: case.origin or after.get(case.name, "") for case in cases}
        self.cases = {}
        for name in sorted(after):
            self.cases.setdefault(after[name], []).append(name)
        return after != before

    def is_whole(self) -> bool:
        return list(self.files) == self.folder.shared_files and all(
            known and same(stamp_file(self._place(name), known), known) for name, known in self.files.items()
        )

    def withdraw_files(self) -> None:
        """Take the tables and the report away, since they are about to be stale."""
        planned = self.folder.shared_files
        stale = [name for name in self.files if name not in planned and self._place(name).exists()]
        for text in clear_way(self._place, self.files, planned, stale, self.folder.records):
            notice(text)
        for name in planned:
            self._place(name).unlink(missing_ok=True)
        self.files, self.summary = {}, ""

    @contextmanager
    def writing_files(self, summary: str) -> Iterator[None]:
        self.withdraw_files()
        remove_partial_files([self.folder.records / LEDGER_FILE, *map(self._place, self.folder.shared_files)])
        self.files = dict.fromkeys(self.folder.shared_files)
        self.save()
        yield
        self.files, self.summary = {name: stamp_file(self._place(name)) for name in self.files}, summary
        self.save()

    def _place(self, name: str) -> Path:
        return self.folder.path / name


def ledger_lock(folder: OutputFolder) -> FileLock:
    return FileLock(folder.locks / "ledger")


@contextmanager
def sharing(folder: OutputFolder) -> Iterator[Path]:
    """Runs can share a folder only if they agree on the results. Yields a file that marks this one."""
    mine = FileLock(folder.locks / f"run-{folder.recipe.digest}-{os.urandom(8).hex()}")
    with ledger_lock(folder):
        for mark in folder.locks.glob("run-*"):
            try:
                with FileLock(mark, timeout=0):
                    pass
                mark.unlink(missing_ok=True)  # of a run that was killed
            except Timeout:
                if folder.recipe.digest not in mark.name:
                    raise UsageError(
                        f"A run with another pipeline or other settings is writing to {folder.path}. "
                        "Wait for it, or choose another output folder."
                    ) from None
        mine.acquire()
    try:
        yield Path(mine.lock_file)
    finally:
        mine.release()
        Path(mine.lock_file).unlink(missing_ok=True)
