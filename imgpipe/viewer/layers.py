"""An image as napari layers. This does the slow part, so that any thread can, and touches no window."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imgpipe.report.overlay import MASK_COLOUR, NAMED_COLOURS
from imgpipe.values import Image, Kind
from imgpipe.viewer.sources import Source, as_shown
from imgpipe.viewer.space import Placed, Space

MARK = "imgpipe"  # the key of a layer's Origin in its metadata
# Past these, copying the voxels or sending a plane to the screen would freeze the window.
_MOST_PIXELS, _MOST_VOXELS = 2048**2, 1 << 25
_SHORT_AXIS = 256
_MOST_SHORT_LABELS = 60_000
_MOST_CHANNELS = 6  # more get a slider
_CHANNEL_COLOURS = ("green", "magenta", "cyan", "yellow", "blue", "red")
_RGB = ("red", "green", "blue")
_SAMPLED_PLANES, _SAMPLED_SIDE = 5, 160
_OPACITY = 0.5


class LayerData(NamedTuple):
    data: Any
    options: dict[str, Any]
    type: str

    @property
    def origin(self) -> Origin:
        return self.options["metadata"][MARK]


@dataclass(frozen=True, eq=False)
class Origin:
    """What a layer was made from."""

    source: Source
    space: Space
    pristine: Any  # its voxels before anyone painted on them

    @property
    def legend(self) -> tuple[str, ...]:
        """The names of labels 1, 2, ..., as far as they have colours of their own."""
        image = self.source.image
        return image.names[: len(NAMED_COLOURS)] if image.kind == "labels" else ()

    def __deepcopy__(self, memo: Any) -> Origin:
        """napari copies the metadata when it duplicates a layer."""
        return self


def layers_of(source: Source, space: Space, title: str) -> list[LayerData]:
    """Channels and classes get a layer each."""
    image = source.image
    is_region = image.kind in ("mask", "labels")
    placed, *coarser = (space.place(_drawn(each, image.kind)) for each in (image, *source.coarser))

    def layer(index: Any, name: str, style: dict[str, Any]) -> LayerData:
        *finer, last = (each.data if index is None else each.data[index] for each in (placed, *coarser))
        data, *_ = levels = [*finer, *_pyramid(last, len(placed.axes))]
        options = _geometry(placed, image.axes[: data.ndim - len(placed.axes)]) | style
        options |= {"name": name, "multiscale": len(levels) > 1}
        options["metadata"] = {MARK: Origin(source, space, data)}
        if is_region:
            return LayerData(levels if levels[1:] else paintable(np.asarray(data)), options, "labels")
        limits = (0, 1) if image.kind == "memberships" else contrast_limits(last)
        return LayerData(
            levels if levels[1:] else data, options | {"contrast_limits": limits, "rgb": False}, "image"
        )

    if is_region:
        return [layer(None, title, _region_style(image))]
    if image.leading_axis not in ("channel", "class") or len(placed.data) > _MOST_CHANNELS:
        return [layer(None, title, {"colormap": "gray", "blending": "translucent"})]
    count = len(placed.data)
    colours = NAMED_COLOURS if image.kind == "memberships" else _RGB if count == 3 else _CHANNEL_COLOURS
    names = image.names or range(first := int(image.kind == "memberships"), first + count)
    return [
        layer(number, f"{title}: {name}", {"colormap": colour, "blending": "additive"})
        for number, name, colour in zip(range(count), names, colours, strict=False)
    ]


def _drawn(image: Image, kind: Kind) -> Image:
    if kind not in ("mask", "labels"):
        return image
    image = as_shown(image, kind)
    return image.with_data(image.data.astype(np.uint8)) if image.is_lazy and kind == "mask" else image


def drawable(image: Image) -> Image:
    """Features become one picture, with a row for each item."""
    return Image(image.data, axes=("y", "x")) if image.is_stack and image.data.ndim == 2 else image


def stacked(contents: Iterable[tuple[list[LayerData], bool]]) -> list[LayerData]:
    """From each image's layers and whether they are visible. Labels go above the images."""
    layers = [
        layer._replace(options=layer.options | {"visible": visible})
        for content, visible in contents
        for layer in content
    ]
    return sorted(layers, key=lambda layer: layer.type == "labels")


def shown_at_first(kinds: Mapping[str, str]) -> list[str]:
    """Of results by title: the labels, or else the masks, or else the first image."""
    for wanted in "labels", "mask":
        if titles := [title for title, kind in kinds.items() if kind == wanted]:
            return titles
    return [title for title, kind in kinds.items() if kind not in ("table", "model")][:1]


def _geometry(placed: Placed, leading: tuple[str, ...]) -> dict[str, Any]:
    return {
        "scale": (*[1.0] * len(leading), *placed.scale.tolist()),
        "translate": (*[0.0] * len(leading), *placed.translate.tolist()),
        "axis_labels": (*leading, *placed.axes),
        "units": (*["pixel"] * len(leading), *[placed.unit or "pixel"] * len(placed.axes)),
    }


def _region_style(image: Image) -> dict[str, Any]:
    """In the report's colours."""
    style: dict[str, Any] = {"opacity": _OPACITY}
    if image.kind == "mask":
        style["colormap"] = ["transparent", MASK_COLOUR]
    elif image.names:
        style["colormap"] = ["transparent", *NAMED_COLOURS]
        style["features"] = {"name": ["background", *image.names]}
    return style


def _pyramid(data: Any, rank: int) -> list[Any]:
    """Of views, which cost nothing. napari then draws only what is on the screen."""
    levels = [data]
    while math.prod(shape := levels[-1].shape[-rank:]) > _MOST_VOXELS or math.prod(sorted(shape)[-2:]) > (
        _MOST_PIXELS if len(levels) == 1 else _MOST_PIXELS // 4
    ):
        levels.append(levels[-1][(..., *(slice(None, None, 1 + (length > _SHORT_AXIS)) for length in shape))])
    return levels


def paintable(labels: np.ndarray) -> np.ndarray:
    """A copy, with room for more labels. napari draws up to 16 bits without converting them."""
    if labels.dtype == bool:
        return labels.astype(np.uint8)
    fits = labels.view(f"u{labels.itemsize}").max() < _MOST_SHORT_LABELS  # a negative one reads as huge
    return labels.astype(np.uint16 if fits else labels.dtype)


def contrast_limits(data: Any) -> tuple[float, float]:
    """From a few planes, so that a lazy or mapped array is never read whole."""
    grid = tuple(slice(None, None, -(-length // _SAMPLED_SIDE)) for length in data.shape[-2:])
    stack = data.shape[:-2]
    numbers = np.unique(np.linspace(0, math.prod(stack), _SAMPLED_PLANES + 2)[1:-1].astype(int))
    planes = [
        np.asarray(data[(*map(int, np.unravel_index(n, stack) if stack else ()), *grid)]) for n in numbers
    ]
    values = np.concatenate(planes, axis=None).astype(float)
    values = values[np.isfinite(values)]
    if not values.size:
        return 0, 1
    low, high = np.percentile(values, [0.5, 99.8]).tolist()
    high = high if high > low else float(values.max())
    return low, high if high > low else low + max(1, abs(low))
