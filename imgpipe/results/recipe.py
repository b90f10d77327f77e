"""All that decides a case's results, apart from its files."""

import json
import platform
from collections.abc import Collection
from typing import Any

import numpy as np

from imgpipe import __version__
from imgpipe.dataset import Case
from imgpipe.files import digest_of
from imgpipe.pipeline import Pipeline, Plan
from imgpipe.results.record import Record
from imgpipe.stages.sources import Source, StageCode, package_digest


class Recipe:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.tables = [name for name, link in pipeline.outputs.items() if link.kind == "table"]
        self.code = {"imgpipe": package_digest()}
        self.sources: dict[str, Source] = {}
        for stage in dict.fromkeys(step.stage for step in pipeline.steps if not step.stage.built_in):
            found = StageCode(stage)
            self.code[stage.name] = found.digest
            self.sources |= found.sources
        self._plans: dict[tuple[str, ...], tuple[Plan, dict[str, Any]]] = {}
        both_ways = [self._planned(given)[1] for given in (pipeline.required, pipeline.inputs)]
        self.digest = digest_of(json.dumps([both_ways, self.code]).encode())

    @property
    def has_plugins(self) -> bool:
        return len(self.code) > 1

    def plan(self, given: Collection[str]) -> Plan:
        """Cases can differ in the optional inputs that they have."""
        return self._planned(given)[0]

    def _planned(self, given: Collection[str]) -> tuple[Plan, dict[str, Any]]:
        key = tuple(given)
        if key not in self._plans:
            plan = self.pipeline.plan({*self.pipeline.required, *key})
            self._plans[key] = plan, json.loads(json.dumps(plan.resolved()))  # as a record gives it back
        return self._plans[key]

    def new_record(self, case: Case) -> Record:
        versions = {"imgpipe": __version__, "python": platform.python_version(), "numpy": np.__version__}
        return Record(
            case.name,
            self._planned(case.inputs)[1],
            versions,
            self.code,
            dict(case.inputs),
            self.pipeline.source,
            volume=case.volume,
            selection=case.selection.chosen(),
            time_point=list(case.time_point) if case.time_point else None,
        )

    def made(self, record: Record) -> bool:
        return (
            record.code == self.code
            and record.versions.get("imgpipe") == __version__
            and record.inputs.keys() <= self.pipeline.inputs.keys()
            and record.pipeline == self._planned(record.inputs)[1]
        )
