"""What each result of a pipeline is called in the viewer."""

from collections.abc import Collection

from imgpipe.pipeline import Link, Pipeline


class Titles:
    """A result takes an output's name, or else that of the input that it stands in for, or else its step's.

    Attributes:
        of: The title of every result of a step.
        usual: The outputs and the stand-ins, which are shown unasked.
    """

    def __init__(self, pipeline: Pipeline, given: Collection[str]) -> None:
        self._stand_ins = {
            name: pipeline.settled(declared.default, given)
            for name, declared in pipeline.inputs.items()
            if declared.default and name not in given
        }
        outputs = {name: pipeline.settled(link, given) for name, link in pipeline.outputs.items()}
        self.of: dict[Link, str] = {}
        for name, link in [*outputs.items(), *self._stand_ins.items()]:
            if link.source not in pipeline.inputs and name not in self.of.values():
                self.of.setdefault(link, name)
        self.usual, taken = set(self.of), set(self.of.values())
        for step in pipeline.steps:
            for link in (Link(step.name, name, kind) for name, kind in step.results.items()):
                self.of.setdefault(link, f"{link} (step)" if str(link) in taken else str(link))

    def standing_in_for(self, name: str) -> str | None:
        return self.of.get(self._stand_ins[name]) if name in self._stand_ins else None

    def input_behind(self, title: str) -> str | None:
        return next((name for name in self._stand_ins if self.standing_in_for(name) == title), None)
