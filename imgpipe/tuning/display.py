"""What a search shows in the terminal."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from imgpipe.cohort.terminal import Terminal
from imgpipe.errors import plural
from imgpipe.pipeline.editing import as_yaml
from imgpipe.tuning.outcome import Tuned
from imgpipe.tuning.scoring import METRICS
from imgpipe.tuning.search import Search


class TuningDisplay(Terminal):
    @contextmanager
    def searching(self, search: Search, held_out: Sequence[str], metric: str) -> Iterator[None]:
        self._search, self._metric, self._shown = search, METRICS[metric], -1
        (output,) = search.pipeline.outputs
        self.say(
            f"Tuning {plural(len(search.current), 'parameter')} for the {self._metric} of '{output}' on "
            f"{plural(len(search.cases), 'image')}, with {len(held_out):,} held out."
        )
        if any(search.known.values()):
            self.say(f"Resuming: {plural(len(search.known), 'candidate')} already tried.")
        try:
            with self.bar(total=1, state="Starting"):
                yield
        except KeyboardInterrupt:
            self.say("Stopped. Run it again to go on.")
            raise

    def advance(self) -> None:
        search = self._search
        if search.tried and len(search.tried) != self._shown:
            self._shown, effort = len(search.tried), search.effort
            elapsed = time.monotonic() - search.began
            done = max(
                self._shown / effort.most_candidates, elapsed / effort.seconds if effort.seconds else 0
            )
            self.report(
                done, f"{plural(self._shown, 'candidate')}, best {self._metric} {search.best.mean:.3f}"
            )

    def finished(self, tuned: Tuned) -> None:
        seconds = time.monotonic() - self._search.began
        self.say(f"Tried {plural(tuned.evaluations, 'candidate')} in {seconds:.0f} s.")
        width = max(map(len, tuned.parameters))
        for name, value in tuned.parameters.items():
            if value != (old := tuned.training.before.changes[name]):
                self.say(f"  {name:{width}}  {as_yaml(old)} → {as_yaml(value)}")
        for number, line in enumerate(tuned.findings()):
            self.say(line, None if number else "bold")
        self.say(f"Pipeline: {tuned.pipeline}")
        self.say(f"Report: {tuned.report}")
