"""Choose a layer for each of a pipeline's inputs, and follow its edits."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from napari.layers import Image, Labels, Layer
from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QGridLayout, QSpinBox, QWidget

from imgpipe.pipeline.graph import Input
from imgpipe.viewer.background import soon
from imgpipe.viewer.layer_inputs import LayerInput, is_in_memory, origin_of
from imgpipe.viewer.model_file import ModelFile
from imgpipe.viewer.sources import Source
from imgpipe.viewer.space import Space
from imgpipe.viewer.widgets import Choice, button, explain_with, label

_REPLACED = ("data", "scale", "translate", "rotate", "shear", "affine", "units")
_SCROLLING_MS = 40  # between slices, so that they are not each checked for edits
_MOST_VOLUMES = 1_000_000


class Inputs(QWidget):
    changed = Signal()
    paint_wanted = Signal(str)
    chosen = Signal(object)  # a layer, by the user

    def __init__(self, viewer: Any, is_result: Callable[[Layer], bool]) -> None:
        super().__init__()
        self._viewer, self._is_result = viewer, is_result
        self._declared: Mapping[str, Input] = {}
        self.menus: dict[str, Choice] = {}
        self.models: dict[str, ModelFile] = {}
        self._layers: dict[str, Layer] = {}
        self._taken: dict[str, LayerInput] = {}
        self._picked: tuple[Source, int, Source] | None = None
        self.takes_new_layers = True
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self.volume = QSpinBox(self, minimum=-1, maximum=_MOST_VOLUMES, value=-1, specialValueText="all")
        explain_with(self.volume, "The time point or channel to take, counting from 0")
        self.volume.valueChanged.connect(self.changed)
        self.volume.hide()
        # Events come in bursts, and before napari has applied what they announce.
        self._soon, self._after_redraws = soon(self, self._check), soon(self, self._check, _SCROLLING_MS)
        viewer.layers.events.inserted.connect(self._on_added)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.layers.events.renamed.connect(self._list_layers)

    @property
    def busy(self) -> bool:
        return self._soon.isActive() or self._after_redraws.isActive()

    @property
    def space(self) -> Space | None:
        return next(iter(self._take().values())).space

    def layer(self, name: str) -> Layer | None:
        return self._layers.get(name)

    def layers(self) -> dict[str, Layer]:
        return dict(self._layers)

    def sources(self) -> dict[str, Source]:
        self._forget_stale()
        sources = {name: taken.source for name, taken in self._take().items()}
        sources |= {name: file.source for name, file in self.models.items() if file.source}
        first, number = next(iter(self._declared), ""), self.volume.value()
        if first in sources and number >= 0:
            if not self._picked or self._picked[:2] != (sources[first], number):
                self._picked = sources[first], number, sources[first].volume(number)
            sources[first] = self._picked[2]
        return sources

    def source_of(self, layer: Layer) -> Source:
        """Of a layer that is no input, placed as an input would be."""
        return LayerInput(layer, next(iter(self._take().values()), None)).source

    def declare(self, inputs: Mapping[str, Input]) -> None:
        """An input keeps its layer if the new pipeline has one of that name and kind."""
        kept = {
            name: layer
            for name, layer in self._layers.items()
            if name in inputs and inputs[name].kind == self._declared[name].kind
        }
        while item := self._grid.takeAt(0):
            if item.widget() is not self.volume:
                item.widget().hide()
                item.widget().deleteLater()
        earlier, self._declared, self.menus, self.models = self.models, inputs, {}, {}
        for line, (name, declared) in enumerate(inputs.items()):
            self._grid.addWidget(label(name), line, 0)
            if declared.kind == "model":
                self.models[name] = file = ModelFile()
                file.chosen.connect(self.changed)
                self._grid.addWidget(file, line, 1)
                if name in earlier and (source := earlier[name].source) and source.path:
                    file.take(source.path)
                continue
            self.menus[name] = menu = Choice()
            menu.activated.connect(partial(self._on_choice, name))
            self._grid.addWidget(menu, line, 1)
            if not line:
                self._grid.addWidget(self.volume, line, 2)
            elif declared.kind in ("mask", "labels"):
                tip = f"Paint the {name}, and see the results follow"
                self._grid.addWidget(button("Paint", tip, partial(self.paint_wanted.emit, name)), line, 2)
        self.bind(kept)
        self._fill_gaps()

    def bind(self, layers: Mapping[str, Layer | None]) -> None:
        """Take these layers in place of all others."""
        for layer in self._layers.values():
            for event, callback in self._events(layer):
                event.disconnect(callback)
        old = self._layers
        self._layers = {name: each for name in self._declared if (each := layers.get(name))}
        for layer in self._layers.values():
            for event, callback in self._events(layer):
                event.connect(callback)
        for name in [name for name in self._taken if self._layers.get(name) is not old.get(name)]:
            self._forget(name)
        self._list_layers()

    def choose(self, name: str, layer: Layer | None) -> None:
        """Another scan drops the optional inputs, which were made for the last one."""
        is_other_scan = name == next(iter(self._declared)) and self._layers.get(name) not in (None, layer)
        kept = {
            key: each
            for key, each in self._layers.items()
            if not (is_other_scan and self._declared[key].default)
        }
        self.bind({**kept, name: layer})
        self.changed.emit()

    def _events(self, layer: Layer) -> list[tuple[Any, Callable[..., None]]]:
        events = [(getattr(layer.events, name), self._on_replaced) for name in _REPLACED]
        if isinstance(layer, Labels):  # undoing a stroke only redraws
            events += [(layer.events.paint, self._on_painted), (layer.events.set_data, self._on_redrawn)]
        return events

    def _take(self) -> dict[str, LayerInput]:
        first_name = next(iter(self._declared), "")
        for name, layer in self._layers.items():
            if name not in self._taken:
                self._taken[name] = LayerInput(layer, self._taken.get(first_name))
        return {name: self._taken[name] for name in self._layers}

    def _forget(self, name: str) -> None:
        self._taken.pop(name, None)
        if name == next(iter(self._declared), None):  # the others are placed by it
            self._taken.clear()

    def _on_replaced(self, event: Any) -> None:
        for name in [name for name, layer in self._layers.items() if layer is event.source]:
            self._forget(name)
        self._soon.start()

    def _on_painted(self, event: Any) -> None:
        if is_in_memory(event.source):
            self._soon.start()
        else:
            self._on_replaced(event)

    def _on_redrawn(self, event: Any) -> None:
        self._after_redraws.start()

    def _forget_stale(self) -> None:
        for name in [name for name, taken in self._taken.items() if taken.is_stale()]:
            self._forget(name)

    def _check(self) -> None:
        self._forget_stale()
        filled = self.takes_new_layers and self._fill_gaps()
        if filled or self._taken.keys() != self._layers.keys():
            self.changed.emit()

    def _on_choice(self, name: str, index: int) -> None:
        layer = self._candidates()[index - 1] if index else None
        if layer is not None:
            self.chosen.emit(layer)
        self.choose(name, layer)

    def _on_added(self) -> None:
        self._list_layers()
        self._soon.start()

    def _on_removed(self, event: Any) -> None:
        for name in [name for name, layer in self._layers.items() if layer is event.value]:
            self.choose(name, None)
        self._list_layers()

    def _fill_gaps(self) -> bool:
        """Required inputs take free layers in order. A lazy layer is read only if the user chooses it."""
        layers: dict[str, Layer] = dict(self._layers)
        for name, declared in self._declared.items():
            used = [origin.source for each in layers.values() if (origin := origin_of(each))]
            free = [
                layer
                for layer in self._candidates()
                if isinstance(layer, Labels) == (declared.kind in ("mask", "labels"))
                if is_in_memory(layer) and not self._is_result(layer) and layer not in layers.values()
                if not ((origin := origin_of(layer)) and origin.source in used)
            ]
            if declared.default is None and name in self.menus and name not in layers and free:
                layers[name] = free[0]
        if layers == self._layers:
            return False
        self.bind(layers)
        return True

    def _candidates(self) -> list[Layer]:
        return [layer for layer in self._viewer.layers if isinstance(layer, Image | Labels)]

    def _list_layers(self) -> None:
        candidates = self._candidates()
        for name, menu in self.menus.items():
            default, layer = self._declared[name].default, self._layers.get(name)
            with QSignalBlocker(menu):
                menu.clear()
                menu.addItems([f"(from {default})" if default else "(choose a layer)"])
                menu.addItems([each.name for each in candidates])
                menu.setCurrentIndex(candidates.index(layer) + 1 if layer in candidates else 0)
        first = self._layers.get(next(iter(self._declared), ""))
        origin = first and origin_of(first)
        has_volumes = bool(first and (origin.source.image.leading_axis if origin else first.ndim > 3))
        self.volume.setVisible(has_volumes)
        if not has_volumes:
            with QSignalBlocker(self.volume):
                self.volume.setValue(-1)
