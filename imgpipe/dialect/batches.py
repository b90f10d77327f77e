"""`@imgpipe.bulk`: a sequential function, run on each item of a batch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np

from imgpipe.compute import Kernel, group_size, namespace
from imgpipe.dialect.arrays import Items, View, laid_out
from imgpipe.dialect.compiled import Call, Compiled, Form, Names, run_checked
from imgpipe.dialect.lanes import LANE, Lanes
from imgpipe.dialect.lazy import is_lazy, over_chunks
from imgpipe.dialect.numbers import Number
from imgpipe.dialect.program import Program, Statement, as_kernel, renamed, statements, work
from imgpipe.errors import DataError, UsageError

_CPU_LANES = 16
_CPU_LANE_BYTES = 32 << 10  # so that a group's items stay in the second cache
_WORK_TO_REPAY_A_COPY = 12  # statements for each element
_WORK_A_RUN = 1 << 17
_SHARED_MEMORY = 48 << 10
_FEWEST_GPU_LANES = 8


class _Built(NamedTuple):
    kernel: Kernel
    faults: list[str]
    lanes: int  # the items of one group
    results: list[tuple[np.dtype, tuple[int, ...]]]
    returns_tuple: bool
    written: set[str]
    interleaved: list[str]  # the arrays that the kernel takes with the batch's axis last


class Bulk(Compiled[_Built]):
    def __call__(self, *given: Any, **named: Any) -> Any:
        definition = self.defined()
        arguments = self._bound(definition, given, named)
        if any(map(is_lazy, arguments.values())):
            return over_chunks(self, arguments)
        return self.run(arguments, definition)[0]

    def run(self, arguments: dict[str, Any], definition: Any = None) -> tuple[Any, list[str]]:
        """What it returns, and the names of the arguments that it changes."""
        call, leaves = self._sorted(definition or self.defined(), arguments, lambda batch: batch.shape[1:])
        batches = {f"a{n}": leaves[n] for n in call.mapped}
        first = next(iter(batches.values()))
        count, xp, group = len(first), namespace(first), group_size(first)
        if any(len(batch) != count for batch in batches.values()):
            raise DataError(
                f"{self.__name__} was given batches of {' and '.join(str(len(b)) for b in batches.values())} "
                "items. Name an array that serves every item in `shared=`."
            )
        built = self._code_for(call, leaves, group)
        given = dict(zip(call.parameters, leaves, strict=True))
        changed = [name for name in batches if name in built.written]
        for name in changed:
            self._check_can_change(name, given)
        passed = given | {
            name: xp.ascontiguousarray(xp.moveaxis(batch, 0, -1) if name in built.interleaved else batch)
            for name, batch in batches.items()
        }
        for n, (dtype, shape) in enumerate(built.results):
            passed[f"r{n}"] = xp.empty(
                (*shape, count) if f"r{n}" in built.interleaved else (count, *shape), dtype
            )
        run_checked(
            built.kernel, built.faults, -(-count // built.lanes) * group, first, count, *passed.values()
        )
        passed |= {name: xp.moveaxis(passed[name], -1, 0) for name in built.interleaved}
        for name in changed:
            if passed[name] is not batches[name]:
                batches[name][...] = passed[name]
        results = tuple(passed[f"r{n}"] for n in range(len(built.results)))
        names = [name for name, leaf in call.layout if f"a{leaf}" in changed]
        return results if built.returns_tuple else next(iter(results), None), names

    def _check_can_change(self, name: str, given: dict[str, Any]) -> None:
        batch = given[name]
        if not getattr(batch.flags, "writeable", True):
            raise DataError(f"{self.__name__} changes an array that is read-only. Give it a copy.")
        for other, array in given.items():
            if (
                other != name
                and np.ndim(array)
                and batch.size
                and namespace(batch).shares_memory(batch, array)
            ):
                raise UsageError(f"{self.__name__} changes an array that overlaps another. Give it a copy.")

    def _build(self, program: Program, call: Call, *options: Any) -> _Built:
        (group,) = options
        items: list[View] = []

        def item(_: str, name: str, form: Form) -> View | Number:
            items.append(View(name, form.type, form.shape or ()))
            return items[-1].at(program, [])

        returned = call.rewrite(program, item)
        parts = returned if isinstance(returned, Items) else [] if returned is None else [returned]
        results = []
        for n, part in enumerate(parts):
            if not isinstance(part, Number | View):
                raise UsageError(f"{self.__name__} can return a number, an array, or a flat tuple of those.")
            results.append((part.kind.dtype, ()) if isinstance(part, Number) else (part.dtype, part.shape))
            items.append(View(f"r{n}", *results[-1]))
            items[-1].store(program, part)
        body = renamed(program.block, laid_out(*call.shared))
        lanes, body, interleaved = (_on_warps if group > 1 else _on_threads)(program, body, items, group)
        parameters = "item", "faults", "count", *call.parameters, *(f"r{n}" for n in range(len(results)))
        grain = max(1, _WORK_A_RUN // (lanes * (1 + work(program.block))))
        kernel = as_kernel(self.__name__, parameters, body, grain=grain)
        return _Built(
            kernel, program.faults, lanes, results, isinstance(returned, Items), program.written, interleaved
        )


def _size(item: View) -> int:
    return math.prod(item.shape)


def _on_threads(
    program: Program, body: list[Statement], items: list[View], group: int
) -> tuple[int, list[Statement], list[str]]:
    """Groups of items are copied side by side, if their code vectorises and is long enough to repay that."""
    item_bytes = sum(_size(item) * item.dtype.itemsize for item in items) + program.own_bytes
    if item_bytes <= _CPU_LANE_BYTES and work(body) >= _WORK_TO_REPAY_A_COPY * sum(map(_size, items)):
        names = [*program.own_arrays, *(item.name for item in items)]
        places = laid_out(*names, at=LANE, step=_CPU_LANES) | {
            each.name: f"{each.name}_near" for each in items
        }
        lanes = Lanes(program, renamed(body, places), _CPU_LANES)
        if lanes.vectorises:
            staged = {item: (_size(item) * _CPU_LANES, 1, _CPU_LANES) for item in items}
            start = [
                *statements(f"first = item * {_CPU_LANES}"),
                *program.declarations(_CPU_LANES, lanes.spread),
            ]
            return _CPU_LANES, [*start, *_staging(program, staged, _CPU_LANES, "0", 1, lanes.block)], []
    places = laid_out(*program.own_arrays)
    for item in items:
        places |= laid_out(item.name, at=f"item * {_size(item)}")
    return 1, [*program.declarations(), *renamed(body, places)], []


def _on_warps(
    program: Program, body: list[Statement], items: list[View], group: int
) -> tuple[int, list[Statement], list[str]]:
    """Items that are changed in place go to shared memory if they fit. The rest are interleaved."""
    # An odd number of words apart, neighbouring items lie in different banks.
    spans = {
        item: (-(-_size(item) // (packed := max(1, 4 // item.dtype.itemsize))) | 1) * packed
        for item in items
        if item.name in program.read & program.written
    }
    lanes = min(
        group, _SHARED_MEMORY // (sum(span * item.dtype.itemsize + 8 for item, span in spans.items()) or 1)
    )
    if lanes < _FEWEST_GPU_LANES:
        lanes, spans = group, {}
    interleaved = [item.name for item in items if item not in spans]
    places = laid_out(*program.own_arrays) | laid_out(*interleaved, at=f"first + {LANE}", step="count")
    for item, span in spans.items():
        places |= laid_out(item.name, at=f"{LANE} * {span}") | {item.name: f"{item.name}_near"}
    start = statements(f"{LANE} = item & {group - 1}", f"first = quotient(item, {group}) * {lanes}")
    own = [Statement(f"if {LANE} < min({lanes}, count - first)", renamed(body, places))]
    if spans:
        meet = Statement("group_barrier(faults)")
        staged = {item: (span * lanes, span, 1) for item, span in spans.items()}
        own = _staging(program, staged, lanes, LANE, group, [meet, *own, meet])
    return lanes, [*start, *program.declarations(), *own], interleaved


def _staging(
    program: Program,
    staged: dict[View, tuple[int, int, int]],
    lanes: int,
    worker: str,
    workers: int,
    body: list[Statement],
) -> list[Statement]:
    """Copy a group's items to near memory, and back. Each has its room, and its steps by item and element.

    Spare lanes get the last item again, so that they meet no fault of their own.
    """
    before, after, hint = [], [], ["stay_rolled()"] * (workers == 1)
    for item, (room, by_item, by_element) in staged.items():
        name, size, dtype = item.name, _size(item), "uint8" if item.dtype.kind == "b" else item.dtype
        near = f"{name}_near[member * {by_item} + element * {by_element}]"
        far = f"{name}[min(first + member, count - 1) * {size} + element]"

        def copy(members: Any, line: str, size: int = size) -> Statement:
            elements = Statement(
                f"for element in range({worker}, {size}, {workers})", statements(line, *hint)
            )
            return Statement(f"for member in range({members})", statements(elements, *hint))

        before += statements(f"{name}_near = group_scratch(np.{dtype}, {max(room, 1)})")
        before += [copy(lanes, f"{near} = {far}")] * (not name.startswith("r"))
        after += [copy(f"min({lanes}, count - first)", f"{far} = {near}")] * (name in program.written)
    return [*before, *body, *after]


@overload
def bulk(function: Callable[..., Any], /) -> Bulk: ...
@overload
def bulk(*, shared: Names = ()) -> Callable[[Callable[..., Any]], Bulk]: ...
def bulk(function: Callable[..., Any] | None = None, /, *, shared: Names = ()) -> Any:
    """Compile a function of one small item, to run on every item of a batch, on either device.

    Each array that it is called with is a batch along its first axis. The function can change its items in
    place, and what it returns is stacked.

    Args:
        shared: The arguments that are one array for all items.

    >>> @bulk
    ... def running_sum(a):
    ...     for i in range(1, len(a)):
    ...         a[i] += a[i - 1]
    >>> batch = np.ones((2, 3))
    >>> running_sum(batch)
    >>> batch.tolist()
    [[1.0, 2.0, 3.0], [1.0, 2.0, 3.0]]
    """
    return partial(Bulk, shared=shared) if function is None else Bulk(function, shared)
