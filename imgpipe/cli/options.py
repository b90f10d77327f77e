"""From the text of options to what they mean."""

from collections.abc import Iterable
from pathlib import Path

from imgpipe.errors import UsageError
from imgpipe.files import absolute
from imgpipe.io.selecting import Selection
from imgpipe.pipeline import Pipeline, load_pipeline
from imgpipe.pipeline.document import parse_value


def pairs(option: str, form: str, texts: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        name = name.strip()
        if not (equals and name and value):
            raise UsageError(f"{option} takes {form}, not '{text}'.")
        if found.setdefault(name, value) != value:
            raise UsageError(f"{option} gives '{name}' twice.")
    return found


def other_inputs(texts: Iterable[str]) -> dict[str, Path]:
    return {name: absolute(path) for name, path in pairs("-i", "NAME=PATH", texts).items()}


def selection_of(channel: str | None, time: int | None, level: int | None) -> Selection:
    return Selection(int(channel) if channel and channel.isdecimal() else channel, time, level)


def load_with_settings(source: str, settings: Iterable[str]) -> Pipeline:
    typed = pairs("--set", "STEP.PARAMETER=VALUE", settings)
    return load_pipeline(source, {key: parse_value(text, f"--set {key}") for key, text in typed.items()})
