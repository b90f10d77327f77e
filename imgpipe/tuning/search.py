"""A swarm's search over a pipeline's tunables, as rounds of trials. Given their scores, it is repeatable."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imgpipe.engine.trials import Score, Trial
from imgpipe.errors import DataError, UsageError, suggest
from imgpipe.pipeline import Pipeline
from imgpipe.swarm import METHODS, Swarms
from imgpipe.swarm.state import whole

Changes = Mapping[str, Any]
Scores = dict[str, dict[str, Score]]  # by candidate and case
EVALUATIONS = 400
_PLANNED_GENERATIONS = 40  # fixed, so that a larger budget continues the search of a smaller one
_IDLE_GENERATIONS = 200  # with no new candidate, after which none is left to find


@dataclass(frozen=True)
class Effort:
    method: str = "alc"
    particles: int = 12
    evaluations: int | None = None
    seconds: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UsageError(f"Unknown method '{self.method}'. {suggest(self.method, METHODS)}")
        whole("particles", self.particles, 2)
        whole("seed", self.seed, 0)
        if self.evaluations is not None:
            whole("evaluations", self.evaluations, 1)
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise UsageError(f"The time is {self.seconds} seconds, but must be above 0.")

    @property
    def most_candidates(self) -> float:
        return self.evaluations or (math.inf if self.seconds else EVALUATIONS)


@dataclass(frozen=True)
class Candidate:
    changes: Changes  # a value for every tunable
    scores: Mapping[str, Score]  # by case

    @property
    def failures(self) -> dict[str, str]:
        return {case: score for case, score in self.scores.items() if isinstance(score, str)}

    @property
    def mean(self) -> float:
        """A failed case counts as 0."""
        return math.fsum(map(as_number, self.scores.values())) / len(self.scores)

    @property
    def cost(self) -> float:
        return len(self.failures) * 2 - self.mean


def as_number(score: Score) -> float:
    return 0.0 if isinstance(score, str) else score


def key_of(changes: Changes) -> str:
    return json.dumps(changes, sort_keys=True)


@dataclass
class Search:
    """`known` scores are not sought again, so replaying a search resumes it."""

    pipeline: Pipeline
    cases: Sequence[str]
    effort: Effort
    known: Scores = field(default_factory=dict)
    tried: dict[str, Candidate] = field(default_factory=dict)  # in order, from the current parameters
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        parameters = self.pipeline.plain_parameters()
        self.current = {name: parameters[name] for name in self.pipeline.tunables}
        self._pace = 0.0  # seconds a trial, in the last round

    @property
    def best(self) -> Candidate:
        """Of equals, the first."""
        return min(self.tried.values(), key=lambda candidate: candidate.cost)

    def note(self, trial: Trial, score: Score) -> None:
        self.known.setdefault(key_of(trial.changes), {})[trial.case] = score

    def candidate(self, changes: Changes, cases: Sequence[str]) -> Candidate:
        return Candidate(changes, {case: self.known[key_of(changes)][case] for case in cases})

    def missing(self, candidates: Sequence[Changes], cases: Sequence[str]) -> list[Trial]:
        """Case by case, so that a worker's batch needs few images."""
        known = [self.known.get(key_of(changes), {}) for changes in candidates]
        return [
            Trial(case, each)
            for case in cases
            for each, has in zip(candidates, known, strict=True)
            if case not in has
        ]

    def rounds(self) -> Iterator[list[Trial]]:
        """Each must be scored and noted before the next is asked for."""
        tunables, effort = self.pipeline.tunables, self.effort
        places = [each.place_of(self.current[name]) for name, each in tunables.items()]
        start = [0.5 if place is None else place for place in places]
        swarm = Swarms(
            [(0, 1)] * len(start), effort.method, effort.particles, _PLANNED_GENERATIONS, effort.seed, start
        )

        def decoded(point: Sequence[float]) -> Changes:
            return {
                name: self.current[name] if place == home else each.value_at(place)
                for (name, each), place, home in zip(tunables.items(), point, places, strict=True)
            }

        idle = 0
        while idle < _IDLE_GENERATIONS:
            generation = list(map(decoded, swarm.ask().tolist()))
            fresh = {
                key: each for each in (self.current, *generation) if (key := key_of(each)) not in self.tried
            }
            affordable = self._affordable(list(fresh.values()))
            yield from self._try(affordable)
            if len(affordable) < len(fresh):
                break
            swarm.tell(np.array([self.tried[key_of(each)].cost for each in generation]))
            idle = 0 if fresh else idle + 1
        if len(self.best.failures) == len(self.cases):
            case, cause = next(iter(next(iter(self.tried.values())).failures.items()))
            raise DataError(f"Every candidate failed. The first, on '{case}': {cause}")

    def _affordable(self, candidates: list[Changes]) -> list[Changes]:
        room = min(len(candidates), self.effort.most_candidates - len(self.tried))
        left = self.began + (self.effort.seconds or math.inf) - time.monotonic()
        for count in range(int(room)):
            needed = len(self.missing([candidates[count]], self.cases))
            left -= needed * self._pace
            if needed and left < 0 and (count or self.tried):
                return candidates[:count]
        return candidates[: int(room)]

    def _try(self, candidates: list[Changes]) -> Iterator[list[Trial]]:
        if trials := self.missing(candidates, self.cases):
            start = time.monotonic()
            yield trials
            self._pace = (time.monotonic() - start) / len(trials)
        self.tried |= {key_of(each): self.candidate(each, self.cases) for each in candidates}
