"""Try sets of parameters on cases, in this process or on workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from imgpipe.compute import Device
from imgpipe.compute.memory import available_memory, memory_limit
from imgpipe.engine.cache import FixedSteps
from imgpipe.engine.evaluate import Trace, evaluate_with_fallback
from imgpipe.engine.work import Queue, Seat
from imgpipe.errors import DataError, collect_warnings, explain
from imgpipe.pipeline import Pipeline
from imgpipe.results.record import WORKER_DIED
from imgpipe.stages.sources import Source
from imgpipe.values import Image

_FREE_MEMORY = 0.3  # below this share, a case is read anew for each trial


class Trial(NamedTuple):
    case: str
    changes: Mapping[str, Any]  # by step.parameter

    @property
    def name(self) -> str:
        return f"{self.case} with {dict(self.changes)}"


Score = float | str  # or why there is none


class Example(NamedTuple):
    inputs: Mapping[str, Image]
    score: Callable[[Image], float]


@dataclass
class TrialJob:
    """The pipeline has the scored output alone. Each process runs a case's untuned steps once."""

    pipeline: Pipeline
    examples: Callable[[str], Example]
    sources: dict[str, Source] = field(default_factory=dict)
    _kept: dict[str, tuple[Example, FixedSteps]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}

    def run(self, trial: Trial, seat: Seat) -> Score:
        try:
            with seat.turn:
                example, output = self.output(trial, seat.device(0))
                return example.score(output)
        except (Exception, SystemExit) as error:  # a user's stage may call sys.exit
            return explain(error)

    def output(self, trial: Trial, device: Device) -> tuple[Example, Image]:
        example, fixed = self._kept.get(trial.case) or self._load(trial.case)
        try:
            plan = self.pipeline.with_parameters(trial.changes).plan(example.inputs)
        except ValidationError as error:
            raise DataError(f"These parameters do not go together: {error.errors()[0]['msg']}.") from None
        (output,) = evaluate_with_fallback(
            plan, example.inputs, Trace(device), cache=fixed, download=False
        ).values()
        assert isinstance(output, Image)
        return example, output

    def forget(self) -> None:
        self._kept.clear()

    def has_succeeded(self, trial: Trial) -> None:
        """A trial leaves no trace."""

    def give_up(self, trial: Trial) -> Score:
        return WORKER_DIED

    def _load(self, case: str) -> tuple[Example, FixedSteps]:
        with collect_warnings():
            example = self.examples(case)
        tuned = {name.rpartition(".")[0] for name in self.pipeline.tunables}
        loaded = example, FixedSteps(self.pipeline.plan(example.inputs), tuned)
        if not self._kept or _has_memory_to_spare():
            self._kept[case] = loaded
        return loaded


def _has_memory_to_spare() -> bool:
    """A container's limit can be far below what the host has free."""
    import psutil  # here, to keep it out of every run's start-up

    limit = memory_limit()
    return min(available_memory(), limit - psutil.Process().memory_info().rss) > _FREE_MEMORY * limit


class Rounds(Queue[Trial]):
    """A backlog that takes up the next round of trials once the last is scored."""

    def __init__(self, rounds: Iterator[Sequence[Trial]], on_score: Callable[[Trial, Score], None]) -> None:
        super().__init__(())
        self._rounds, self._on_score, self._unscored = rounds, on_score, 0
        self._refill()

    def settle(self, trials: Sequence[Trial], scores: Sequence[Any]) -> None:
        for trial, score in zip(trials, scores, strict=True):
            self._on_score(trial, score)
        self._unscored -= len(trials)
        self._refill()

    def _refill(self) -> None:
        if not self._unscored:
            self.waiting.extend(next(filter(None, self._rounds), ()))
            self._unscored = len(self.waiting)
