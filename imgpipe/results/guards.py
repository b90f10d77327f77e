"""What a run refuses to start on, before it writes anything."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from imgpipe import io
from imgpipe.dataset.case import Case, folder_name
from imgpipe.errors import UsageError
from imgpipe.files import LEDGER_FILE, RECORD_FILE
from imgpipe.results.folder import PICTURE_FILE, PREVIOUS, OutputFolder, is_same_part
from imgpipe.results.record import Record
from imgpipe.results.stamps import same, stamp_image


def check_names(folder: OutputFolder, cases: Sequence[Case]) -> None:
    """Each case needs a folder of its own, also on a disk that ignores letter case."""
    owners: dict[str, Case] = {}
    for case in cases:
        other = owners.setdefault(folder_name(case.name).casefold(), case)
        if other is not case:
            advice = "Rename one, or run them into different folders."
            if case.scan.parent != other.scan.parent and (not case.origin or case.origin != other.origin):
                advice = (
                    "Name the folder above both, or quote the glob, and their folders will tell them apart."
                )
            raise UsageError(f"{other.scan} and {case.scan} would both be the case '{case.name}'. {advice}")
    shared = {name.casefold() for name in (*folder.shared_files, LEDGER_FILE)}
    for key, case in owners.items():
        parts = key.split("/")
        if not case.name or parts[0] in shared:
            raise UsageError(f"{case.scan}: '{case.name}' cannot name a case's folder. Rename it.")
        for depth in range(1, len(parts)):
            outer = owners.get("/".join(parts[:depth]))
            if outer and parts[depth] in (PREVIOUS, *map(str.casefold, _written_for(folder, outer))):
                raise UsageError(
                    f"The case '{case.name}' would lie among the files of '{outer.name}'. Rename one."
                )


def check_inputs_are_safe(cases: Sequence[Case], at_risk: Iterable[Path]) -> None:
    """`at_risk` is the files that the run may replace or move, and the folders that it writes in."""
    present = {identity: path for path in at_risk if (identity := _identity(path))}
    if not present:
        return
    inputs = {Path(path) for case in cases for path in case.inputs.values()}
    for source in inputs | {Path(case.origin) for case in cases if case.origin}:
        stores = [parent for parent in source.parents if parent.suffix == ".zarr"]
        for file in (source, *stores, *(io.files_of(source) if source.is_file() else ())):
            target = present.get(_identity(file) or (0, 0))
            if target and (target.is_file() or source in inputs):
                raise UsageError(f"The input {target} would be overwritten. Choose another output folder.")


def check_outside_inputs(folder: OutputFolder, cases: Sequence[Case]) -> None:
    out = folder.path.resolve()
    around = {
        identity for parent in (out, *out.parents) if io.is_zarr(parent) and (identity := _identity(parent))
    }
    for path in (Path(path) for case in cases for path in case.inputs.values()) if around else ():
        if _identity(path) in around:
            raise UsageError(f"{folder.path} lies inside the input {path}. Choose another output folder.")


def targets_of(folder: OutputFolder, case: Case, earlier: Record | None) -> list[Path]:
    """The files that running a case may replace or move."""
    names = dict.fromkeys([*_written_for(folder, case), *(earlier.files if earlier else ())])
    return [folder.place(case.name, name) for name in names]


def refuse_if_present(paths: Iterable[Path]) -> None:
    for path in paths:
        if _identity(path):
            raise UsageError(f"imgpipe did not write {path}, and will not replace it. Choose another folder.")


def check_same_scan(folder: OutputFolder, case: Case, earlier: Record) -> None:
    """Two scans from different places can have one name."""
    name, old = next(iter(earlier.inputs.items()))
    if not is_same_part(earlier, case):
        other = f"another volume of {old}"
    elif is_other_scan(earlier, case) and stamp_image(old, earlier.input_stamps.get(name)):
        other = f"another scan, {old}"
    else:
        return
    raise UsageError(
        f"{folder.case_folder(case.name)} holds the results of {other}. Choose another output folder."
    )


def is_other_scan(earlier: Record, case: Case) -> bool:
    """A scan that has changed in place is still the same scan, and so is one that has moved."""
    name, old = next(iter(earlier.inputs.items()))
    return Path(old).resolve() != case.scan.resolve() and not same(
        stamp_image(str(case.scan)), earlier.input_stamps.get(name)
    )


def _written_for(folder: OutputFolder, case: Case) -> list[str]:
    return [*dict.fromkeys([*folder.file_names(case), *folder.names_as_zarr()]), PICTURE_FILE, RECORD_FILE]


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino
