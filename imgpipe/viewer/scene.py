"""The layers that imgpipe keeps in a viewer."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from napari.layers import Labels, Layer
from napari.utils.colormaps import label_colormap

from imgpipe.viewer.layer_inputs import origin_of
from imgpipe.viewer.layers import LayerData, Origin
from imgpipe.viewer.looking import seek_labels
from imgpipe.viewer.space import Space

_GEOMETRY = ("scale", "translate", "axis_labels")


def warm_up(content: list[LayerData]) -> None:
    """Call it off the window's thread: on first use, napari loads pandas and compiles a kernel."""
    for layer in content:
        if layer.type == "labels":
            _warm_up_for(layer.data[0].dtype)


@cache
def _warm_up_for(labels: np.dtype) -> None:
    import_module("pandas")
    corner = np.zeros((4, 4), labels)
    for layout in corner, corner.T, corner[::2, ::2]:
        label_colormap().map(layout)


def create_layer(new: LayerData, visible: bool = True) -> Layer:
    layer = Layer.create(new.data, {"visible": visible} | new.options, new.type)
    if new.origin.source.image.kind == "mask":
        layer.contour, layer.opacity = 1, 1  # filled, it would tint the labels
    return layer


@dataclass
class _Group:
    visible: bool  # when its layers are added
    layers: list[Layer] = field(default_factory=list)
    key: str = ""  # of the result that they show
    withheld: list[Layer] = field(default_factory=list)  # hidden, since that result is gone


class Scene:
    """Layers by title. They are updated in place, which is quick and keeps the user's colours and order.

    A layer that the user paints on is theirs from then on.
    """

    def __init__(self, viewer: Any, on_painted: Callable[[str, Layer], None]) -> None:
        self._viewer, self._on_painted = viewer, on_painted
        self._groups: dict[str, _Group] = {}
        self._given_limits: dict[int, list[float]] = {}
        self._unsettled = False

    def __contains__(self, title: str) -> bool:
        return bool(self.layers(title))

    def titles(self) -> list[str]:
        return list(self._groups)

    def layers(self, title: str) -> list[Layer]:
        group = self._groups.get(title)
        return [layer for layer in group.layers if layer in self._viewer.layers] if group else []

    def title_of(self, layer: Layer) -> str | None:
        return next((title for title, group in self._groups.items() if layer in group.layers), None)

    def shows(self, title: str, key: str) -> bool:
        return title in self and self._groups[title].key == key

    def put(self, title: str, content: list[LayerData], key: str = "", visible: bool = True) -> None:
        for change in self.changes(title, content, key, visible):
            change()

    def changes(
        self, title: str, content: list[LayerData], key: str, visible: bool
    ) -> list[Callable[[], None]]:
        """One for each layer, so that the window can answer between them. `visible` is for a new title."""

        def change(number: int) -> None:
            if not number:
                self._begin(title, content, visible)
            if not (group := self._groups.get(title)):  # the user has taken it meanwhile
                return
            if number < len(group.layers):
                self._update(group.layers[number], content[number])
            else:
                group.layers.append(self._add(content[number], group.visible))
            if number == len(content) - 1:
                for layer in group.withheld:
                    layer.visible = True
                group.key, group.withheld = key, []

        return [partial(change, number) for number in range(len(content))]

    def _begin(self, title: str, content: list[LayerData], visible: bool) -> None:
        layers = self.layers(title)
        if len(layers) == len(content) and all(map(_fits, layers, content)):
            self._groups[title].key = ""
            return
        if layers:
            visible = bool(self._groups[title].withheld) or any(layer.visible for layer in layers)
        self.remove(title)
        self._groups[title] = _Group(visible)

    def withhold(self, title: str) -> None:
        if group := self._groups.get(title):
            group.key = ""
            group.withheld = [
                layer for layer in self.layers(title) if layer.visible or layer in group.withheld
            ]
            for layer in group.withheld:
                layer.visible = False

    def release(self, title: str) -> None:
        for layer in self._groups.pop(title).layers:
            self._given_limits.pop(id(layer), None)

    def remove(self, title: str) -> None:
        if title in self._groups:
            layers = self.layers(title)
            self.release(title)
            for layer in layers:
                self._viewer.layers.remove(layer)

    def keep_only(self, titles: Collection[str]) -> None:
        for title in self._groups.keys() - set(titles):
            self.remove(title)

    def settle(self) -> None:
        """After new layers or a new case, select the top visible one and show a slice that has its labels."""
        layers = self._viewer.layers
        top = next((layer for layer in reversed(layers) if layer.visible), None)
        if self._unsettled and top:
            if layers.selection.active and not layers.selection.active.visible:
                layers.selection.active = top
            if isinstance(top, Labels) and self.title_of(top):
                seek_labels(self._viewer, top)
        self._unsettled = False

    def turn_to_another_case(self, space: Space | None) -> None:
        """The next update sets every layer's contrast, also where the user chose it."""
        for title in self.titles():
            spaces = [origin.space for layer in self.layers(title) if (origin := origin_of(layer))]
            if space and any((old.unit, old.axes) != (space.unit, space.axes) for old in spaces):
                self.remove(title)  # napari would mix up the units
        self._given_limits.clear()
        self._unsettled = True

    def _add(self, new: LayerData, visible: bool) -> Layer:
        layer = create_layer(new, visible)
        layers = self._viewer.layers
        # An opaque image would hide the labels.
        place = len(layers) if new.type == "labels" else _below_labels(layers)
        layers.insert(place, layer)
        self._unsettled = True
        if isinstance(layer, Labels):
            layer.events.paint.connect(self._painted)
        else:
            self._given_limits[id(layer)] = list(layer.contrast_limits)
        return layer

    def _update(self, layer: Layer, new: LayerData) -> None:
        layer.metadata.update(new.options["metadata"])
        layer.data = new.data
        for name in _GEOMETRY:
            if tuple(getattr(layer, name)) != new.options[name]:
                setattr(layer, name, new.options[name])
        if isinstance(layer, Labels):
            return
        if self._given_limits.get(id(layer), limits := list(layer.contrast_limits)) == limits:
            if limits != list(wanted := new.options["contrast_limits"]):
                layer.contrast_limits_range = layer.contrast_limits = wanted
            self._given_limits[id(layer)] = list(layer.contrast_limits)

    def _painted(self, event: Any) -> None:
        if title := self.title_of(event.source):
            self.release(title)
            self._on_painted(title, event.source)


def _fits(layer: Layer, new: LayerData) -> bool:
    """Whether new voxels and their place are all that differ."""

    def manner(origin: Origin) -> tuple[Any, ...]:
        image, rank = origin.source.image, origin.pristine.ndim
        return image.kind, image.names, image.leading_axis, image.unit, origin.space.unit, rank

    old, is_alike = origin_of(layer), layer.multiscale == new.options["multiscale"]
    return is_alike and old is not None and manner(old) == manner(new.origin)


def _below_labels(layers: Any) -> int:
    return max((place + 1 for place, layer in enumerate(layers) if not isinstance(layer, Labels)), default=0)
