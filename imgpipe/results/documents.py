"""The JSON files that imgpipe keeps in an output folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from imgpipe.errors import UsageError
from imgpipe.files import write_text
from imgpipe.values import Table

FORMAT_VERSION = 1


def save_document(path: Path, entries: Mapping[str, Any]) -> None:
    # One entry to a line. Indenting would take Python's own encoder, which is ten times slower.
    lines = (
        f'  "{name}": {json.dumps(value, default=_plain)}'
        for name, value in {"format_version": FORMAT_VERSION, **entries}.items()
    )
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def load_document(path: Path) -> dict[str, Any]:
    """Empty if it is missing, damaged or someone else's."""
    try:
        document = json.loads(path.read_bytes())
        newer = document.pop("format_version") > FORMAT_VERSION and "imgpipe" in document["versions"]
    except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return {}
    if newer:
        raise UsageError(f"{path.parent} was written by a newer imgpipe. Upgrade, or choose another folder.")
    return document


def _plain(value: Any) -> Any:
    """A user's stage may put NumPy scalars, or anything else, in a table."""
    if isinstance(value, Table):
        return vars(value) | {"columns": dict(value.columns), "units": dict(value.units)}
    return value.item() if hasattr(value, "item") else str(value)
