"""The cases of an output folder, worst first."""

from pathlib import Path

from imgpipe.bids.derivatives import RECORDS_FOLDER
from imgpipe.dataset.case import folder_name
from imgpipe.errors import UsageError
from imgpipe.files import LEDGER_FILE, RECORD_FILE
from imgpipe.report.review import OUTLYING, Review
from imgpipe.results.documents import load_document
from imgpipe.results.record import Record
from imgpipe.results.summary import Row
from imgpipe.viewer.saved_case import SavedCase, load_case


def is_results(path: Path) -> bool:
    return any(
        (path / name).is_file() for name in (LEDGER_FILE, RECORD_FILE, f"{RECORDS_FOLDER}/{LEDGER_FILE}")
    )


class SavedResults:
    """An output folder, a BIDS derivative or one case's folder. Nothing is ever written to it."""

    def __init__(self, path: Path) -> None:
        self._homes = _case_folders(path)
        records = {name: record for name, home in self._homes.items() if (record := Record.load(home))}
        rows = [Row.of(record)._replace(case=name) for name, record in records.items()]
        rows = [row for row in rows if row.status != "unfinished"]
        if not rows:
            raise UsageError(f"{path} holds no finished case. Give the folder that `imgpipe run -o` named.")
        review = Review(rows, records.get)
        self.rows = [rows[index] for index in review.worst_first]
        self.outliers = {
            row.case: [
                f"{title} is {'high' if score > 0 else 'low'}"
                for title, score in zip(review.titles, scores, strict=True)
                if abs(score) > OUTLYING
            ]
            for row, scores in zip(rows, review.scores.tolist(), strict=True)
        }

    def load(self, name: str) -> SavedCase:
        return load_case(self._homes[name])


def _case_folders(path: Path) -> dict[str, Path]:
    for records in path, path / RECORDS_FOLDER:
        if isinstance(listed := load_document(records / LEDGER_FILE).get("cases"), dict):
            names = sorted(name for names in listed.values() for name in names)
            return {name: records / folder_name(name) for name in names}
    record = Record.load(path)
    return {record.case: path} if record else {}
