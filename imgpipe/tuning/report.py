"""The page about a search: its scores, its convergence, each parameter's effect, and pictures."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from imgpipe import __version__
from imgpipe.compute import Device
from imgpipe.engine.trials import Trial, TrialJob
from imgpipe.errors import collect_warnings, explain
from imgpipe.ops.grid import neighbour_steps, overlap
from imgpipe.pipeline.editing import as_yaml
from imgpipe.pipeline.tunables import Choices, Tunable
from imgpipe.report import draw_overlay
from imgpipe.report.page import embedded, template
from imgpipe.tuning.labelled import LabelledCases
from imgpipe.tuning.outcome import Tuned
from imgpipe.tuning.scoring import METRICS, Scoring
from imgpipe.tuning.search import Candidate, Search, as_number
from imgpipe.values.conform import on_grid_of

_MOST_PICTURES, _MOST_DOTS, _BANDS = 6, 1000, 10


def report_of(tuned: Tuned, search: Search, job: TrialJob, labelled: LabelledCases, device: Device) -> str:
    """Charts are in shares of their width and height."""
    tried = list(search.tried.values())
    floor = min(float(np.percentile([each.mean for each in tried], 10)), tried[0].mean)
    top = max(each.mean for each in tried)
    floor = min(floor, top - 0.002)

    def height(score: float) -> float:
        return round(max(0.0, (score - floor) / (top - floor)), 4)

    step, last = -(-len(tried) // _MOST_DOTS), max(len(tried) - 1, 1)
    leaders = list(itertools.accumulate(tried, _better))
    convergence = {
        "dots": [(n / last, height(tried[n].mean)) for n in range(0, len(tried), step)],
        "line": [(n / last, height(leaders[n].mean)) for n in (*range(0, len(tried), step), len(tried) - 1)],
        "ticks": [(0, "1"), (1, f"{len(tried):,}")],
    }
    effects = [
        _effect(name, tunable, tried, step, height, tuned)
        for name, tunable in search.pipeline.tunables.items()
    ]
    failed = [each for each in tried if each.failures]
    groups = {"held out": tuned.held_out, "tuned on": tuned.training}
    return template("tuning.html").render(
        pipeline=search.pipeline,
        tuned=tuned,
        metric=METRICS[tuned.metric],
        effort=search.effort,
        scale=(f"{floor:.3f}", f"{top:.3f}"),
        convergence=convergence,
        effects=sorted(effects, key=lambda effect: -effect["spread"]),
        failed=len(failed),
        first_failure=next(iter(failed[0].failures.items())) if failed else None,
        rows=[
            (case, group, *(_shown(each.scores[case]) for each in (compared.before, compared.after)))
            for group, compared in groups.items()
            if compared
            for case in compared.after.scores
        ],
        pictures=_pictures(tuned, job, labelled, device),
        version=__version__,
    )


def _better(first: Candidate, second: Candidate) -> Candidate:
    return second if second.cost < first.cost else first


def _shown(score: float | str) -> str:
    return "failed" if isinstance(score, str) else f"{score:.3f}"


def _effect(
    name: str,
    tunable: Tunable,
    tried: Sequence[Candidate],
    step: int,
    height: Callable[[float], float],
    tuned: Tuned,
) -> dict[str, Any]:
    """The line is the best score in each band of values, whatever the other parameters were."""
    placed = [
        (place, each.mean) for each in tried if (place := tunable.place_of(each.changes[name])) is not None
    ]
    count = len(tunable.values) if isinstance(tunable, Choices) else _BANDS
    bands: dict[int, tuple[float, float]] = {}
    for place, score in placed:
        band = min(int(place * count), count - 1)
        bands[band] = max(bands.get(band, (score, place)), (score, place))
    ticks = (
        [(n + 0.5) / count for n in range(count)][:: -(-count // 5)]
        if isinstance(tunable, Choices)
        else [0, 0.5, 1]
    )
    before, after = (each.changes[name] for each in (tuned.training.before, tuned.training.after))
    return {
        "name": name,
        "before": as_yaml(before),
        "after": as_yaml(after),
        "dots": [(place, height(score)) for place, score in placed[::step]],
        "line": [(place, height(score)) for _, (score, place) in sorted(bands.items())],
        "ticks": [(place, as_yaml(tunable.value_at(place))) for place in ticks],
        "marks": {"before": tunable.place_of(before), "after": tunable.place_of(after)},
        "spread": float(np.ptp([score for score, _ in bands.values()])) if bands else 0,
    }


def _pictures(
    tuned: Tuned, job: TrialJob, labelled: LabelledCases, device: Device
) -> Iterator[dict[str, Any]]:
    """From the worst image to the best."""
    compared = tuned.held_out or tuned.training
    ranked = sorted(compared.after.scores, key=lambda case: as_number(compared.after.scores[case]))
    for number in np.unique(np.linspace(0, len(ranked) - 1, _MOST_PICTURES).round().astype(int)):
        case, sides = ranked[number], []
        with collect_warnings():
            inputs, truth = labelled.read(case)
        scan, marked = next(iter(inputs.values())), _outlined(truth.data, labelled.scoring)
        for title, candidate in ("Before", compared.before), ("After", compared.after):
            side = {"title": title, "score": _shown(score := candidate.scores[case])}
            if isinstance(score, str):
                sides.append(side | {"cause": score})
                continue
            try:
                found = job.output(Trial(case, candidate.changes), device)[1].on("cpu")
                outline = on_grid_of(truth.with_data(marked, "mask"), found)
                side["picture"] = embedded(
                    draw_overlay(scan, {"mask": outline, "labels": found})[0], whole=True
                )
            except Exception as error:  # a picture is not worth losing the search for
                side["cause"] = explain(error)
            sides.append(side)
        yield {"case": case, "sides": sides}


def _outlined(truth: np.ndarray, scoring: Scoring) -> np.ndarray:
    """What is labelled, with objects that touch parted so that each gets its own outline."""
    marked = (truth > 0) & (truth != (scoring.unlabelled if isinstance(scoring.unlabelled, int) else 0))
    if scoring.metric == "f1":
        for step in neighbour_steps(truth.shape, 1):
            here, there = overlap(step)
            marked[here] &= truth[here] >= truth[there]
    return marked
