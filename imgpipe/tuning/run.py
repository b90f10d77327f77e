"""`imgpipe.tune`."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imgpipe.cohort.run import AnyPath, as_paths, named_paths
from imgpipe.compute import Device
from imgpipe.engine.inputs import workload
from imgpipe.engine.resources import Resources
from imgpipe.engine.running import run_trials
from imgpipe.engine.sizing import Demand
from imgpipe.engine.trials import Rounds, Score, Trial, TrialJob
from imgpipe.errors import ImgpipeError, collect_warnings, notice
from imgpipe.files import absolute, digest_of
from imgpipe.pipeline import Pipeline, load_pipeline
from imgpipe.pipeline.editing import edited_text
from imgpipe.results.recipe import Recipe
from imgpipe.results.stamps import stamp_image
from imgpipe.stages import load_plugin
from imgpipe.tuning.display import TuningDisplay
from imgpipe.tuning.journal import Journal
from imgpipe.tuning.labelled import LabelledCases, find_labelled, split
from imgpipe.tuning.outcome import Comparison, Tuned
from imgpipe.tuning.report import report_of
from imgpipe.tuning.scoring import Scoring, Unlabelled
from imgpipe.tuning.search import EVALUATIONS, Effort, Search
from imgpipe.tuning.target import device_for, settled_scoring, target_of
from imgpipe.values.conform import on_grid_of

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
    others = named_paths(inputs)
    return Tuning(
        load_pipeline(pipeline, params),
        output,
        Scoring(metric, unlabelled),
        Effort(method, particles, evaluations, seconds, seed),
        Resources(device, workers, client),
        TuningDisplay(progress),
    ).run(as_paths(scans), as_paths([truth])[0] if truth else None, others, volume, holdout, absolute(out))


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
    ) -> Tuned:
        began = time.monotonic()
        with self.display.showing_notices():
            cases = find_labelled(self.pipeline, scans, truth, others, volume)
            training, held_out = split(list(cases), holdout, self.effort.seed)
            target = target_of(self.pipeline, self.output, [case.inputs for case in cases.values()])
            journal = Journal(out, self.pipeline.files)
            labelled, demand = _checked(LabelledCases(target, cases, self.scoring), training[0], self.effort)
            device, recipe = self._device(demand), Recipe(target)
            job = TrialJob(target, labelled, recipe.sources)
            known = journal.scores(_digest(labelled, recipe, device))
            search = Search(target, training, self.effort, known, began=began)
            _drop_if_stale(search, job, device)
            journal.save()

            def rounds() -> Iterator[list[Trial]]:
                yield from search.rounds()
                yield search.missing([search.current, search.best.changes], held_out)

            def on_score(trial: Trial, score: Score) -> None:
                search.note(trial, score)
                journal.save_now_and_then()
                self.display.advance()

            with self.display.searching(search, held_out, labelled.scoring.metric):
                try:
                    backlog, mark = Rounds(rounds(), on_score), cases[training[0]].scan
                    run_trials(
                        job,
                        backlog,
                        replace(self.resources, device=device),
                        demand,
                        mark,
                        self.effort.seconds,
                    )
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


def _checked(labelled: LabelledCases, first: str, effort: Effort) -> tuple[LabelledCases, Demand]:
    """Every file is read now, so that a bad one is named before the search and not scored 0 in it."""
    inputs, truth = labelled.read(first)
    with labelled.naming_truth(first):
        scoring, is_on_scans_grid = settled_scoring(labelled.pipeline, labelled.scoring, inputs, truth)
    labelled, voxels = replace(labelled, scoring=scoring), 0
    for name in labelled.cases:
        with collect_warnings() as warnings:
            inputs, truth = labelled.read(name)
        for warning in warnings:
            notice(f"{name}: {warning}")
        with labelled.naming_truth(name):
            scan = next(iter(inputs.values()))
            scoring.example(inputs, on_grid_of(truth, scan) if is_on_scans_grid else truth)
        voxels = max(voxels, workload(inputs))
    return labelled, Demand((effort.evaluations or EVALUATIONS) * len(labelled.cases), voxels)


def _digest(labelled: LabelledCases, recipe: Recipe, device: Device) -> str:
    """Of all that decides a candidate's score, apart from imgpipe itself."""
    pipeline = labelled.pipeline
    plans = [pipeline.plan(given).resolved() for given in (pipeline.required, pipeline.inputs)]
    for steps in (plan["steps"] for plan in plans):
        for step, _, key in (name.rpartition(".") for name in pipeline.tunables):
            steps.get(step, {}).pop(key, None)
    files = {
        name: [case.volume, {key: (stamp_image(path) or ())[:2] for key, path in case.inputs.items()}]
        for name, case in labelled.cases.items()
    }
    code = {name: digest for name, digest in recipe.code.items() if name != "imgpipe"}
    return digest_of(json.dumps([plans, code, files, vars(labelled.scoring), device]).encode())


def _drop_if_stale(search: Search, job: TrialJob, device: Device) -> None:
    """Another version of imgpipe, or of a library, may score differently. A few trials tell."""
    scored = [(key, case, score) for key, scores in search.known.items() for case, score in scores.items()]
    numbers = [each for each in scored if isinstance(each[2], float)]
    for key, case, score in numbers[:: max(1, len(numbers) // 2)]:
        with suppress(ImgpipeError):
            example, output = job.output(Trial(case, json.loads(key)), device)
            if math.isclose(example.score(output), float(score), abs_tol=1e-9):
                continue
        notice("The earlier trials now score differently, so the search starts afresh.")
        search.known.clear()
        return
    # A failure may have had a passing cause, such as a lack of memory.
    for key, case, score in scored:
        if isinstance(score, str):
            del search.known[key][case]
