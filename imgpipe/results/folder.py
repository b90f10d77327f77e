"""The output folder: where each result goes, and whether it is still current."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from filelock import BaseFileLock, FileLock

from imgpipe import io
from imgpipe.dataset.case import Case, folder_name
from imgpipe.results.recipe import Recipe
from imgpipe.results.record import Record
from imgpipe.results.stamps import Stamp, Stamps, same, stamp_file, stamp_image
from imgpipe.values import Image, Value

PICTURE_FILE = "overlay.jpg"
REPORT_FILE = "report.html"
CASES_FILE = "cases.csv"
_MOST_VOXELS_LOADED = 1 << 26
PREVIOUS = "previous"
_SUFFIXES = {"table": ".csv", "stack": ".npz", "model": ".npz"}


class OutputFolder:
    """A subclass can name, place and convert the images in its own way."""

    def __init__(self, path: Path, recipe: Recipe) -> None:
        self.path = path  # of the cohort's tables and report
        self.records = path  # of the ledger and the cases' folders
        self.recipe = recipe

    @property
    def shared_files(self) -> list[str]:
        return [CASES_FILE, REPORT_FILE, *map(table_file, self.recipe.tables)]

    @property
    def locks(self) -> Path:
        return self.records / ".locks"

    def lock(self, name: str) -> BaseFileLock:
        """The system releases it if its process dies."""
        return FileLock(self.locks / hashlib.sha256(ascii(name.casefold()).encode()).hexdigest()[:32])

    def case_folder(self, case: str) -> Path:
        return self.records / folder_name(case)

    def place(self, case: str, file: str) -> Path:
        return self.records / f"{folder_name(case)}/{file}"

    def file_names(self, case: Case) -> list[str]:
        return self._names(".npz" if self.recipe.pipeline.takes_stacks else io.result_suffix(case.scan))

    def names_as_zarr(self) -> list[str]:
        """Those of results too large to be written from memory."""
        return self._names(io.ZARR_SUFFIX)

    def _names(self, usual: str) -> list[str]:
        return [name + _SUFFIXES.get(link.kind, usual) for name, link in self.recipe.pipeline.outputs.items()]

    def contents(self, case: Case, outputs: Mapping[str, Value]) -> Mapping[str, Value | str]:
        """What goes in each of the case's files."""
        lazy = [value for value in outputs.values() if isinstance(value, Image) and value.is_lazy]
        is_large = any(image.data.size > _MOST_VOXELS_LOADED for image in lazy)
        return dict(
            zip(self.names_as_zarr() if is_large else self.file_names(case), outputs.values(), strict=True)
        )

    def load(self, case: str) -> Record | None:
        return Record.load(self.case_folder(case))

    def current(self, case: Case) -> Record | None:
        """Its record, whether it succeeded or failed, unless that is stale."""
        record = self.load(case.name)
        return record and self.restamped(record, case)

    def restamped(self, record: Record, case: Case | None = None) -> Record | None:
        """The record with today's paths and stamps, or None if it is stale. The same object if nothing moved.

        Without a case, it is judged against the files that it names.
        """
        if record.status == "unfinished" or not self.recipe.made(record):
            return None
        if case and not (record.case == case.name and is_same_part(record, case)):
            return None
        paths = dict(case.inputs) if case else record.inputs
        if paths.keys() != record.input_stamps.keys():
            return None
        inputs = {name: stamp_image(path, known_stamp(record, name, path)) for name, path in paths.items()}
        if not _all_same(inputs, record.input_stamps):
            return None
        files = {
            name: stamp_file(self.place(record.case, name), known) for name, known in record.files.items()
        }
        if not _all_same(files, record.files):
            return None
        if (paths, inputs, files) == (record.inputs, record.input_stamps, record.files):
            return record
        return replace(record, inputs=paths, input_stamps=inputs, files=files)


def table_file(output: str) -> str:
    return output + _SUFFIXES["table"]


def is_same_part(record: Record, case: Case) -> bool:
    """Whether both are of the same volume, channel, level and time point of their file."""
    recorded, wanted = (each.time_point and each.time_point[0] for each in (record, case))
    return (record.volume, record.selection, recorded) == (case.volume, case.selection.chosen(), wanted)


def known_stamp(record: Record | None, name: str, path: str) -> Stamp | None:
    """Times say nothing about a file at another path."""
    return record.input_stamps.get(name) if record and record.inputs.get(name) == path else None


def _all_same(found: Stamps, recorded: Stamps) -> bool:
    return found == recorded or all(same(stamp, recorded[name]) for name, stamp in found.items())
