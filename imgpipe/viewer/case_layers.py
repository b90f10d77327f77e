"""The input layers of the case in view, and what the user has painted on each case."""

from typing import Any, NamedTuple

from napari.layers import Layer

from imgpipe.viewer.looking import face, frame
from imgpipe.viewer.saved_case import SavedCase
from imgpipe.viewer.scene import Scene


class _Work(NamedTuple):
    painted: list[Layer]
    chosen: dict[str, Layer]  # by input


class CaseLayers:
    def __init__(self, viewer: Any) -> None:
        self._viewer, self._scene = viewer, Scene(viewer, self.on_painted)
        self._scan: tuple[str, ...] = ()  # the case's name and files
        self._painted: list[Layer] = []
        self._put_away: dict[tuple[str, ...], _Work] = {}

    def on_painted(self, title: str, layer: Layer) -> None:
        layer.name = f"{title} (painted)"
        self._painted.append(layer)

    def turn_to(self, case: SavedCase, chosen: dict[str, Layer]) -> tuple[dict[str, Layer], bool]:
        """The layer for each input, and whether any is the user's own. `chosen` fed the last case."""
        self._put_work_away(chosen)
        self._scan = case.record.case, *case.record.inputs.values()
        self._scene.keep_only(case.inputs)
        self._scene.turn_to_another_case(case.space)
        for number, (name, content) in enumerate(case.inputs.items()):
            self._scene.put(name, content, visible=not number)
        self._painted, own = self._put_away.pop(self._scan, _Work([], {}))
        self._viewer.layers.extend(self._painted)
        own = {name: layer for name, layer in own.items() if layer in self._viewer.layers}
        layers = {name: self._scene.layers(name)[0] for name in case.inputs}
        if case.space:
            face(self._viewer, case.space)
        if layers:
            frame(self._viewer, next(iter(layers.values())))
        return layers | own, bool(own)

    def _put_work_away(self, chosen: dict[str, Layer]) -> None:
        """What was painted before any case was opened stays in the viewer."""
        if self._scan:
            painted = [layer for layer in self._painted if layer in self._viewer.layers]
            own = {name: layer for name, layer in chosen.items() if not self._scene.title_of(layer)}
            self._put_away[self._scan] = _Work(painted, own)
            for layer in painted:
                self._viewer.layers.remove(layer)
