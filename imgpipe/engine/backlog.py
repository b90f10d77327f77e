"""The cases that a run still has to do."""

from collections.abc import Callable, Iterable, Sequence

from imgpipe.dataset import Case
from imgpipe.engine.job import Outcome, is_for_lack_of_space
from imgpipe.engine.work import Queue
from imgpipe.errors import DataError, notice

_FAILURES_OF_A_FULL_DISK = 16


class Backlog(Queue[Case]):
    def __init__(self, cases: Iterable[Case], on_done: Callable[[Outcome], None]) -> None:
        super().__init__(cases)
        self._on_done = on_done
        self._shared = False
        self._out_of_space = 0

    def settle(self, cases: Sequence[Case], outcomes: Sequence[Outcome | None]) -> None:
        """A case without an outcome was held by another run, and comes round again."""
        for case, outcome in zip(cases, outcomes, strict=True):
            if outcome:
                self._on_done(outcome)
                self._watch_space(outcome)
                continue
            self.waiting.append(case)
            if not self._shared:
                self._shared = True
                notice(f"Another run is at work on '{case.name}'. The two will share the cases.")

    def _watch_space(self, outcome: Outcome) -> None:
        """One large case may fail where the others fit. Many in a row will not."""
        self._out_of_space = self._out_of_space + 1 if is_for_lack_of_space(outcome.record) else 0
        if self._out_of_space >= _FAILURES_OF_A_FULL_DISK:
            raise DataError(f"{outcome.record.message} Free some space, and run the same command again.")
