"""`run.json`: what was run on one case, and how it went."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from imgpipe.errors import UsageError
from imgpipe.files import write_text
from imgpipe.values import Table

FORMAT_VERSION = 1
RECORD_FILE = "run.json"
_ROWS_KEPT = 20


@dataclass
class Record:
    case: str
    pipeline: dict[str, Any]
    inputs: dict[str, str]
    versions: dict[str, str]
    volume: int | None = None
    device: str | None = None
    status: Literal["ok", "warning", "failed"] = "ok"
    message: str = ""
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    timings: dict[str, float] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # all that imgpipe wrote in the case's folder
    tables: dict[str, Table] = field(default_factory=dict)  # their first rows; the CSV files have all
    rows: dict[str, int] = field(default_factory=dict)
    legend: dict[str, str] = field(default_factory=dict)  # the picture's colours, by what they show

    def note_table(self, name: str, table: Table) -> None:
        self.tables[name], self.rows[name] = table.head(_ROWS_KEPT), len(table)

    def save(self, folder: Path) -> None:
        document = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_text(folder / RECORD_FILE, json.dumps(document, indent=2, default=_plain) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Record | None":
        """None if the folder holds no record of imgpipe's."""
        try:
            document = json.loads((folder / RECORD_FILE).read_bytes())
            if document["format_version"] > FORMAT_VERSION and "imgpipe" in document["versions"]:
                raise UsageError(
                    f"{folder} was written by a newer imgpipe. Upgrade, or choose another folder."
                )
            record = cls(**{each.name: document[each.name] for each in fields(cls)})
            record.tables = {name: Table(**table) for name, table in document["tables"].items()}
        except UsageError:
            raise
        except (OSError, ValueError, KeyError, TypeError):
            return None
        record.files = [name for name in record.files if Path(name).name == name and name != ".."]
        return record


def _plain(value: Any) -> Any:
    """A user's stage may put NumPy scalars, or anything else, in a table."""
    return value.item() if hasattr(value, "item") else str(value)
