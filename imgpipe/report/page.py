"""`report.html`: one self-contained page for an output folder."""

import base64
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from imgpipe import __version__
from imgpipe.engine.folder import PICTURE_FILE, REPORT_FILE
from imgpipe.engine.record import Record
from imgpipe.errors import plural
from imgpipe.files import write_text

_WORST_FIRST = ("failed", "warning", "ok")


def write_report(folder: Path, records: Sequence[Record], description: str) -> Path:
    def picture(record: Record) -> str | None:
        path = folder / record.case / PICTURE_FILE
        return (
            base64.b64encode(path.read_bytes()).decode()
            if PICTURE_FILE in record.files and path.exists()
            else None
        )

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    page = template.render(
        name=records[0].pipeline["name"],
        description=description,
        records=sorted(records, key=lambda record: _WORST_FIRST.index(record.status)),
        statuses=Counter(record.status for record in records),
        picture=picture,
        plural=plural,
        cell=format_cell,
        version=__version__,
    )
    write_text(folder / REPORT_FILE, page)
    return folder / REPORT_FILE


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return "" if value is None else str(value)
