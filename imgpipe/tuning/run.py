"""`imgpipe.tune`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

from imgpipe.cohort.run import AnyPath, as_paths, named_paths
from imgpipe.compute import Device
from imgpipe.engine.keywords import load_for
from imgpipe.engine.resources import Resources
from imgpipe.engine.running import run_trials
from imgpipe.engine.sizing import Demand
from imgpipe.engine.trials import Rounds, Score, Trial, TrialJob
from imgpipe.files import absolute
from imgpipe.io.selecting import EVERYTHING, Selection
from imgpipe.pipeline import Pipeline, load_pipeline
from imgpipe.pipeline.editing import edited_text
from imgpipe.results.recipe import Recipe
from imgpipe.stages import load_plugin
from imgpipe.tuning.display import TuningDisplay
from imgpipe.tuning.journal import Journal
from imgpipe.tuning.labelled import LabelledCases, find_labelled, split
from imgpipe.tuning.outcome import Comparison, Tuned
from imgpipe.tuning.report import report_of
from imgpipe.tuning.resuming import drop_if_stale, search_digest
from imgpipe.tuning.scoring import Scoring, Unlabelled
from imgpipe.tuning.search import EVALUATIONS, Effort, Search
from imgpipe.tuning.target import device_for, target_of

HOLDOUT = 0.3


def tune(
    pipeline: AnyPath,
    scans: AnyPath | Iterable[AnyPath],
    /,
    truth: AnyPath | None,
    out: AnyPath,
    *,
    params: Mapping[str, Any] | None = None,
    output: str | None = None,
    metric: str = "auto",
    unlabelled: Unlabelled = None,
    holdout: float = HOLDOUT,
    method: str = Effort.method,
    particles: int = Effort.particles,
    evaluations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    client: Any = None,
    plugins: Iterable[AnyPath] = (),
    channel: int | str | None = None,
    time: int | None = None,
    level: int | None = None,
    volume: int | None = None,
    progress: bool = True,
    **inputs: AnyPath,
) -> Tuned:
    """Search the parameters in a pipeline's `tune:` block, as `imgpipe tune` does. It resumes if run again.

    Args:
        pipeline: A YAML file, or the name of a built-in.
        scans: A file, a folder, a glob or a CSV manifest, or a list of these.
        truth: A folder of labelled images paired by name, or one file. None if the manifest has the column.
        out: The YAML file to write. The report and the trials' scores go beside it.
        params: Changes to the parameters that the search starts from.
        output: The output to score. By default the first labels, or else the first mask.
        metric: "dice", "f1" for objects, or "auto".
        unlabelled: The value that marks unlabelled voxels in the truth, or "slices" for its blank slices.
        holdout: The share of the images to keep from the search, and to judge its result by.
        method: "pso", "apso" or "alc".
        particles: The size of the swarm.
        evaluations: How many candidates to try on every image. By default 400, unless `seconds` is given.
        seconds: How long to search.
        seed: For the swarm and the split.

    The other arguments are those of `imgpipe.batch`.
    """
    for plugin in as_paths(plugins):
        load_plugin(plugin)
    loaded, others = load_for(tune, pipeline, params), named_paths(inputs)
    tuning = Tuning(
        loaded,
        output,
        Scoring(metric, unlabelled),
        Effort(method, particles, evaluations, seconds, seed),
        Resources(device, workers, client),
        TuningDisplay(progress),
    )
    labels, selection = as_paths([truth])[0] if truth else None, Selection(channel, time, level)
    return tuning.run(as_paths(scans), labels, others, volume, holdout, absolute(out), selection)


@dataclass(frozen=True)
class Tuning:
    pipeline: Pipeline
    output: str | None
    scoring: Scoring
    effort: Effort
    resources: Resources
    display: TuningDisplay

    def run(
        self,
        scans: Sequence[Path],
        truth: Path | None,
        others: Mapping[str, Path],
        volume: int | None,
        holdout: float,
        out: Path,
        selection: Selection = EVERYTHING,
    ) -> Tuned:
        began = monotonic()
        with self.display.showing_notices():
            cases = find_labelled(self.pipeline, scans, truth, others, volume, selection)
            training, held_out = split(list(cases), holdout, self.effort.seed)
            target = target_of(self.pipeline, self.output, [case.inputs for case in cases.values()])
            journal = Journal(out, self.pipeline.files)
            labelled, voxels = LabelledCases(target, cases, self.scoring).checked(training[0])
            demand = Demand((self.effort.evaluations or EVALUATIONS) * len(cases), voxels)
            device, recipe = self._device(demand), Recipe(target)
            job = TrialJob(target, labelled, recipe.sources)
            known = journal.scores(search_digest(labelled, recipe, device))
            search = Search(target, training, self.effort, known, began=began)
            drop_if_stale(search, job, device)
            journal.save()
            with self.display.searching(search, held_out, labelled.scoring.metric):
                try:
                    resources, mark = replace(self.resources, device=device), cases[training[0]].scan
                    backlog = self._backlog(search, held_out, journal)
                    run_trials(job, backlog, resources, demand, mark, self.effort.seconds)
                finally:
                    journal.save()
            tuned = self._outcome(search, held_out, labelled.scoring.metric, journal)
            changes = self.pipeline.with_parameters(search.best.changes).changes_from(
                load_pipeline(self.pipeline.source)
            )
            text = edited_text(self.pipeline.path, changes, out)
            journal.write_results(text, report_of(tuned, search, job, labelled, device))
        self.display.finished(tuned)
        return tuned

    def _backlog(self, search: Search, held_out: list[str], journal: Journal) -> Rounds:
        def rounds() -> Iterator[list[Trial]]:
            yield from search.rounds()
            yield search.missing([search.current, search.best.changes], held_out)

        def on_score(trial: Trial, score: Score) -> None:
            search.note(trial, score)
            journal.save_now_and_then()
            self.display.advance()

        return Rounds(rounds(), on_score)

    def _device(self, demand: Demand) -> Device:
        if self.resources.cluster is not None:
            return "cuda" if self.resources.device == "cuda" else "cpu"
        return device_for(self.resources.device, demand)

    def _outcome(self, search: Search, held_out: list[str], metric: str, journal: Journal) -> Tuned:
        def compared(cases: Sequence[str]) -> Comparison:
            return Comparison(
                *(search.candidate(each, cases) for each in (search.current, search.best.changes))
            )

        judged = compared(held_out) if held_out else None
        return Tuned(metric, compared(search.cases), judged, len(search.tried), journal.tuned, journal.report)
