"""What a search found, and how sure that is."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgpipe.errors import plural
from imgpipe.tuning.scoring import METRICS
from imgpipe.tuning.search import Candidate, as_number

_LEAST_FOR_AN_INTERVAL = 3


@dataclass(frozen=True)
class Comparison:
    """The parameters that the search started from and the best that it found, on the same images."""

    before: Candidate
    after: Candidate

    @property
    def gain(self) -> float:
        return self.after.mean - self.before.mean

    @property
    def margin(self) -> float | None:
        """Half the gain's 95% confidence interval, by Student's t."""
        gains = [
            as_number(score) - as_number(self.before.scores[case])
            for case, score in self.after.scores.items()
        ]
        if len(gains) < _LEAST_FOR_AN_INTERVAL:
            return None
        from scipy.special import stdtrit

        return float(stdtrit(len(gains) - 1, 0.975)) * statistics.stdev(gains) / math.sqrt(len(gains))

    def __str__(self) -> str:
        return f"{self.before.mean:.3f} → {self.after.mean:.3f}"


@dataclass(frozen=True)
class Tuned:
    """How a search went.

    Attributes:
        metric: "dice" or "f1".
        training: The scores on the images that were tuned on, which flatter the result.
        held_out: Those on the others, or None if there were none.
        evaluations: How many candidates were tried.
        pipeline: The tuned pipeline's file.
        report: The page to review it on.
    """

    metric: str
    training: Comparison
    held_out: Comparison | None
    evaluations: int
    pipeline: Path
    report: Path

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.training.after.changes

    def findings(self) -> list[str]:
        """In sentences, the honest estimate first."""
        metric, held = METRICS[self.metric], self.held_out
        count = len(self.training.after.scores)
        lines = [f"Mean {metric} on the {plural(count, 'image')} tuned on: {self.training}."]
        if self.parameters == self.training.before.changes:
            lines.append("No candidate beat the current parameters.")
        if not held:
            lines.append("No image was held out, so expect less on new ones.")
        else:
            margin = (
                f" The gain is {held.gain:+.3f} ± {held.margin:.3f}, with 95% confidence."
                if held.margin
                else ""
            )
            lines.insert(
                0, f"Mean {metric} on the {plural(len(held.after.scores), 'image')} held out: {held}.{margin}"
            )
            if round(held.gain, 3) < 0:
                lines.append(
                    "The tuned parameters do worse on those. Keep the old ones, or label more images."
                )
            elif 0 < round(held.gain, 3) < (math.inf if held.margin is None else held.margin):
                lines.append("With so few images, that gain may be chance.")
        failures = self.training.after.failures | (held.after.failures if held else {})
        for case, cause in list(failures.items())[:1]:
            lines.append(
                f"The tuned pipeline fails on {plural(len(failures), 'image')}. On '{case}': {cause}"
            )
        return lines

    def __repr__(self) -> str:
        return f"<Tuned {self.pipeline}: {self.findings()[0]}>"
