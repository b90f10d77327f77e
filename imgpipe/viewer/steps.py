"""The list of a pipeline's steps: their parameters, their times, and which results to show."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QCheckBox, QGridLayout, QLabel, QWidget

from imgpipe.pipeline import Link, Pipeline, Step
from imgpipe.stages import Stage
from imgpipe.viewer.controls import control_for
from imgpipe.viewer.widgets import colour, explain_with, label, row

_INDENT = 22  # pixels, as wide as a tick box


class StepList(QWidget):
    def __init__(
        self,
        pipeline: Pipeline,
        on_setting: Callable[[str, str], None],
        on_tick: Callable[[Link, bool], None],
    ) -> None:
        super().__init__()
        self.controls: dict[str, QWidget] = {}  # by step.parameter
        self.ticks: dict[Link, QCheckBox] = {}
        self._notes: dict[str, QLabel] = {}
        self._on_setting, self._on_tick = on_setting, on_tick
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 6, 0)
        self._grid.setVerticalSpacing(3)
        self._grid.setColumnMinimumWidth(0, _INDENT)
        self._grid.setColumnStretch(2, 1)
        for step in pipeline.steps:
            self._add_heading(step)
            self._add_parameters(step)
        self._grid.setRowStretch(self._grid.rowCount(), 1)

    def show_ticks(self, ticked: Collection[Link]) -> None:
        for link, tick in self.ticks.items():
            with QSignalBlocker(tick):
                tick.setChecked(link in ticked)

    def show_run(self, seconds: Mapping[str, float], failed: str) -> None:
        """Only the steps that ran have a time."""
        for name, note in self._notes.items():
            note.setText("failed" if name == failed else duration(seconds[name]) if name in seconds else "")
            colour(note, "failed" if name == failed else "ok")

    def _add_heading(self, step: Step) -> None:
        line = self._grid.rowCount()
        title = step.name if step.name == step.stage.name else f"{step.name} · {step.stage.name}"
        heading = label(title, step.stage.description)
        heading.setStyleSheet("font-weight: bold")
        heading.setMinimumWidth(1)
        self._notes[step.name] = label("")
        self._grid.setRowMinimumHeight(line, 26)
        self._grid.addWidget(heading, line, 1, 1, 2)
        self._grid.addWidget(self._notes[step.name], line, 3, Qt.AlignmentFlag.AlignRight)
        ticks = []
        for result, kind in step.results.items():
            link = Link(step.name, result, kind)
            self.ticks[link] = tick = QCheckBox(result)
            explain_with(tick, f"Show {link}")
            tick.toggled.connect(partial(self._on_tick, link))
            ticks.append(tick)
        if "" in step.results:
            self._grid.addWidget(ticks[0], line, 0)
        else:
            self._grid.addWidget(row(*ticks), line + 1, 0, 1, 4, Qt.AlignmentFlag.AlignLeft)

    def _add_parameters(self, step: Step) -> None:
        schema = _schema(step.stage)
        for key, value in step.plain_parameters().items():
            name, line, tip = f"{step.name}.{key}", self._grid.rowCount(), step.stage.help.get(key, "")
            changed = partial(self._on_setting, name)
            self.controls[name] = control_for(
                schema["properties"][key], schema.get("$defs", {}), value, changed
            )
            explain_with(self.controls[name], tip)
            self._grid.addWidget(label(key, tip), line, 1)
            self._grid.addWidget(self.controls[name], line, 2, 1, 2)


@cache
def _schema(stage: Stage) -> dict[str, Any]:
    return stage.parameters.model_json_schema()


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
