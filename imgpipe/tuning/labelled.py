"""The cases that have a truth, and their split into those to tune on and those to judge by."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from imgpipe import io
from imgpipe.dataset import Case, find_cases
from imgpipe.engine.inputs import load_inputs
from imgpipe.engine.trials import Example
from imgpipe.errors import DataError, UsageError, notice, plural
from imgpipe.files import digest_of
from imgpipe.pipeline import Pipeline
from imgpipe.pipeline.graph import Input
from imgpipe.tuning.scoring import Scoring, checked_truth
from imgpipe.values import Image

TRUTH = "truth"
MAX_CASES = 10_000


@dataclass(frozen=True)
class LabelledCases:
    pipeline: Pipeline
    cases: Mapping[str, Case]
    scoring: Scoring

    def __call__(self, name: str) -> Example:
        inputs, truth = self.read(name)
        with self.naming_truth(name):
            return self.scoring.example(inputs, truth)

    def read(self, name: str) -> tuple[dict[str, Image], Image]:
        case = self.cases[name]
        given = {key: path for key, path in case.inputs.items() if key in self.pipeline.inputs}
        inputs = load_inputs(self.pipeline.plan(given), given, case.volume)
        truth = io.read(case.inputs[TRUTH])
        with self.naming_truth(name):
            return inputs, checked_truth(truth)

    @contextmanager
    def naming_truth(self, name: str) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"{self.cases[name].inputs[TRUTH]}: {error}") from None


def find_labelled(
    pipeline: Pipeline,
    scans: Sequence[Path],
    truth: Path | None,
    others: Mapping[str, Path],
    volume: int | None,
) -> dict[str, Case]:
    """Without `truth`, a manifest must have such a column."""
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
    return dict(sorted(cases.items()))


def split(names: Sequence[str], share: float, seed: int) -> tuple[list[str], list[str]]:
    """Those to tune on, and those held out: at least one of each, if there are two and the share is not 0."""
    if not 0 <= share < 1:
        raise UsageError(f"The share to hold out is {share}, but must be from 0 to below 1.")
    count = min(max(math.floor(share * len(names) + 0.5), share > 0), len(names) - 1)
    held = set(sorted(names, key=lambda name: digest_of(ascii((seed, name)).encode()))[:count])
    return [name for name in names if name not in held], [name for name in names if name in held]
