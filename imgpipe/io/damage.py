"""Plain words for a damaged file, from what libraries raise, warn and log."""

import logging
import re
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from imgpipe.errors import DataError

# The words of these are about the parser's code, and not about the file.
_STUMBLES = LookupError, AttributeError, TypeError, ArithmeticError, struct.error
_STUMBLING = re.compile(r"values to unpack|iterable argument|substring not found|with a sequence")
_NO_NUMBER = re.compile(r"could not convert string|invalid literal")
# Libraries quote the header, which can name a patient.
_QUOTED = re.compile(r"""\s*((\bin )?(\bb)?['"].*['"]|:.*)""", re.DOTALL)
_filters = threading.RLock()
_logged: ContextVar[list[str]] = ContextVar("logged")


@contextmanager
def parsing(format_name: str) -> Iterator[None]:
    """Libraries raise errors of many kinds on a damaged file."""
    try:
        yield
    except DataError, FileNotFoundError, PermissionError:
        raise
    except MemoryError:
        raise DataError("Its header claims more voxels than fit in the free memory.") from None
    except Exception as error:
        raise DataError(f"It is cut short, damaged, or not {format_name}{_cause(error)}.") from None


def _cause(error: Exception) -> str:
    text = str(error)
    if isinstance(error, _STUMBLES) or _STUMBLING.search(text):
        return " (a field of its header is missing or malformed)"
    if _NO_NUMBER.search(text):
        return " (a number in its header is malformed)"
    words = _QUOTED.sub("", text)[:160].strip(". ")
    return f" ({words})" if words[:1].isalpha() and words.isprintable() else ""


def cut_short(missing: int) -> DataError:
    return DataError(
        f"The file is cut short: {missing:,} or more of the bytes that its header claims are missing."
    )


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """One thread at a time: the filters are global, and overlapping threads would restore the wrong ones."""
    with _filters, warnings.catch_warnings(action="ignore", category=category):
        yield


@contextmanager
def logged_by(logger: logging.Logger) -> Iterator[list[str]]:
    """Gather what a library logs in this thread. It would reach the terminal without the file's name."""
    logger.addFilter(_divert)
    logged: list[str] = []
    token = _logged.set(logged)
    try:
        yield logged
    finally:
        _logged.reset(token)


def _divert(record: logging.LogRecord) -> bool:
    if (logged := _logged.get(None)) is not None:
        logged.append(record.getMessage())
    return logged is None
