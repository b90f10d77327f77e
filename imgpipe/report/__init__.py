"""Pictures of results, and the page that shows them."""

from collections.abc import Iterable, Mapping
from typing import Any

from imgpipe.chunks.boxes import even_edges
from imgpipe.report.overlay import draw_overlay
from imgpipe.report.page import write_report
from imgpipe.report.sheet import draw_sheet
from imgpipe.values import Image, Value

__all__ = ["draw_case", "write_report"]
_MOST_VOXELS, _MOST_CHANNELS = 1 << 23, 4  # that are loaded from an image that ran in chunks


def draw_case(
    scan: Image, regions: Mapping[str, Image], outputs: Iterable[Value]
) -> tuple[bytes, dict[str, str]]:
    if scan.is_lazy:
        regions = {kind: _middle_of(image) for kind, image in regions.items() if image.shape == scan.shape}
        scan = _middle_of(scan.pick(0) if scan.leading_axis and len(scan.data) > _MOST_CHANNELS else scan)
    return draw_sheet(scan, outputs) if scan.is_stack and not regions else draw_overlay(scan, regions)


def _middle_of(image: Image) -> Image:
    edges = even_edges(image.shape, _MOST_VOXELS)
    box = [slice((n - edge) // 2, (n + edge) // 2) for n, edge in zip(image.shape, edges, strict=True)]
    index: Any = ..., *box
    return image.shifted(image.data[index], [part.start for part in box]).loaded()
