"""What each chunk of a pass reported. A stopped run resumes by starting again, and reading these back."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_PLAIN = {
    ("builtins", "slice"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _DataOnly(pickle.Unpickler):
    """A journal lies in the output folder, which others may be able to write to."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _PLAIN:
            return super().find_class(module, name)
        if module.startswith("imgpipe.ops.") and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, type) and issubclass(found, tuple):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def replay(path: Path) -> Iterator[tuple[int, Any]]:
    """Whatever follows the last whole entry is cut off, so that more can be added."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        while True:
            end = file.tell()
            try:
                number, report = _DataOnly(file).load()
            except Exception:  # pickle raises many kinds
                file.truncate(end)
                return
            yield number, report


def note(path: Path, number: int, report: Any) -> None:
    with path.open("ab") as file:
        file.write(pickle.dumps((number, report)))
