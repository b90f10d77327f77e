"""Errors and warnings whose messages are written for the person running a pipeline."""

import difflib
import logging
import os
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class ImgpipeError(Exception):
    """A fault that the message explains in full, so it is shown without a traceback."""


class UsageError(ImgpipeError, ValueError):
    """The call is wrong, whatever the images hold."""


class PipelineError(UsageError):
    """The pipeline file, or a parameter set on it, is wrong."""


class DeviceError(UsageError):
    """The requested device cannot be used."""


class DataError(ImgpipeError, ValueError):
    """An image cannot be read, written or processed."""


class ImplausibleError(DataError):
    """A stage finished, but its result cannot be trusted. `rejected` is that result."""

    def __init__(self, message: str, rejected: Any = None) -> None:
        super().__init__(message)
        self.rejected = rejected


class ImgpipeWarning(UserWarning):
    """The result stands, but deserves a look."""


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def warn(message: str) -> None:
    """Attach a warning to the running case, or issue it as a Python warning outside one."""
    collected = _collected.get()
    if collected is None:
        warnings.warn(message, ImgpipeWarning, stacklevel=2)
    else:
        collected.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Gather this thread's `warn` calls. `warnings.catch_warnings` would mix up parallel cases."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def notice(message: str) -> None:
    """Tell the person about the run as a whole."""
    logging.getLogger("imgpipe").warning(message)


@contextmanager
def hearing_notices(hear: Callable[[str], None]) -> Iterator[None]:
    """From every thread, and from workers that forward theirs."""

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            hear(record.getMessage())

    logger, listener = logging.getLogger("imgpipe"), Listener()
    logger.addHandler(listener)
    try:
        yield
    finally:
        logger.removeHandler(listener)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Say which file or input a fault is in, unless that is already said."""
    try:
        yield
    except DataError as error:
        is_said = str(error).startswith((f"{source}: ", f"{source}{os.sep}"))
        raise DataError(str(error) if is_said else f"{source}: {error}") from None
    except OSError as error:
        raise DataError(f"{source}: {error.strerror or error}.") from None


def explain(error: BaseException) -> str:
    if isinstance(error, ImgpipeError):
        return str(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return f"Unexpected {type(error).__name__}: {error}"


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(word).lower()[:100], choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    if not choices:
        return "There are none."
    return f"Choose from: {', '.join(choices[:20])}{', ...' if len(choices) > 20 else '.'}"


def visible(text: str) -> str:
    """With escapes for the characters that would not show, or would command a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_fault(error: Exception, file: str) -> str:
    """The error, and the last line of that file that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    cause = str(error) if isinstance(error, ImgpipeError) else f"{type(error).__name__}: {error}"
    return f"{file}{f', line {lines[-1]}' if lines else ''}: {cause}"
