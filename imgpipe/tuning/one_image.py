"""A search on one image in memory, in this thread, which another can watch and stop."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from imgpipe.compute.interrupts import Interrupted, Interruption, stop_if_interrupted
from imgpipe.engine.inputs import load_inputs, workload
from imgpipe.engine.sizing import Demand
from imgpipe.engine.trials import TrialJob
from imgpipe.engine.work import Seat
from imgpipe.errors import plural
from imgpipe.pipeline import Pipeline
from imgpipe.tuning.outcome import Comparison
from imgpipe.tuning.scoring import METRICS, Scoring, Unlabelled, checked_truth
from imgpipe.tuning.search import EVALUATIONS, Effort, Search
from imgpipe.tuning.target import device_for, settled_scoring, target_of
from imgpipe.values import Image

_CASE = "this image"


class OneImageSearch:
    def __init__(self, pipeline: Pipeline, unlabelled: Unlabelled, device: str) -> None:
        self._pipeline, self._scoring, self._device = pipeline, Scoring(unlabelled=unlabelled), device
        self._interruption, self._progress = Interruption(), "Tuning…"

    def progress(self) -> str:
        return self._progress

    def stop(self) -> None:
        self._interruption.request()

    def run(self, given: Mapping[str, Image], truth: Image) -> tuple[Mapping[str, Any], str]:
        """The best parameters, also if it is stopped, and a sentence on their score."""
        target = target_of(self._pipeline, None, [given])
        inputs, truth = load_inputs(target.plan(given), given), checked_truth(truth)
        scoring, _ = settled_scoring(target, self._scoring, inputs, truth)
        example, metric = scoring.example(inputs, truth), METRICS[scoring.metric]
        device = device_for(self._device, Demand(EVALUATIONS, workload(inputs)))
        job, search = TrialJob(target, lambda case: example), Search(target, [_CASE], Effort())
        with suppress(Interrupted), self._interruption.heeded():
            for trials in search.rounds():
                for trial in trials:
                    stop_if_interrupted()
                    search.note(trial, job.run(trial, Seat(lambda voxels: device)))
                if search.tried:
                    self._progress = (
                        f"Tuning: {len(search.tried)} of {EVALUATIONS}, best {metric} {search.best.mean:.3f}"
                    )
        if not search.tried:
            return {}, "Stopped before any result."
        scores = Comparison(search.candidate(search.current, [_CASE]), search.best)
        tried = plural(len(search.tried), "candidate")
        return search.best.changes, f"{metric} {scores} after {tried}. Expect less on other images."
