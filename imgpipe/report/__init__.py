"""Pictures of results, and the page that shows them."""

from collections.abc import Iterable, Mapping

from imgpipe.report.overlay import draw_overlay
from imgpipe.report.page import write_report
from imgpipe.report.sheet import draw_sheet
from imgpipe.values import Image, Value

__all__ = ["draw_case", "write_report"]


def draw_case(
    scan: Image, regions: Mapping[str, Image], outputs: Iterable[Value]
) -> tuple[bytes, dict[str, str]]:
    return draw_sheet(scan, outputs) if scan.is_stack and not regions else draw_overlay(scan, regions)
