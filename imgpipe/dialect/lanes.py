"""Run one piece of code for several items side by side, so that a CPU uses its vector instructions.

Loops and tests that are the same for every item run once. Each stretch of the rest goes into a short loop
over the lanes, which LLVM vectorises. A variable that differs by lane becomes an array, if it outlives one.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from imgpipe.dialect.numbers import Kind
from imgpipe.dialect.program import Program, Statement, walk, work

LANE = "lane"
MOST_UNROLLED = 200  # statements. LLVM unrolls and vectorises shorter code by itself.
_JUMPS = ("break", "continue")
_ASSIGNED = re.compile(r"(?:for )?(v\d+)(?= = | in )")


class Lanes:
    def __init__(self, program: Program, block: Sequence[Statement], count: int | str) -> None:
        self._head, self._varying = f"for {LANE} in range({count})", {LANE}
        while True:
            self._stretches: list[Statement] = []
            widened = self._widened(block)
            assigned = _assigned(self._stretches)
            if assigned <= self._varying:
                break
            self._varying |= assigned
        uses = Counter(name for stretch in self._stretches for name in _names([stretch]))
        self.spread = {name: program.variables[name] for name in sorted(assigned) if uses[name] > 1}
        for stretch in self._stretches:
            stretch.body = self._with_own_copies(stretch.body)
        self.block = widened

    @property
    def vectorises(self) -> bool:
        """Not if the items decide how often a loop runs, or where an array is read."""
        inner = list(walk(each for stretch in self._stretches for each in stretch.body))
        return not any(each.trips > 1 or each.text == "return" for each in inner)

    def _widened(self, block: Sequence[Statement]) -> list[Statement]:
        widened: list[Statement] = []
        waiting: list[Statement] = []  # for the lanes, until a statement has to come after them
        for each in block:
            if self._varies(each):
                waiting.append(each)
            else:
                if waiting and not self._can_pass(each, waiting):
                    widened += self._stretch(waiting)
                    waiting = []
                body = self._widened(each.body)
                if each.trips > 1 and work([each]) > MOST_UNROLLED:  # or compiling takes many seconds
                    body.append(Statement("stay_rolled()"))
                widened.append(Statement(each.text, body, self._widened(each.otherwise), each.trips))
        return widened + self._stretch(waiting)

    def _stretch(self, body: list[Statement]) -> list[Statement]:
        self._stretches += (loops := [Statement(self._head, body)] * bool(body))
        return loops

    def _can_pass(self, statement: Statement, waiting: list[Statement]) -> bool:
        """Whether it can run before them, so that one loop over the lanes does for two."""
        jumps = any(each.text in _JUMPS for each in walk([statement]))
        is_plain = not jumps and self._varying.isdisjoint(_names([statement]))
        return is_plain and _assigned([statement]).isdisjoint(_names(waiting))

    def _varies(self, statement: Statement) -> bool:
        if not self._varying.isdisjoint(statement.names):
            return True
        return statement.is_loop and self._lanes_part(statement.body, False)

    def _lanes_part(self, block: Sequence[Statement], is_apart: bool) -> bool:
        """Whether only some lanes may leave the loop around this block."""
        return any(
            (is_apart and each.text in _JUMPS)
            or self._lanes_part((*each.body, *each.otherwise), is_apart or self._varies(each))
            for each in block
            if not each.is_loop
        )

    def _with_own_copies(self, body: Sequence[Statement]) -> list[Statement]:
        """Each lane loads its variables, and stores those that it may have changed."""
        used = sorted(self.spread.keys() & _names(body))
        assigned, loads, stores = _assigned(body), [], []
        for name in used:
            is_truth = self.spread[name] is Kind.BOOL
            loads.append(Statement(f"{name} = {name}_lanes[{LANE}]{' != 0' * is_truth}"))
            stores += [Statement(f"{name}_lanes[{LANE}] = {name}")] * (name in assigned)
        return [*loads, *body, *stores, Statement("side_by_side()")]


def _names(block: Iterable[Statement]) -> set[str]:
    return {name for each in walk(block) for name in each.names}


def _assigned(block: Iterable[Statement]) -> set[str]:
    return {found[1] for each in walk(block) if (found := _ASSIGNED.match(each.text))}
