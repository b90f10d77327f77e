"""Choose the picture for a case or an image, and load no more than it needs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from imgpipe.chunks.boxes import even_edges
from imgpipe.report.overlay import Drawing, draw_overlay
from imgpipe.report.sheet import draw_sheet
from imgpipe.values import Image, Value

_MOST_VOXELS, _MOST_CHANNELS = 1 << 23, 4  # that are loaded from a lazy image
_MOST_VOLUMES = 6


def draw_case(scan: Image, regions: Mapping[str, Image], outputs: Iterable[Value]) -> Drawing:
    """The first input, under the mask and the labels that lie on its grid."""
    if scan.is_lazy or any(image.is_lazy for image in regions.values()):
        regions = {kind: _middle_of(image) for kind, image in regions.items() if image.shape == scan.shape}
        scan = _middle_of(scan.pick(0) if scan.leading_axis and len(scan.data) > _MOST_CHANNELS else scan)
    scan, regions = scan.on("cpu"), {kind: image.on("cpu") for kind, image in regions.items()}
    return draw_sheet(scan, outputs) if scan.is_stack and not regions else draw_overlay(scan, regions)


def draw_volumes(image: Image) -> Iterator[tuple[str, Drawing]]:
    """An image on its own: a picture of each of its first channels, classes or times, with its name."""
    if image.is_stack and not image.is_lazy:
        yield "", draw_sheet(image.on("cpu"), ())
        return
    count = min(len(image.data), _MOST_VOLUMES) if image.leading_axis else 1
    for n in range(count):
        volume = image.pick(n)
        volume = (_middle_of(volume, _MOST_VOXELS // count) if volume.is_lazy else volume).on("cpu")
        name = f"{image.leading_axis} {n}" if image.leading_axis else ""
        if image.kind in ("mask", "labels"):
            yield name, draw_overlay(None, {"labels": volume})
        else:
            yield image.names[n] if name and image.names[n:] else name, draw_overlay(volume, {})


def _middle_of(image: Image, voxels: int = _MOST_VOXELS) -> Image:
    edges = even_edges(image.shape, voxels)
    box = [slice((n - edge) // 2, (n + edge) // 2) for n, edge in zip(image.shape, edges, strict=True)]
    index: Any = ..., *box
    return image.shifted(image.data[index], [part.start for part in box]).loaded()
