"""The pipeline panel: it joins the case, the inputs and the parameters to the results in view."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from napari.layers import Layer
from qtpy.QtCore import QFileSystemWatcher, QSize, Qt
from qtpy.QtWidgets import QScrollArea, QSplitter, QVBoxLayout, QWidget

from imgpipe.errors import ImgpipeError, explain, plural
from imgpipe.pipeline import Link, Pipeline, load_pipeline
from imgpipe.pipeline.editing import as_yaml
from imgpipe.stages import load_plugin
from imgpipe.viewer.background import Background
from imgpipe.viewer.case_layers import CaseLayers
from imgpipe.viewer.cases import CaseBar
from imgpipe.viewer.chooser import Chooser
from imgpipe.viewer.draft import Draft
from imgpipe.viewer.inputs import Inputs
from imgpipe.viewer.layers import shown_at_first
from imgpipe.viewer.live import LiveResults
from imgpipe.viewer.painting import canvas_from, take_up_brush
from imgpipe.viewer.reruns import Outcome
from imgpipe.viewer.saved_case import SavedCase
from imgpipe.viewer.saving import save_draft, save_inputs
from imgpipe.viewer.steps import StepList, duration
from imgpipe.viewer.titles import Titles
from imgpipe.viewer.tuner import Tuner
from imgpipe.viewer.view_bar import ViewBar
from imgpipe.viewer.widgets import Status

_WIDTH = 360


class Panel(QWidget):
    def __init__(self, napari_viewer: Any, device: str = "auto") -> None:
        super().__init__()
        # napari's proxy for plugins would make every layer a new object on each access.
        self.viewer = viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.draft: Draft | None = None
        self.steps: StepList | None = None
        self._recorded: Draft | None = None  # what made the case in view
        self._from_files: set[str] = set()  # titles that show files, until the user changes something
        self._receipt = ""
        self._ticks: dict[Link, bool] = {}
        self._titles: Titles | None = None

        self.live = LiveResults(self, viewer, device, self._on_painted)
        self.cases, self.chooser, self.view_bar, self.status = CaseBar(), Chooser(), ViewBar(viewer), Status()
        self.inputs, self.tuner = Inputs(viewer, self._is_result), Tuner(viewer, device, self._is_result)
        self._case_layers, self._writer = CaseLayers(viewer), Background(self)
        self._watcher, self._scroller = QFileSystemWatcher(self), QScrollArea(widgetResizable=True)
        self._lay_out()
        self.status.say("Choose a pipeline to run on the image in view.")

        self.chooser.pipeline_chosen.connect(self.open_pipeline)
        self.chooser.results_chosen.connect(self.cases.open_folder)
        self.chooser.plugin_chosen.connect(self.load_stages)
        self.chooser.destination_chosen.connect(self.save)
        self.cases.loaded.connect(self._show_case)
        self.inputs.changed.connect(self._changed)
        self.inputs.chosen.connect(self._hand_over)
        self.inputs.paint_wanted.connect(self.paint)
        self.live.progressed.connect(self.status.say)
        self.live.finished.connect(self._report)
        self.tuner.wanted.connect(self.tune)
        self.tuner.said.connect(self.status.say)
        self.tuner.found.connect(self._take_tuned)
        self._writer.failed.connect(partial(self.status.say, status="failed"))
        self._watcher.fileChanged.connect(self._reload)
        viewer.layers.events.removed.connect(self._on_removed)

    @property
    def busy(self) -> bool:
        return any(part.busy for part in (self.cases, self.inputs, self.live, self.tuner, self._writer))

    def sizeHint(self) -> QSize:
        return QSize(_WIDTH, super().sizeHint().height())

    def open_pipeline(self, source: str | PathLike[str]) -> None:
        with self._showing_errors():
            self._take(Draft(load_pipeline(source)))
            self._ticks.clear()
            self._changed()

    def load_stages(self, path: Path) -> None:
        with self._showing_errors():
            load_plugin(path)
            self.status.say(f"Loaded the stages in {path.name}.")
            if self.draft:
                self._reload()
            else:
                self.cases.reload()

    def set(self, name: str, text: str) -> None:
        """As `--set name=text` does."""
        assert self.draft
        with self._showing_errors():
            self.draft = self.draft.with_setting(name, text)
            self._changed()

    def tick(self, link: Link, shown: bool) -> None:
        self._ticks[link] = shown
        if self._titles and link in self._titles.of:
            self._from_files.discard(self._titles.of[link])
        self._rerun()

    def paint(self, name: str) -> None:
        assert self.draft
        pipeline, scene = self.draft.original, self.live.scene
        if (scan := self.inputs.layer(pipeline.first_input)) is None:
            return self.status.say(f"Choose a layer for '{pipeline.first_input}' first.", "warning")
        stands_in = self._titles and self._titles.standing_in_for(name)
        start = self.inputs.layer(name) or next(iter(scene.layers(stands_in or "")), None)
        layer = canvas_from(self.viewer, start, scan, name)
        if layer is not start:
            self._case_layers.on_painted(name, layer)
            self.inputs.choose(name, layer)
        take_up_brush(self.viewer, layer, pipeline.inputs[name].kind)

    def save(self, path: Path) -> None:
        assert self.draft
        with self._showing_errors():
            self._reload()
            save_draft(self.draft.reloaded(), path)
            self._take(Draft(load_pipeline(path)))
            work = partial(save_inputs, self.draft, self.inputs.sources(), path)
            self._writer.start(work, self._tell_saved)

    def tune(self, truth: Layer) -> None:
        assert self.draft
        with self._showing_errors():
            self.tuner.start(self.draft.pipeline, self.inputs.sources(), self.inputs.source_of(truth))

    def _take_tuned(self, values: Mapping[str, Any], gain: str) -> None:
        assert self.draft
        draft = self.draft
        for name, value in values.items():
            draft = draft.with_setting(name, as_yaml(value))
        self._take(draft)
        self._changed()
        self._receipt = gain

    def _is_result(self, layer: Layer) -> bool:
        return bool(self.live.scene.title_of(layer))

    def _tell_saved(self, command: str) -> None:
        self._receipt = f"Saved. To run it:\n{command}"
        self.status.say(self._receipt)

    def _lay_out(self) -> None:
        self._scroller.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        for part in self._scroller, self.live.tables:
            splitter.addWidget(part)
        splitter.setSizes([400, 150])
        splitter.setStretchFactor(0, 1)
        layout = QVBoxLayout(self)
        for part in self.cases, self.view_bar, self.chooser, self.inputs, self.tuner:
            layout.addWidget(part)
        layout.addWidget(splitter, 1)
        layout.addWidget(self.status)

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except (ImgpipeError, OSError) as error:
            self.status.say(explain(error), "failed")

    def _take(self, draft: Draft | None) -> None:
        """Show its controls, without running it."""
        pipeline = draft and draft.pipeline
        self.draft, self._titles = draft, None
        self.chooser.show_choice(*((pipeline.source, pipeline.description) if pipeline else ("", "")))
        if self._watcher.files():
            self._watcher.removePaths(self._watcher.files())
        self.steps = StepList(pipeline, self.set, self.tick) if pipeline else None
        self._scroller.setWidget(self.steps or QWidget())
        self.inputs.declare(pipeline.inputs if pipeline else {})
        self.tuner.setVisible(bool(pipeline and pipeline.tunables))
        if pipeline:
            self._watcher.addPath(str(pipeline.path))
            self._title(pipeline)

    def _reload(self) -> None:
        if self.draft:
            self._watcher.addPath(str(self.draft.original.path))  # an editor may have replaced the file
            with self._showing_errors():
                if (draft := self.draft.reloaded()).original != self.draft.original:
                    self._take(draft)
                    self._changed()

    def _title(self, pipeline: Pipeline) -> dict[str, Link]:
        assert self.steps
        self._titles = titles = Titles(pipeline, self.inputs.layers())
        wanted = {
            title: link for link, title in titles.of.items() if self._ticks.get(link, link in titles.usual)
        }
        self.steps.show_ticks(wanted.values())
        return wanted

    def _changed(self) -> None:
        self.tuner.abandon()
        self._from_files.clear()
        self._receipt = ""
        self._rerun()

    def _rerun(self) -> None:
        if not self.draft:
            return
        try:
            pipeline = self.draft.pipeline
        except ImgpipeError as error:
            self.live.stop()
            return self.status.say(str(error), "failed")
        wanted = self._title(pipeline)
        assert self._titles
        self.live.keep_only({*wanted, *self._from_files})
        sources = self.inputs.sources()
        if missing := [name for name in pipeline.required if name not in sources]:
            self.live.stop()
            for title in wanted.keys() - self._from_files:
                self.live.withhold(title)
            how = (
                "Choose a file" if missing[0] in self.inputs.models else "Open an image, and choose its layer"
            )
            return self.status.say(f"{how} for '{missing[0]}'.")
        outputs = {title: link.kind for title, link in wanted.items() if title in pipeline.outputs}
        visible = {
            *shown_at_first(outputs),
            *(title for title, link in wanted.items() if link in self._ticks),
        }
        if self._from_files:
            # Showing more than the files hold would load a lazy image unasked.
            saved = wanted if sources[pipeline.first_input].is_lazy else outputs
            wanted = {
                title: link for title, link in wanted.items() if title not in saved or link in self._ticks
            }
        self.live.update(pipeline, sources, self.inputs.space, wanted, visible)

    def _report(self, outcome: Outcome) -> None:
        assert self.steps
        trace = outcome.trace
        self.steps.show_run(trace.seconds, outcome.failed_step)
        took = duration(sum(trace.seconds.values()))
        ran = f"Ran {plural(len(trace.seconds), 'step')} in {took} on {trace.device}."
        summary = (
            "These are the saved results." if self._from_files else ran if trace.seconds else "Up to date."
        )
        status = "failed" if outcome.error else "warning" if trace.warnings else "ok"
        self.status.say("\n".join([outcome.error or self._receipt or summary, *trace.warnings]), status)

    def _show_case(self, case: SavedCase) -> None:
        """Changes that the user has made carry over to the new case."""
        self.live.stop()
        self.tuner.abandon()
        chosen, problem = self.inputs.layers(), ""
        self.inputs.bind({})
        self.inputs.takes_new_layers, self._receipt = False, ""
        self.live.scene.turn_to_another_case(case.space)
        layers, is_painted = self._case_layers.turn_to(case, chosen)
        if unchanged := self.draft == self._recorded:
            try:
                self._recorded = Draft.recorded_in(case.record)
            except ImgpipeError as error:
                self._recorded, problem = None, f"The pipeline of these results cannot be run here. {error}"
            if self._recorded != self.draft:
                self._take(self._recorded)
        scan = layers.pop(next(iter(case.record.inputs)), None)
        self.inputs.bind({self.draft.original.first_input: scan, **layers} if self.draft else {})
        for name in self.inputs.models.keys() & case.record.inputs:
            self.inputs.models[name].take(Path(case.record.inputs[name]))
        self._from_files = {*case.results, *case.tables} if unchanged and not is_painted else set()
        self.live.show_saved(case, self._from_files)
        self.status.say(problem, "warning")
        if not self.draft:
            self.live.keep_only(self._from_files)
        self._rerun()

    def _hand_over(self, layer: Layer) -> None:
        """A result that feeds the pipeline must stop following it."""
        if title := self.live.scene.title_of(layer):
            self.live.scene.release(title)
            layer.name = f"{title} (kept)"

    def _on_painted(self, title: str, layer: Layer) -> None:
        self._case_layers.on_painted(title, layer)
        if self._titles and (name := self._titles.input_behind(title)):
            self.inputs.choose(name, layer)

    def _on_removed(self, event: Any) -> None:
        title = self.live.scene.title_of(event.value)
        if self._titles and self.draft and title and title not in self.live.scene:
            self._ticks |= {link: False for link, each in self._titles.of.items() if each == title}
            self._title(self.draft.original)
