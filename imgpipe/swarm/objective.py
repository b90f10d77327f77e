"""A user's function of one point, as code that the swarm's kernel can call."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from imgpipe.compute import Kernel, to_host
from imgpipe.dialect import VoxelKernel
from imgpipe.dialect.arrays import View, laid_out
from imgpipe.dialect.compiled import refusing_deep_code
from imgpipe.dialect.control import Function
from imgpipe.dialect.definitions import Definition
from imgpipe.dialect.numbers import Kind, Number, converted
from imgpipe.dialect.program import Program, as_kernel, renamed
from imgpipe.errors import UsageError

_FLOAT = np.dtype(np.float64)


class Objective(NamedTuple):
    """`kernel(point, data)` notes the number of a fault in `data[0]`. The user's data follows that."""

    kernel: Kernel
    faults: list[str]


def compiled(function: VoxelKernel, dimensions: int, data: Any) -> tuple[Objective, np.ndarray]:
    definition, name = function.defined(), function.__name__
    count = len(definition.signature.parameters)
    if count not in (1, 2) or function.options.stencil or function.options.reductions:
        raise UsageError(f"To be minimised, {name} must be a plain kernel of a point, and perhaps of data.")
    if (count == 2) != (data is not None):
        raise UsageError(f"The kernel {name} {'needs' if count == 2 else 'takes no'} data.")
    values = np.array(to_host(() if data is None else data), _FLOAT)
    return _objective(definition, dimensions, values.shape), np.append(0.0, values)


@lru_cache(64)
def _objective(definition: Definition, dimensions: int, shape: tuple[int, ...]) -> Objective:
    def rewrite(program: Program) -> Any:
        program.on_fault = "data[0] = {}.0", "return f64(0)"
        arrays = View("point", _FLOAT, (dimensions,)), View("data", _FLOAT, shape, is_writable=False)
        given = [array.at(program, []) for array in arrays]
        names = definition.signature.parameters
        return Function(program, definition).run(dict(zip(names, given, strict=False)))

    with refusing_deep_code(definition):
        program, value = Program.settled(rewrite)
        if not isinstance(value, Number):
            raise UsageError(f"To be minimised, {definition.source.name} must return one number.")
        program.emit(f"return {converted(value, Kind.F64).code}")
        places = laid_out(*program.own_arrays, "point") | laid_out("data", at=1)
        body = [*program.declarations(), *renamed(program.block, places)]
        kernel = as_kernel(definition.source.name, ("point", "data"), body)
    kernel.vectorises_sums = True
    return Objective(kernel, program.faults)
