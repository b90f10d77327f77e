"""Needs CuPy and NVRTC, but no GPU."""

import ast
from pathlib import Path

import numpy as np
import pytest

import imgpipe
from benchmarks import kernel_functions
from benchmarks.data import nuclei_sample
from imgpipe.compute.language import barrier, group_barrier
from imgpipe.dialect.transposing import transposed
from imgpipe.ops import histogram, lines, resample, windows
from imgpipe.ops.warp import warp
from imgpipe.stages import find_stage
from imgpipe.swarm.generation import evaluation, generations
from imgpipe.swarm.objective import compiled


def declared_kernels():
    package = Path(imgpipe.__file__).parent
    return {
        (str(path), node.name)
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(decorator).startswith("kernel(") for decorator in node.decorator_list)
    }


def test_every_kernel_compiles_for_cuda_without_accidental_doubles(
    cpu_variants, gpu_forms, colin, monkeypatch
):
    pytest.importorskip("cupy")
    from imgpipe.compute.cuda_compiler import ptx

    imgpipe.run("brain-tissue", image=colin, device="cpu")
    imgpipe.ops.fuzzy_cmeans(np.arange(9.0), m=1.5)
    for module in histogram, lines, resample, windows:  # as a GPU runs them
        monkeypatch.setattr(module, "batch_size", lambda _: 1)
    noise = imgpipe.Image(np.random.default_rng(0).random((40, 40), np.float32))
    for name in "bilateral", "gradient_magnitude", "median", "resample", "subtract_background":
        find_stage(name)(noise, 2)
    find_stage("median")(noise, 4)
    find_stage("resample")(mask := find_stage("threshold")(noise), 2)
    find_stage("morphology")(mask, "open")
    find_stage("profiles")(noise, mask)
    warp(noise.data, np.ones((2, 3)), (3, 3), nearest=False)
    monkeypatch.undo()
    imgpipe.run("nuclei", image=nuclei_sample()[0], device="cpu")
    transposed(np.ones((2, 2), np.float32))
    imgpipe.swarm.minimize(lambda x: x[:, 0], [(0, 1)], evaluations=20)
    for lanes, meet in (32, group_barrier), (65_536, barrier):  # as a GPU runs them; a CPU could not
        variant = next(
            each for each in cpu_variants if each.kernel.body.__name__ == "run" and each.kernel.slow
        )
        evaluate = evaluation(compiled(kernel_functions.ackley, 30, np.zeros(30))[0].kernel, 30)
        assert ".entry driver" in ptx(variant._replace(kernel=generations(evaluate, lanes, meet)), "75")
    bodies = [variant.kernel.body for variant in cpu_variants]
    assert declared_kernels() <= {(body.__code__.co_filename, body.__name__) for body in bodies}

    # Of a kernel that many images ran, the forms for each count of neighbours or classes differ too little.
    forms = {
        (gpu_forms.get(each.kernel, each.kernel.body.__code__), *(p.dtype for p in each.parameters)): each
        for each in cpu_variants
    }
    for variant in forms.values():
        if variant.kernel in gpu_forms:  # whose types are the user's to choose
            assert ".entry driver" in ptx(variant._replace(kernel=gpu_forms[variant.kernel]()), "75")
            continue
        code = ptx(variant, "75")
        assert ".entry driver" in code
        takes_doubles = any(parameter.dtype == np.float64 for parameter in variant.parameters)
        assert takes_doubles or ".f64" not in code, variant.kernel.body.__qualname__


def test_pythons_numbers_do_not_make_a_kernel_compute_in_float64(cpu_variants, gpu_forms):
    pytest.importorskip("cupy")
    from imgpipe.compute.cuda_compiler import ptx

    @imgpipe.kernel
    def mixed(value):
        return np.sqrt(value * 0.1 + 3) ** 2 / (1 + 2 * np.pi)

    mixed(np.ones(1, np.float32))
    assert ".f64" not in ptx(cpu_variants[-1]._replace(kernel=gpu_forms[cpu_variants[-1].kernel]()), "75")
