"""One pass over the chunks of lazy arrays, as a task that threads or workers can take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from imgpipe.chunks.boxes import Grid, Shape, grown, shape_of
from imgpipe.chunks.driver import Items, current_driver
from imgpipe.chunks.lazy import Lazy
from imgpipe.chunks.making import pieces_of
from imgpipe.chunks.mapping import Chunk, needs_of
from imgpipe.chunks.shelves import Store
from imgpipe.compute import Device, to_host
from imgpipe.compute.devices import is_cuda_array
from imgpipe.errors import collect_warnings


@dataclass(frozen=True)
class Pass:
    function: Callable[[Chunk], Any]
    arrays: Sequence[Lazy]
    grid: Grid
    halo: Shape | None = None
    closed: bool = False  # whether a chunk also takes the first plane of the next
    store: Store | None = None
    is_transfer: bool = False  # from or to a file of the user's, which takes the host and not the device

    def run(self, items: Items | None = None, **options: Any) -> list[Any]:
        """On these chunks, or on all. The options are those of `Driver.run`."""
        items = dict.fromkeys(range(len(self.grid))) if items is None else items
        return current_driver().run(self, items, **options)

    def __call__(self, number: int, own: Any, device: Device) -> tuple[Any, list[str]]:
        core = self.grid.box(number)
        before = self.halo or (0,) * len(core)
        box = grown(core, before, [margin + self.closed for margin in before], self.grid.shape)
        with collect_warnings() as warnings:
            pieces = tuple(pieces_of(needs_of(self.arrays, box), device))
            chunk = Chunk(pieces, box, core, self.grid.shape, device, number, own)
            report = self.function(chunk)
            if self.store:
                piece, report = report
                self.store.write(number, piece[chunk.local(core)] if piece.shape == shape_of(box) else piece)
        return _on_host(report), warnings


def _on_host(report: Any) -> Any:
    if isinstance(report, tuple):
        return getattr(report, "_make", tuple)(map(_on_host, report))
    return to_host(report) if is_cuda_array(report) else report
