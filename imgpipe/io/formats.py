"""Which formats there are. Any module of this package that sets `FORMAT` is one.

It needs `read(path)`. It may have `write(image, path)`, and `files(path)` if an image spans several.
"""

import ast
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from imgpipe.errors import DataError

_DECLARATION = re.compile(rb"^FORMAT = (Format\(.*?\))\r?$", re.MULTILINE | re.DOTALL)


class Format(NamedTuple):
    """Give it literals, by keyword: it is read from the source, since formats are slow to import."""

    suffixes: tuple[str, ...]  # in lower case
    results: str = ".nii.gz"  # how what is computed from such a file is saved
    lazy: bool = False  # whether `read` takes `lazy`, to leave the voxels in their file
    stacks: bool = False  # whether it holds many small images, which a search for scans passes by


def _declared(package: Path) -> Iterator[tuple[str, Format]]:
    for entry in sorted(package.iterdir()):
        source = entry if entry.suffix == ".py" else entry / "__init__.py"
        if (
            entry.stem.isidentifier()
            and source.is_file()
            and (found := _DECLARATION.search(source.read_bytes()))
        ):
            call = ast.parse(found[1], mode="eval").body
            assert isinstance(call, ast.Call)
            yield (
                entry.stem,
                Format(**{str(each.arg): ast.literal_eval(each.value) for each in call.keywords}),
            )


FORMATS = dict(_declared(Path(__file__).parent))
_BY_SUFFIX = {suffix: name for name, each in FORMATS.items() for suffix in each.suffixes}
_LONGEST_FIRST = sorted(_BY_SUFFIX, key=len, reverse=True)


def suffix_of(path: Path) -> str:
    """Empty if the name ends in no format's."""
    return next(filter(path.name.lower().endswith, _LONGEST_FIRST), "")


def named_format(path: Path) -> str | None:
    return _BY_SUFFIX.get(suffix_of(path))


def module_of(name: str | None) -> ModuleType:
    if name is None:
        raise DataError(f"Its name does not end in one of the known formats: {', '.join(_BY_SUFFIX)}.")
    return import_module(f"imgpipe.io.{name}")
