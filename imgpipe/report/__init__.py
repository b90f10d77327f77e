"""Pictures of results, and the page that shows them."""

from imgpipe.report.overlay import draw_overlay
from imgpipe.report.page import write_report
from imgpipe.report.pictures import draw_case

__all__ = ["draw_case", "draw_overlay", "write_report"]
