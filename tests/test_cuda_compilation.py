"""Needs CuPy and NVRTC, but no GPU."""

import ast
from pathlib import Path

import numpy as np
import pytest

import imgpipe


def declared_kernels():
    package = Path(imgpipe.__file__).parent
    return {
        (str(path), node.name)
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(decorator).startswith("kernel(") for decorator in node.decorator_list)
    }


def test_every_kernel_compiles_for_cuda_without_accidental_doubles(cpu_variants, colin):
    pytest.importorskip("cupy")
    from imgpipe.compute.cuda_compiler import ptx

    imgpipe.run("brain-tissue", image=colin, device="cpu")
    imgpipe.ops.fuzzy_cmeans(np.arange(9.0), m=1.5)
    bodies = [variant.kernel.body for variant in cpu_variants]
    assert declared_kernels() <= {(body.__code__.co_filename, body.__name__) for body in bodies}

    for variant in cpu_variants:
        code = ptx(variant, "75")
        assert ".entry driver" in code
        takes_doubles = any(parameter.dtype == np.float64 for parameter in variant.parameters)
        assert takes_doubles or ".f64" not in code, variant.kernel.body.__qualname__
