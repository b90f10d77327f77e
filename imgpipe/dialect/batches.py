"""`@imgpipe.bulk`: a sequential function, run on each item of a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np

from imgpipe.compute import Array, Kernel, group_size, namespace
from imgpipe.dialect.arrays import Items, View, laid_out
from imgpipe.dialect.compiled import Call, Compiled, Form, Names, run_checked, specialised
from imgpipe.dialect.dask_arrays import is_dask, over_chunks
from imgpipe.dialect.definitions import Definition
from imgpipe.dialect.numbers import Number
from imgpipe.dialect.program import Program, as_kernel, renamed, work
from imgpipe.dialect.staging import on_threads, on_warps
from imgpipe.dialect.transposing import contiguous
from imgpipe.errors import DataError, UsageError

_WORK_A_RUN = 1 << 17


class _Built(NamedTuple):
    kernel: Kernel
    faults: list[str]
    lanes: int  # the items of one group
    results: list[tuple[np.dtype, tuple[int, ...]]]
    returns_tuple: bool
    written: set[str]
    interleaved: list[str]  # the arrays that the kernel takes with the batch's axis last


class Bulk(Compiled):
    def __call__(self, *given: Any, **named: Any) -> Any:
        definition = self.defined()
        arguments = self._bound(definition, given, named)
        if any(map(is_dask, arguments.values())):
            return over_chunks(self, arguments)
        return self.run(arguments, definition)[0]

    def run(self, arguments: dict[str, Any], definition: Definition | None = None) -> tuple[Any, list[str]]:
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
        built = specialised(_build, call, leaves, group)
        given = dict(zip(call.parameters, leaves, strict=True))
        changed = [name for name in batches if name in built.written]
        for name in changed:
            self._check_can_change(name, given)
        results = {
            f"r{n}": empty_batch(first, shape, dtype) for n, (dtype, shape) in enumerate(built.results)
        }
        views = {
            name: xp.moveaxis(batch, 0, -1) if name in built.interleaved else batch
            for name, batch in (batches | results).items()
        }
        passed = given | {name: contiguous(view) for name, view in views.items()}
        threads = -(-count // built.lanes) * group
        run_checked(built.kernel, built.faults, threads, first, count, *passed.values())
        for name in changed:
            if passed[name] is not views[name]:
                back = xp.moveaxis(passed[name], -1, 0) if name in built.interleaved else passed[name]
                batches[name][...] = contiguous(back)
        returned = tuple(results.values()) if built.returns_tuple else results.get("r0")
        return returned, [name for name, leaf in call.layout if f"a{leaf}" in changed]

    def _check_can_change(self, name: str, given: dict[str, Any]) -> None:
        batch = given[name]
        if not getattr(batch.flags, "writeable", True):
            raise DataError(f"{self.__name__} changes an array that is read-only. Give it a copy.")
        xp, others = namespace(batch), (each for key, each in given.items() if key != name and np.ndim(each))
        # CuPy's exact test takes many times the arrays' memory, so the quick one goes first.
        if any(xp.may_share_memory(batch, each) and xp.shares_memory(batch, each) for each in others):
            raise UsageError(f"{self.__name__} changes an array that overlaps another. Give it a copy.")


def _build(call: Call, group: int) -> _Built:
    name, items = call.definition.source.name, dict[str, View]()

    def rewrite(program: Program) -> Any:
        def item(_: str, buffer: str, form: Form) -> View | Number:
            items[buffer] = View(buffer, form.type, form.shape or ())
            return items[buffer].at(program, [])

        return call.rewrite(program, item)

    program, returned = Program.settled(rewrite)
    results = []
    for n, part in enumerate(
        returned if isinstance(returned, Items) else [] if returned is None else [returned]
    ):
        if not isinstance(part, Number | View):
            raise UsageError(f"{name} can return a number, an array, or a flat tuple of those.")
        results.append((part.kind.dtype, ()) if isinstance(part, Number) else (part.dtype, part.shape))
        items[f"r{n}"] = View(f"r{n}", *results[-1])
        items[f"r{n}"].store(program, part)
    parts = program, renamed(program.block, laid_out(*call.shared)), list(items.values())
    lanes, body, interleaved = on_warps(*parts, group) if group > 1 else on_threads(*parts)
    parameters = "item", "faults", "count", *call.parameters, *(f"r{n}" for n in range(len(results)))
    kernel = as_kernel(
        name, parameters, body, grain=max(1, _WORK_A_RUN // (lanes * (1 + work(program.block))))
    )
    return _Built(
        kernel, program.faults, lanes, results, isinstance(returned, Items), program.written, interleaved
    )


def empty_batch(like: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """For a bulk function to fill, with an item for each of that batch's. It is laid out to need no copy."""
    xp = namespace(like)
    if group_size(like) == 1:
        return xp.empty((len(like), *shape), dtype)
    return xp.moveaxis(xp.empty((*shape, len(like)), dtype), -1, 0)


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
