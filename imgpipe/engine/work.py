"""What workers can be given, and the queue that it waits in."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from imgpipe.compute import Device
from imgpipe.stages.sources import Source


@dataclass(frozen=True)
class Seat:
    """Where a case computes."""

    device: Callable[[int], Device]  # for so many voxels
    turn: AbstractContextManager[Any] = field(default_factory=nullcontext)  # held while it computes
    on_step: Callable[[str], None] = lambda step: None
    used_a_gpu_elsewhere: Callable[[], bool] = lambda: False  # on workers that it shares its steps with


class Work(Protocol):
    """A job of cases, of a search's trials, or of an image's chunks. Each item has a `name`."""

    @property
    def sources(self) -> dict[str, Source]:
        """Of the user's stages."""

    def run(self, item: Any, seat: Seat, /) -> Any: ...

    def has_succeeded(self, item: Any, /) -> bool | None:
        """After its worker died. None if it left no record."""

    def give_up(self, item: Any, /) -> Any:
        """The outcome of one that kills its workers."""

    def forget(self) -> None:
        """Give back the memory that was kept for the next item."""


class Queue[Item](ABC):
    def __init__(self, items: Iterable[Item]) -> None:
        self.waiting = deque(items)

    def take(self, most: int) -> list[Item]:
        return [self.waiting.popleft() for _ in range(min(most, len(self.waiting)))]

    @abstractmethod
    def settle(self, items: Sequence[Item], outcomes: Sequence[Any], /) -> None: ...
