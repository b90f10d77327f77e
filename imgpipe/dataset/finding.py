"""Gather cases from what the user named, and give each its other inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from unicodedata import normalize

from imgpipe import io
from imgpipe.dataset import manifest
from imgpipe.dataset.case import MAX_CASES, Case
from imgpipe.dataset.listing import Named, images_matching, images_under, is_glob, without_repeats
from imgpipe.errors import UsageError, plural
from imgpipe.pipeline import Pipeline

_ENDINGS_OF_TRUTH = ("-truth", "_seg", "_mask", "_masks", "_label", "_labels", "_gt")


def find_cases(
    pipeline: Pipeline,
    sources: Sequence[Path],
    others: Mapping[str, Path],
    volume: int | None = None,
    holds_results: Callable[[Path], bool] = lambda folder: False,
) -> list[Case]:
    """`sources` feed the first input. Each of `others` serves every case, or is a folder paired by name."""
    first = pipeline.first_input
    if not sources or first in others:
        raise UsageError(f"Give the files for '{first}' after the pipeline's name, and not by its own name.")
    pipeline.check_names(others)

    def skip(folder: Path) -> bool:
        return folder in others.values() or holds_results(folder)

    partners = {
        name: _Partners(name, path, pipeline.inputs[name].kind, holds_results)
        for name, path in others.items()
    }
    cases = []
    for name, listed, origin in _listed(pipeline, sources, skip):
        files = dict(listed)
        if both := [key for key in others if key in files]:
            raise UsageError(f"{origin} has a column '{both[0]}', so that input cannot be given again.")
        problems = [
            f"{origin} names no {key} for it." for key in pipeline.required if files.get(key, "") is None
        ]
        for key, partner in partners.items():
            found = partner.candidates(name, files[first])
            files[key] = found[0] if len(found) == 1 else None
            problems += [] if files[key] else [partner.problem(name, found)]
        pipeline.check_given(files)
        inputs = {key: str(path) for key in pipeline.inputs if (path := files.get(key))}
        cases.append(Case(name, inputs, origin, volume, problem=" ".join(problems)))
        if len(cases) > MAX_CASES:
            raise UsageError(f"There are over {MAX_CASES:,} cases. Run them in parts.")
    for key in partners:
        if not any(key in case.inputs for case in cases):
            raise UsageError(f"No case has its {key}. {cases[0].problem}")
    return _without_partners(cases, pipeline, partners)


def _without_partners(cases: list[Case], pipeline: Pipeline, partners: Mapping[str, _Partners]) -> list[Case]:
    """A mask that lies among the scans is no case. A reference scan that serves them all still is."""
    first = pipeline.first_input
    kinds = {name: declared.kind for name, declared in pipeline.inputs.items()}
    apart = [name for name, partner in partners.items() if kinds[name] != kinds[first] or not partner.for_all]
    taken = {case.inputs.get(name) for case in cases for name in apart}
    return [case for case in cases if not case.origin or case.inputs[first] not in taken] or cases


def _listed(
    pipeline: Pipeline, sources: Sequence[Path], skip: Callable[[Path], bool]
) -> Iterator[tuple[str, Mapping[str, Path | None], str]]:
    files: list[Named] = []
    for source in dict.fromkeys(sources):
        origin = str(source)
        if is_glob(source) or source.is_dir():
            search = images_under if source.is_dir() else images_matching
            found = list(without_repeats(search(source, skip, pipeline.takes_stacks)))
            if not found:
                raise UsageError(
                    f"{source}: There is no image {'in it' if source.is_dir() else 'that matches'}."
                )
            yield from ((name, {pipeline.first_input: path}, origin) for name, path in found)
        elif not (source.exists() or source.is_symlink()):
            raise UsageError(f"{source}: No such file.")
        elif source.suffix.lower() in manifest.SUFFIXES:
            rows = manifest.read_manifest(source, list(pipeline.inputs))
            yield from ((name, paths, origin) for name, paths in rows)
        elif source.suffix.lower() in manifest.SPREADSHEETS:
            raise UsageError(f"{source}: A manifest is a text file. Save the sheet as 'CSV UTF-8'.")
        else:
            files.append((io.stem(source), source))
    yield from ((name, {pipeline.first_input: path}, "") for name, path in without_repeats(files))


def _only_model(folder: Path) -> Path:
    """As in the output folder of a pipeline that makes one."""
    found = [
        path for path in sorted(folder.rglob("*.npz")) if "previous" not in path.relative_to(folder).parts
    ]
    if len(found) != 1:
        raise UsageError(f"{folder} holds {plural(len(found), '.npz file')}. Name the model's own.")
    return found[0]


class _Partners:
    """The files of another input."""

    def __init__(self, name: str, path: Path, kind: str, skip: Callable[[Path], bool]) -> None:
        if not path.exists():
            raise UsageError(f"{path}: No such file.")
        if kind == "model" and path.is_dir():
            path = _only_model(path)
        self._name, self._path = name, path
        self._by_case: dict[str, list[Path]] = {}
        for case, file in (
            without_repeats(images_under(path, skip, kind == "stack")) if path.is_dir() else [("", path)]
        ):
            self._by_case.setdefault(normalize("NFC", case), []).append(file)
        self.for_all = list(self._by_case.values()) == [[path]]

    def candidates(self, case: str, scan: Path | None) -> list[Path]:
        if self.for_all:
            return [self._path]
        case = normalize("NFC", case)  # macOS stores an accent apart from its letter
        endings = f"_{self._name}", "", *(_ENDINGS_OF_TRUTH if self._name == "truth" else ())
        named = ([path for path in self._by_case.get(case + end, ()) if path != scan] for end in endings)
        return next(filter(None, named), [])

    def problem(self, case: str, found: Sequence[Path]) -> str:
        if found:
            return f"Both {found[0]} and {found[1]} could be the {self._name} of '{case}'."
        return f"{self._path} has no {self._name} called '{case}' or '{case}_{self._name}'."
