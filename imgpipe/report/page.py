"""`report.html`: one self-contained page for an output folder. It is written case by case."""

import base64
import io
import itertools
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from PIL import Image as Picture

from imgpipe import __version__
from imgpipe.compute.threads import thread_count
from imgpipe.files import atomic_write
from imgpipe.report.cells import format_cell, headings
from imgpipe.report.review import LEAST_CASES, OUTLYING, Review
from imgpipe.results.folder import PICTURE_FILE, REPORT_FILE
from imgpipe.results.summary import Summary
from imgpipe.values import Table

# Of the worst cases. The rest link to the files in their folders.
_FULL_PICTURES, _THUMBNAILS = 24, 1200
_THUMBNAIL = 360, 300
_CASES_AT_A_TIME = 32


def write_report(summary: Summary) -> None:
    review, pipeline = Review(summary.rows, summary.record), summary.folder.recipe.pipeline
    timed = max(1, review.devices.total())
    overview = {
        "figures": review.titles,
        "least": LEAST_CASES,
        "steps": [[name, seconds / timed] for name, seconds in review.step_seconds.items()],
    }
    page = template("page.html").generate(
        pipeline=pipeline,
        statuses=Counter(row.status for row in summary.rows),
        left_out=summary.left_out,
        review=review,
        overview=overview,
        cases=_cases(summary, review),
        outlying=OUTLYING,
        version=__version__,
    )
    with atomic_write(summary.folder.path / REPORT_FILE) as stream:
        stream.writelines(part.encode(errors="replace") for part in page)


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment.get_template(name)


def _cases(summary: Summary, review: Review) -> Iterator[dict[str, Any]]:
    def describe(rank: int, index: int) -> dict[str, Any]:
        row = summary.rows[index]
        picture = summary.folder.place(row.case, PICTURE_FILE)
        entry: dict[str, Any] = {
            "name": row.case,
            "status": row.status,
            "message": row.message,
            "values": review.figures(index),
            "outliers": [[n, round(score, 1)] for n, score in review.outliers(index).items()],
            "link": quote(picture.relative_to(summary.folder.path).as_posix(), errors="surrogateescape"),
        }
        if rank < _THUMBNAILS and (record := summary.record(row.case)):
            entry["ran"] = f"{record.seconds:.2f} s on {record.device}" if record.device else ""
            entry["tables"] = [
                table_cells(name, table, record.rows[name]) for name, table in record.tables.items()
            ]
            if PICTURE_FILE not in record.files:
                return entry | {"link": None}
            with suppress(OSError):
                entry["picture"] = embedded(picture.read_bytes(), whole=rank < _FULL_PICTURES)
            entry["legend"], entry["link"] = record.legend, entry["link"] if rank >= _FULL_PICTURES else None
        return entry

    ranked = enumerate(review.worst_first)
    with ThreadPoolExecutor(thread_count()) as pool:
        while part := list(itertools.islice(ranked, _CASES_AT_A_TIME)):
            spread = pool.map if part[0][0] < _THUMBNAILS else map
            yield from spread(describe, *zip(*part, strict=True))


def table_cells(name: str, table: Table, rows: int) -> dict[str, Any]:
    cells = [list(map(format_cell, row)) for row in table.rows()]
    return {
        "name": name,
        "headings": headings(table),
        "cells": cells,
        "rows": rows,
        "matrix": table.is_matrix,
    }


def embedded(jpeg: bytes, whole: bool) -> str:
    picture = Picture.open(io.BytesIO(jpeg))
    if not whole and picture.width > _THUMBNAIL[0]:
        picture.thumbnail(_THUMBNAIL, Picture.Resampling.BILINEAR, reducing_gap=1)
        picture.save(small := io.BytesIO(), "JPEG", quality=65)
        jpeg = small.getvalue()
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
