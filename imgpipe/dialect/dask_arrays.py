"""A bulk function over Dask arrays, through the arrays' own methods."""

import math
import operator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from imgpipe.compute import namespace
from imgpipe.errors import DataError

if TYPE_CHECKING:
    from imgpipe.dialect.batches import Bulk


def is_dask(value: Any) -> bool:
    return hasattr(value, "map_blocks")


def over_chunks(function: Bulk, arguments: dict[str, Any]) -> Any:
    """What the function returns, or else new arrays for those that it changes."""
    arguments = {n: a.compute() if is_dask(a) and n in function.shared else a for n, a in arguments.items()}
    batches = {n: a for n, a in arguments.items() if getattr(a, "ndim", 0) and n not in function.shared}
    lead = next(filter(is_dask, batches.values()), None)
    if lead is None:
        return function(**arguments)
    if any(batch.shape[0] != lead.shape[0] for batch in batches.values()):  # also if one is unknown
        raise DataError(f"{function.__name__} needs batches of one known length.")
    shapes = {name: batch.shape[1:] for name, batch in batches.items()}
    rest = {name: value for name, value in arguments.items() if name not in batches}
    # With each item as one row, arrays of any rank pair up chunk by chunk.
    rows = [
        cast(Any, np.asarray(batch, like=lead))
        .rechunk((lead.chunks[0], *shapes[name]))
        .reshape(len(batch), -1)
        for name, batch in batches.items()
    ]
    run = _OnChunk(function, shapes, rest)
    xp = namespace(lead._meta)
    examples = run(*(xp.empty((0, row.shape[1]), row.dtype) for row in rows))
    together = rows[0].map_blocks(run, *rows[1:], chunks=(lead.chunks[0], 1), meta=np.empty((0, 0), object))
    results = tuple(
        together.map_blocks(
            operator.getitem, n, chunks=(lead.chunks[0], math.prod(shape)), meta=example[:, :0]
        ).reshape(len(lead), *shape)
        for n, (example, shape) in enumerate(zip(examples, run.result_shapes, strict=True))
    )
    return results if len(results) != 1 else results[0]


class _OnChunk:
    def __init__(self, function: Bulk, shapes: dict[str, tuple[int, ...]], rest: dict[str, Any]) -> None:
        self.function, self.shapes, self.rest = function, shapes, rest
        self.result_shapes: list[tuple[int, ...]] = []

    def __call__(self, *rows: Any) -> list[Any]:
        copies = {
            name: part.reshape(len(part), *shape).copy()
            for (name, shape), part in zip(self.shapes.items(), rows, strict=True)
        }
        returned, changed = self.function.run(copies | self.rest)
        if returned is None:
            returned = tuple(copies[name] for name in changed)
        results = returned if isinstance(returned, tuple) else (returned,)
        self.result_shapes = [each.shape[1:] for each in results]
        return [each.reshape(len(each), math.prod(each.shape[1:])) for each in results]
