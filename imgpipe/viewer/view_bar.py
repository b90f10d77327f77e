"""Buttons for the planes of a volume, and the names of the labels in view."""

import html
from functools import partial
from typing import Any

from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget

from imgpipe.viewer.layer_inputs import origin_of
from imgpipe.viewer.looking import slice_across
from imgpipe.viewer.widgets import button, fill, row

_PLANES = ("Axial", "Coronal", "Sagittal")


class ViewBar(QWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self.planes = {
            name: button(name, f"Show {name.lower()} slices", partial(slice_across, viewer, axis))
            for axis, name in enumerate(_PLANES)
        }
        self._buttons, self.legend = row(*self.planes.values()), QLabel(wordWrap=True)
        fill(QVBoxLayout(self), self._buttons, self.legend)
        viewer.layers.events.connect(self._on_event)
        self._refresh()

    def _on_event(self, event: Any) -> None:
        if event.type in ("inserted", "removed", "visible", "data", "colormap"):
            self._refresh()

    def _refresh(self) -> None:
        origins = [(layer, origin) for layer in self._viewer.layers if (origin := origin_of(layer))]
        self._buttons.setVisible(any(layer.axis_labels[-3:] == ("S", "A", "R") for layer, _ in origins))
        entries = [
            f'<span style="color: {_css(layer.get_color(number))}">■</span>&nbsp;{html.escape(name)}'
            for layer, origin in origins
            if layer.visible
            for number, name in enumerate(origin.legend, start=1)
        ]
        self.legend.setText(" &nbsp; ".join(entries))
        self.legend.setVisible(bool(entries))


def _css(colour: Any) -> str:
    return (
        "transparent"
        if colour is None
        else "#" + bytes(round(255 * float(part)) for part in colour[:3]).hex()
    )
