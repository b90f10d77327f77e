"""The T1-weighted scans of a BIDS dataset."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from imgpipe import io
from imgpipe.dataset import Case
from imgpipe.errors import UsageError, notice, suggest

DESCRIPTION_FILE = "dataset_description.json"
_LABEL = "[0-9a-zA-Z+]+"
_NAME = re.compile(rf"(sub-{_LABEL})(?:_(ses-{_LABEL}))?(?:_[a-z]+-{_LABEL})*_T1w")
_NOT_MAGNITUDE = re.compile("_part-(phase|real|imag)_")


def find_scans(dataset: Path, labels: Sequence[str]) -> list[Case]:
    """Each is named by its file, which holds all of its entities. No labels means every participant."""
    if not (dataset / DESCRIPTION_FILE).is_file():
        raise UsageError(f"{dataset} is not a BIDS dataset: it has no {DESCRIPTION_FILE}.")
    present = sorted(path.name for path in dataset.glob("sub-*") if path.is_dir())
    wanted = dict.fromkeys(f"sub-{label.removeprefix('sub-')}" for label in labels)
    cases = []
    for subject in wanted or present:
        if subject not in present:
            raise UsageError(f"{dataset} has no participant '{subject}'. {suggest(subject, present)}")
        found = list(_scans_of(dataset, subject))
        if not found and wanted:
            raise UsageError(f"{dataset / subject} has no T1w scan in an anat folder.")
        if not found:
            notice(f"{subject} has no T1w scan.")
        cases += found
    if not cases:
        raise UsageError(f"{dataset} has no T1w scan.")
    return cases


def _scans_of(dataset: Path, subject: str) -> Iterator[Case]:
    patterns = (
        f"{folder}/sub-*_T1w{suffix}" for folder in ("anat", "ses-*/anat") for suffix in (".nii.gz", ".nii")
    )
    for path in sorted(path for pattern in patterns for path in (dataset / subject).glob(pattern)):
        name = io.stem(path)
        if not _NAME.fullmatch(name) or dataset / anat_folder(name) != path.parent:
            notice(f"{path} is left out: its name is not valid BIDS for its folder.")
        elif not _NOT_MAGNITUDE.search(name):
            yield Case(name, {"image": str(path)}, str(dataset / subject))


def anat_folder(case: str) -> Path:
    match = _NAME.fullmatch(case)
    return Path(*filter(None, match.groups() if match else ()), "anat")
