"""A pipeline with the changes made to it in the panel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from imgpipe.errors import UsageError
from imgpipe.pipeline import Pipeline, load_pipeline
from imgpipe.pipeline.document import parse_value
from imgpipe.pipeline.editing import as_yaml
from imgpipe.results.record import Record


@dataclass(frozen=True)
class Draft:
    original: Pipeline  # as its file has it
    settings: Mapping[str, str] = field(default_factory=dict)  # as `--set` takes them

    @cached_property
    def pipeline(self) -> Pipeline:
        nodes = {name: parse_value(text, name) for name, text in self.settings.items()}
        return load_pipeline(self.original.source, nodes) if nodes else self.original

    def with_setting(self, name: str, text: str) -> Draft:
        settings = {**self.settings, name: text}
        if text == as_yaml(self.original.plain_parameters().get(name)):
            del settings[name]
        return Draft(self.original, settings)

    def reloaded(self) -> Draft:
        """From the file as it is now, without the settings that it has no place for."""
        original = load_pipeline(self.original.source)
        known = original.plain_parameters()
        return Draft(original, {name: text for name, text in self.settings.items() if name in known})

    @classmethod
    def recorded_in(cls, record: Record) -> Draft:
        """The pipeline and the settings that made a case."""
        original, steps = load_pipeline(record.pipeline_file), record.pipeline["steps"]
        recorded = {f"{step}.{key}": value for step in steps for key, value in steps[step].items()}
        differing = [
            name for name, value in original.plain_parameters().items() if recorded.get(name, value) != value
        ]
        draft = cls(original, {name: as_yaml(recorded[name]) for name in differing})
        if draft.pipeline.plan(record.inputs).resolved() != record.pipeline:
            raise UsageError(f"The steps of {record.pipeline_file} have changed.")
        return draft
