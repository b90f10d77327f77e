"""Which of a journal's scores still hold."""

import json
import math
from contextlib import suppress

from imgpipe.compute import Device
from imgpipe.dataset import Case
from imgpipe.engine.trials import Trial, TrialJob
from imgpipe.errors import ImgpipeError, notice
from imgpipe.files import digest_of
from imgpipe.results.recipe import Recipe
from imgpipe.results.stamps import stamp_image
from imgpipe.tuning.labelled import LabelledCases
from imgpipe.tuning.search import Search


def search_digest(labelled: LabelledCases, recipe: Recipe, device: Device) -> str:
    """Of all that decides a candidate's score, apart from imgpipe itself."""
    pipeline = labelled.pipeline
    plans = [pipeline.plan(given).resolved() for given in (pipeline.required, pipeline.inputs)]
    for steps in (plan["steps"] for plan in plans):
        for step, _, key in (name.rpartition(".") for name in pipeline.tunables):
            steps.get(step, {}).pop(key, None)
    files = {name: _facts_of(case) for name, case in labelled.cases.items()}
    code = {name: digest for name, digest in recipe.code.items() if name != "imgpipe"}
    return digest_of(json.dumps([plans, code, files, vars(labelled.scoring), device]).encode())


def _facts_of(case: Case) -> list[object]:
    stamps = {key: (stamp_image(path) or ())[:2] for key, path in case.inputs.items()}
    return [case.volume, case.selection, stamps]


def drop_if_stale(search: Search, job: TrialJob, device: Device) -> None:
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
