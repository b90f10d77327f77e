"""The cases that have a truth, and their split into those to tune on and those to judge by."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from imgpipe import io
from imgpipe.dataset import Case, find_cases
from imgpipe.engine.inputs import conform_inputs, open_inputs, workload
from imgpipe.engine.sizing import fits_whole
from imgpipe.engine.trials import Example
from imgpipe.errors import DataError, UsageError, collect_warnings, naming, notice, plural
from imgpipe.files import digest_of
from imgpipe.io.selecting import EVERYTHING, Selection
from imgpipe.pipeline import Pipeline
from imgpipe.pipeline.graph import Input
from imgpipe.tuning.scoring import Scoring, checked_truth
from imgpipe.tuning.target import settled_scoring
from imgpipe.values import Image
from imgpipe.values.conform import on_grid_of

TRUTH = "truth"
MAX_CASES = 10_000


@dataclass(frozen=True)
class LabelledCases:
    pipeline: Pipeline
    cases: Mapping[str, Case]
    scoring: Scoring

    def __call__(self, name: str) -> Example:
        inputs, truth = self.read(name)
        with self._naming_truth(name):
            return self.scoring.example(inputs, truth)

    def read(self, name: str) -> tuple[dict[str, Image], Image]:
        case = self.cases[name]
        given = {key: path for key, path in case.inputs.items() if key != TRUTH}
        plan, truth = self.pipeline.plan(given), Path(case.inputs[TRUTH])
        opened = open_inputs(plan, given, case.volume, case.selection)
        if not fits_whole(workload(opened)):
            raise DataError(f"{case.scan}: It is too large to tune on. Take a part, or a coarser --level.")
        inputs = conform_inputs(plan, given, opened, Image.loaded)
        with self._naming_truth(name):
            return inputs, checked_truth(
                io.read(truth, **io.selection_beside(truth, case.selection).chosen())
            )

    def checked(self, first: str) -> tuple[LabelledCases, int]:
        """With the metric that suits the case `first`, and the voxels of the largest.

        Every file is read now, so that a bad one is named before the search and not scored 0 in it.
        """
        inputs, truth = self.read(first)
        with self._naming_truth(first):
            scoring, is_on_scans_grid = settled_scoring(self.pipeline, self.scoring, inputs, truth)
        voxels = 0
        for name in self.cases:
            with collect_warnings() as warnings:
                inputs, truth = self.read(name)
            for warning in warnings:
                notice(f"{name}: {warning}")
            with self._naming_truth(name):
                scan = next(iter(inputs.values()))
                scoring.example(inputs, on_grid_of(truth, scan) if is_on_scans_grid else truth)
            voxels = max(voxels, workload(inputs))
        return replace(self, scoring=scoring), voxels

    def _naming_truth(self, name: str) -> AbstractContextManager[None]:
        return naming(self.cases[name].inputs[TRUTH])


def find_labelled(
    pipeline: Pipeline,
    scans: Sequence[Path],
    truth: Path | None,
    others: Mapping[str, Path],
    volume: int | None,
    selection: Selection = EVERYTHING,
) -> dict[str, Case]:
    """Without `truth`, a manifest must have such a column."""
    if TRUTH in pipeline.inputs:
        raise UsageError(f"{pipeline.path}: The input '{TRUTH}' would be given the answers. Rename it.")
    optional = Input("labels", default=next(iter(pipeline.outputs.values())))
    with_truth = replace(pipeline, inputs={**pipeline.inputs, TRUTH: optional})
    found = find_cases(with_truth, scans, {**others, **({TRUTH: truth} if truth else {})}, volume)
    cases: dict[str, Case] = {}
    for case in found:
        if TRUTH in case.inputs:
            if case.problem:
                raise UsageError(f"'{case.name}': {case.problem}")
            if cases.setdefault(case.name, case) is not case:
                raise UsageError(
                    f"{cases[case.name].scan} and {case.scan} would both be the case '{case.name}'."
                )
    if not cases:
        raise UsageError("Give the labelled images with --truth, or in a manifest's column 'truth'.")
    if len(cases) > MAX_CASES:
        raise UsageError(f"There are over {MAX_CASES:,} labelled cases. Tune on a part of them.")
    if bare := [case for case in found if TRUTH not in case.inputs]:
        notice(f"Leaving out {plural(len(bare), 'image')} with no truth. {bare[0].problem}")
    return {name: replace(cases[name], selection=selection) for name in sorted(cases)}


def split(names: Sequence[str], share: float, seed: int) -> tuple[list[str], list[str]]:
    """Those to tune on, and those held out: at least one of each, if there are two and the share is not 0."""
    if not 0 <= share < 1:
        raise UsageError(f"The share to hold out is {share}, but must be from 0 to below 1.")
    count = min(max(math.floor(share * len(names) + 0.5), share > 0), len(names) - 1)
    held = set(sorted(names, key=lambda name: digest_of(ascii((seed, name)).encode()))[:count])
    return [name for name in names if name not in held], [name for name in names if name in held]
