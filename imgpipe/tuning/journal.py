"""The scores of past trials, kept beside the tuned pipeline so that a search can resume."""

import time
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ValidationError

from imgpipe import __version__
from imgpipe.errors import UsageError
from imgpipe.files import digest_of, write_text
from imgpipe.pipeline.load import SUFFIXES
from imgpipe.results.documents import load_document, save_document
from imgpipe.tuning.search import Scores

_SAVING_SECONDS = 2


class _Stored(BaseModel):
    written: dict[str, list[str]]  # by suffix, the digests that the results may have
    searches: dict[str, Scores]


class Journal:
    """Scores are filed under a digest of all that decides them, so other searches' are kept as well."""

    def __init__(self, tuned: Path, inputs: Iterable[Path]) -> None:
        if tuned.suffix not in SUFFIXES:
            raise UsageError(f"{tuned}: The tuned pipeline's name must end in .yaml.")
        self.tuned, self.report, self.path = (
            tuned,
            tuned.with_suffix(".html"),
            tuned.with_suffix(".trials.json"),
        )
        try:
            self._stored = _Stored.model_validate(load_document(self.path))
        except ValidationError:
            self._refuse(self.path, "imgpipe did not write it, or it is damaged")
            self._stored = _Stored(written={}, searches={})
        self._saved = time.monotonic()
        if tuned.exists() and any(path.exists() and tuned.samefile(path) for path in inputs):
            self._refuse(tuned, "It is an input of this search")
        self._check_files()

    def scores(self, digest: str) -> Scores:
        return self._stored.searches.setdefault(digest, {})

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        save_document(self.path, {"versions": {"imgpipe": __version__}, **vars(self._stored)})
        self._saved = time.monotonic()

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._saved > _SAVING_SECONDS:
            self.save()

    def write_results(self, pipeline: str, report: str) -> None:
        self._check_files()  # the search may have taken hours
        texts = {self.tuned: pipeline, self.report: report}
        for path, text in texts.items():
            older = [digest_of(path.read_bytes())] if path.exists() else []
            self._stored.written[path.suffix] = [*older, digest_of(text.encode(errors="backslashreplace"))]
        self.save()
        for path, text in texts.items():
            write_text(path, text)

    def _check_files(self) -> None:
        for path in self.tuned, self.report:
            if not (
                path.is_file() and digest_of(path.read_bytes()) in self._stored.written.get(path.suffix, ())
            ):
                self._refuse(path, "imgpipe did not write it, or it has been edited")

    def _refuse(self, path: Path, reason: str) -> None:
        if path.exists():
            raise UsageError(
                f"{path} will not be replaced. {reason}. Move it, or choose another name with -o."
            )
