"""What the slabs of a volume say to each other. All of them make the same calls, in the same order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpipe.compute import Array, namespace, to_host


class Team:
    """As it stands, a team of one. A larger one must be able to send and receive."""

    rank, size = 0, 1

    def send(self, rank: int, message: Any) -> None:
        """It does not wait. Messages between two slabs keep their order."""
        raise NotImplementedError

    def receive(self, rank: int) -> Any:
        raise NotImplementedError

    @property
    def neighbours(self) -> list[int]:
        return [rank for rank in (self.rank - 1, self.rank + 1) if 0 <= rank < self.size]

    def exchange(self, messages: Sequence[Any]) -> list[Any]:
        """One to each neighbour, and one from each."""
        for rank, message in zip(self.neighbours, messages, strict=True):
            self.send(rank, message)
        return list(map(self.receive, self.neighbours))

    def gather[Part](self, part: Part) -> list[Part]:
        """Every slab's part, in order."""
        for rank in range(self.size):
            if rank != self.rank:
                self.send(rank, part)
        return [part if rank == self.rank else self.receive(rank) for rank in range(self.size)]

    def total(self, part: Any) -> Any:
        """It has the same bits on every slab, so all of them decide alike."""
        first, *others = self.gather(part)
        return sum(others, first)


@dataclass(frozen=True)
class Faces:
    """For each neighbour, the flat indices of the values that it needs, and of the copies of its own."""

    team: Team
    sent: Sequence[Array] = ()
    received: Sequence[Array] = ()

    def traded(self, values: Array) -> list[np.ndarray]:
        return self.team.exchange([to_host(values.take(indices)) for indices in self.sent])

    def refresh(self, values: Array) -> None:
        """Bring the copies up to date."""
        for indices, theirs in zip(self.received, self.traded(values), strict=True):
            values[indices] = namespace(values).asarray(theirs)

    @classmethod
    def of(cls, team: Team, chosen: Array, own: range, depth: int) -> Faces:
        """The chosen voxels within so many planes of each end of a slab's own planes."""

        def within(start: int) -> Array:
            return namespace(chosen).flatnonzero(chosen[start : start + depth]) + start * chosen[0].size

        are_before = [rank < team.rank for rank in team.neighbours]
        sent = [within(own.start if is_before else own.stop - depth) for is_before in are_before]
        received = [within(own.start - depth if is_before else own.stop) for is_before in are_before]
        return cls(team, sent, received)
