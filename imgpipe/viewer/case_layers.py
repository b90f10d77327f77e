"""The input layers of the case in view, and what the user has painted on each case."""

from typing import Any

from napari.layers import Layer

from imgpipe.viewer.looking import face, frame
from imgpipe.viewer.saved import SavedCase
from imgpipe.viewer.scene import Scene


class CaseLayers:
    def __init__(self, viewer: Any) -> None:
        self._viewer, self._scene = viewer, Scene(viewer, self.on_painted)
        self._case: tuple[str, str] | None = None  # its name and its scan
        self._painted: dict[tuple[str, str] | None, list[Layer]] = {}
        self._chosen: dict[tuple[str, str] | None, dict[str, Layer]] = {}

    def on_painted(self, title: str, layer: Layer) -> None:
        layer.name = f"{title} (painted{f' on {self._case[0]}' if self._case else ''})"
        self._painted.setdefault(self._case, []).append(layer)

    def turn_to(self, case: SavedCase, chosen: dict[str, Layer]) -> tuple[dict[str, Layer], bool]:
        """The layer for each input, and whether any is the user's own. `chosen` fed the last case."""
        self._chosen[self._case] = {
            name: each for name, each in chosen.items() if not self._scene.title_of(each)
        }
        self._show_painted(False)
        self._case = case.record.case, next(iter(case.record.inputs.values()), "")
        self._scene.keep_only(case.inputs)
        self._scene.turn_to_another_case()
        for number, (name, content) in enumerate(case.inputs.items()):
            self._scene.put(name, content, visible=not number)
        self._show_painted(True)
        own = {
            name: each
            for name, each in self._chosen.get(self._case, {}).items()
            if each in self._viewer.layers
        }
        layers = {name: self._scene.layers(name)[0] for name in case.inputs}
        if case.space:
            face(self._viewer, case.space)
        if layers:
            frame(self._viewer, next(iter(layers.values())))
        return layers | own, bool(own)

    def _show_painted(self, visible: bool) -> None:
        for layer in [*self._painted.get(self._case, ()), *self._chosen.get(self._case, {}).values()]:
            layer.visible = visible
