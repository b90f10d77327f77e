"""A pipeline with the changes made to it in the panel."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from imgpipe.errors import UsageError
from imgpipe.pipeline import Pipeline, load_pipeline
from imgpipe.pipeline.document import parse_value
from imgpipe.pipeline.editing import as_yaml
from imgpipe.results.record import Record


@dataclass(frozen=True)
class Draft:
    source: str
    settings: Mapping[str, str] = field(default_factory=dict)  # as `--set` takes them

    @cached_property
    def original(self) -> Pipeline:
        return load_pipeline(self.source)

    @cached_property
    def pipeline(self) -> Pipeline:
        return load_pipeline(
            self.source, {name: parse_value(text, name) for name, text in self.settings.items()}
        )

    def with_setting(self, name: str, text: str) -> "Draft":
        settings = {**self.settings, name: text}
        if text == as_yaml(self.original.plain_parameters().get(name)):
            del settings[name]
        return replace(self, settings=settings)

    def reloaded(self) -> "Draft":
        """From the file as it is now, without the settings that it has no place for."""
        known = load_pipeline(self.source).plain_parameters()
        return Draft(self.source, {name: text for name, text in self.settings.items() if name in known})

    def changes(self) -> dict[str, Any]:
        """The values that differ from the file's."""
        before = self.original.plain_parameters()
        return {
            name: value for name, value in self.pipeline.plain_parameters().items() if value != before[name]
        }

    @classmethod
    def recorded_in(cls, record: Record) -> "Draft":
        """The pipeline and the settings that made a case."""
        steps = record.pipeline["steps"]
        recorded = {f"{step}.{key}": value for step in steps for key, value in steps[step].items()}
        settings = {
            name: as_yaml(recorded[name])
            for name, value in load_pipeline(record.pipeline_file).plain_parameters().items()
            if recorded.get(name, value) != value
        }
        draft = cls(record.pipeline_file, settings)
        if draft.pipeline.plan(record.inputs).resolved() != record.pipeline:
            raise UsageError(
                f"The steps of {record.pipeline_file} have changed since these results were made."
            )
        return draft
