"""A swarm's search over a pipeline's tunables, as rounds of trials. Given their scores, it is repeatable."""

import json
import math
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from imgpipe.engine.trials import Score, Trial
from imgpipe.errors import DataError, UsageError
from imgpipe.pipeline import Pipeline
from imgpipe.swarm import Swarms
from imgpipe.swarm.state import check_method, whole

Changes = Mapping[str, Any]
Scores = dict[str, dict[str, Score]]  # by candidate and case
EVALUATIONS = 400
_PLANNED_GENERATIONS = 40  # fixed, so that a larger budget continues the search of a smaller one
_SCOUTS_A_PARTICLE, _STALLED_GENERATIONS = 3, 5
_IDLE_FLIGHTS = 10  # with no new candidate, after which none is left to find


@dataclass(frozen=True)
class Effort:
    method: str = "apso"
    particles: int = 12
    evaluations: int | None = None
    seconds: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_method(self.method)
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

    @cached_property
    def mean(self) -> float:
        """A failed case counts as 0."""
        return math.fsum(map(as_number, self.scores.values())) / len(self.scores)

    @cached_property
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
        self._home = [each.place_of(self.current[name]) for name, each in self.pipeline.tunables.items()]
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
        with suppress(_BudgetSpent):
            yield from self._try([self.current])
            random, idle = np.random.default_rng(self.effort.seed), 0
            leader: Any = [0.5 if place is None else place for place in self._home]
            while idle < _IDLE_FLIGHTS:
                before = len(self.tried)
                leader = yield from self._flight(leader, random)
                idle = idle + 1 if len(self.tried) == before else 0
        if len(self.best.failures) == len(self.cases):
            case, cause = next(iter(next(iter(self.tried.values())).failures.items()))
            raise DataError(f"Every candidate failed. The first, on '{case}': {cause}")

    def _flight(self, leader: Any, random: np.random.Generator) -> Generator[list[Trial], None, np.ndarray]:
        """Scores have wide plateaus, so a swarm starts from the best of some scouts and ends if it stalls."""
        effort, count = self.effort, _SCOUTS_A_PARTICLE * self.effort.particles
        strata = random.permuted(np.tile(np.arange(count), (len(leader), 1)), axis=1).T  # a Latin hypercube
        scouts = (strata + random.random(strata.shape)) / count
        costs = yield from self._costs_at(scouts)
        start = [leader, *scouts[np.argsort(costs, kind="stable")[: effort.particles - 1]]]
        seed = int(random.integers(1 << 62))
        swarm = Swarms(
            [(0, 1)] * len(leader), effort.method, effort.particles, _PLANNED_GENERATIONS, seed, start
        )
        stalled, least = 0, math.inf
        while stalled < _STALLED_GENERATIONS:
            costs = yield from self._costs_at(swarm.ask())
            swarm.tell(costs)
            stalled, least = 0 if costs.min() < least else stalled + 1, min(least, costs.min())
        return swarm.best()[0][0]

    def _costs_at(self, points: np.ndarray) -> Generator[list[Trial], None, np.ndarray]:
        tunables = self.pipeline.tunables
        candidates = [
            {
                name: self.current[name] if place == home else each.value_at(place)
                for (name, each), place, home in zip(tunables.items(), point, self._home, strict=True)
            }
            for point in points.tolist()
        ]
        yield from self._try(candidates)
        return np.array([self.tried[key_of(each)].cost for each in candidates])

    def _try(self, candidates: Sequence[Changes]) -> Iterator[list[Trial]]:
        while fresh := {key: each for each in candidates if (key := key_of(each)) not in self.tried}:
            if not (affordable := self._affordable(list(fresh.values()))):
                raise _BudgetSpent
            if trials := self.missing(affordable, self.cases):
                start = time.monotonic()
                yield trials
                self._pace = (time.monotonic() - start) / len(trials)
            self.tried |= {key_of(each): self.candidate(each, self.cases) for each in affordable}

    def _affordable(self, candidates: list[Changes]) -> list[Changes]:
        room = int(min(len(candidates), self.effort.most_candidates - len(self.tried)))
        left = self.began + (self.effort.seconds or math.inf) - time.monotonic()
        for count in range(room):
            needed = len(self.missing([candidates[count]], self.cases))
            left -= needed * self._pace
            if needed and left < 0 and self.tried:
                return candidates[:count]
        return candidates[:room]


class _BudgetSpent(Exception):
    pass
