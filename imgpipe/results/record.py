"""`run.json`: what was run on one case, and how it went."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from imgpipe.files import RECORD_FILE
from imgpipe.results.documents import load_document, save_document
from imgpipe.results.figures import Figures, figures_of
from imgpipe.results.stamps import Stamps, stamps_from
from imgpipe.values import Table

WORKER_DIED = "Its worker died, also when it ran alone. It may need more memory, or crash a library."
_ROWS_KEPT, _MATRIX_ROWS_KEPT = 20, 200


@dataclass
class Record:
    case: str
    pipeline: dict[str, Any]
    versions: dict[str, str]
    code: dict[str, str]  # digests of imgpipe and of each of the user's stages
    inputs: dict[str, str]
    pipeline_file: str = ""  # or a built-in's name
    input_stamps: Stamps = field(default_factory=dict)
    volume: int | None = None
    time_point: list[int] | None = None  # its number, and how many the series has
    selection: dict[str, Any] = field(default_factory=dict)  # the channel, time and level, if chosen
    device: str | None = None
    status: Literal["ok", "warning", "failed", "unfinished"] = "ok"
    message: str = ""
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    timings: dict[str, float] = field(default_factory=dict)
    files: Stamps = field(default_factory=dict)  # all else that imgpipe wrote for the case
    tables: dict[str, Table] = field(default_factory=dict)  # their first rows; the CSV files have all
    rows: dict[str, int] = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)
    legend: dict[str, str] = field(default_factory=dict)  # the picture's colours, by what they show

    @property
    def succeeded(self) -> bool:
        return self.status in ("ok", "warning")

    def note_table(self, name: str, table: Table) -> None:
        self.tables[name], self.rows[name] = (
            table.head(_MATRIX_ROWS_KEPT if table.is_matrix else _ROWS_KEPT),
            len(table),
        )
        self.figures |= figures_of(name, table)

    def fail(self, message: str) -> None:
        """The first cause is the one reported."""
        if self.status != "failed":
            self.message = message
        self.status, self.tables, self.rows, self.figures = "failed", {}, {}, {}

    def save(self, folder: Path) -> None:
        save_document(folder / RECORD_FILE, vars(self))

    @classmethod
    def load(cls, folder: Path) -> Record | None:
        """None if the folder holds no record of imgpipe's."""
        document = load_document(folder / RECORD_FILE)
        try:
            record = cls(**document)
            record.tables = {name: Table(**table) for name, table in document["tables"].items()}
            record.files, record.input_stamps = (
                stamps_from(document[key]) for key in ("files", "input_stamps")
            )
        except ValueError, LookupError, TypeError, AttributeError:
            return None
        return record
