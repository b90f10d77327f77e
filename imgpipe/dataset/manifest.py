"""A CSV file with a `case` column, and a column of paths for each input."""

import csv
import difflib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from imgpipe.errors import UsageError, visible
from imgpipe.files import absolute

SUFFIXES = (".csv", ".tsv")
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
MAX_BYTES = 256 << 20
_TITLE_ROWS = 50
_CONTROL = re.compile("[\0-\x1f\x7f]")
_DELIMITERS = ",;\t"


def read_manifest(path: Path, inputs: Sequence[str]) -> Iterator[tuple[str, dict[str, Path | None]]]:
    """Each case's name and files. An empty cell gives None, and columns that name no input are ignored."""
    rows = _rows(path)
    line, headings = next(rows)
    columns = _columns(headings, inputs, f"{path}, line {line}")
    lines: dict[str, int] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        if any(cells[len(headings) :]):
            raise UsageError(f"{where}: It has more cells than there are headings. Quote text with commas.")
        given = {name: cells[column] if column < len(cells) else "" for name, column in columns.items()}
        if cells == headings or not any(given.values()):
            continue
        if "\n" in "".join(given.values()):
            raise UsageError(f"{where}: A cell runs over several lines. Is a closing quote missing?")
        if odd := next(filter(_CONTROL.search, given.values()), None):
            raise UsageError(f"{where}: '{visible(odd[:100])}' holds a control character. Remove it.")
        if not (case := given.pop("case")):
            raise UsageError(f"{where}: The case has no name.")
        if lines.setdefault(case, line) != line:
            raise UsageError(f"{where}: The case '{case}' is also on line {lines[case]}.")
        if not given[inputs[0]]:
            raise UsageError(f"{where}: '{case}' has no {inputs[0]}. Name its file, or remove the row.")
        yield case, {name: _located(text, path.parent) if text else None for name, text in given.items()}
    if not lines:
        raise UsageError(f"{path}: The manifest lists no case.")


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """With their line numbers, from the headings on."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path}: A manifest can hold {MAX_BYTES >> 20} MiB at most.")
    line = 1  # where the row that is being read starts
    try:
        with path.open(encoding="utf-8-sig") as stream:
            top = list(itertools.islice(stream, _TITLE_ROWS))
            above, delimiter = _find_headings(top, path)
            lines = (each.rstrip(" \n") + "\n" for each in itertools.chain(top[above:], stream))
            # Unless strict, an open quote in a note would swallow the cases below it.
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            line += above
            for cells in reader:
                if any(cells):
                    yield line, [cell.strip() for cell in cells]
                line = above + reader.line_num + 1
    except UnicodeDecodeError:
        raise UsageError(f"{path}: It is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line}: It is not valid CSV ({error}). Is a closing quote missing or misplaced?"
        ) from None


def _find_headings(lines: Sequence[str], path: Path) -> tuple[int, str]:
    for (number, line), delimiter in itertools.product(enumerate(lines), _DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if len(cells) > 1 and "case" in (cell.strip().casefold() for cell in cells):
            return number, delimiter
    raise UsageError(
        f"{path}: A manifest needs a row of headings: `case`, and a name for each input, as in `case,image`."
    )


def _columns(headings: Sequence[str], inputs: Sequence[str], where: str) -> dict[str, int]:
    folded = [heading.casefold() for heading in headings]
    wanted = {name.casefold(): name for name in ("case", *inputs)}
    unused = [heading for heading in folded if heading not in wanted]
    columns = {}
    for key, name in wanted.items():
        if folded.count(key) > 1:
            raise UsageError(f"{where}: Two columns are called '{name}'.")
        if key in folded:
            columns[name] = folded.index(key)
            continue
        # Ignoring a misspelt column would run every case without that input.
        near = difflib.get_close_matches(key, unused, cutoff=0.75) or [
            heading for heading in unused if re.fullmatch(rf"{re.escape(key)}[\W_]*(path|file).*", heading)
        ]
        if near:
            raise UsageError(f"{where}: No input is called '{visible(near[0])}'. Did you mean '{name}'?")
        if name == inputs[0]:
            raise UsageError(f"{where}: It needs a column '{name}', with the path of each case's file.")
    return columns


def _located(text: str, folder: Path) -> Path:
    """Backslashes from Windows part folders, and macOS stores an accent apart from its letter."""
    if text.isascii() and "\\" not in text:
        return absolute(text, folder)
    slashed = text.replace("\\", "/")
    spellings = text, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)
    paths = [absolute(each, folder) for each in spellings]
    return next(filter(os.path.lexists, paths), paths[1])
