"""A volume in slabs gives the whole volume's answer. Here each slab is a thread."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

import numpy as np
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

import imgpipe
from imgpipe import ops
from imgpipe.compute import to_device, to_host
from imgpipe.ops.walker import multigrid
from imgpipe.slabs import Team
from imgpipe.slabs.splitting import Problem, splitting_with
from tests.samples import walker_case

any_speeds = st.lists(st.floats(0.01, 1), min_size=2, max_size=5)
any_shape = st.sampled_from([(75, 60), (44, 13, 12), (50, 1, 31)])


class Threads(Team):
    def __init__(self, rank, size, post):
        self.rank, self.size, self.post = rank, size, post

    def send(self, rank, message):
        self.post[self.rank, rank].put(message)

    def receive(self, rank):
        return self.post[rank, self.rank].get(timeout=60)


def in_threads(speeds, device):
    """On a GPU, every other slab stays on the CPU."""

    def split(problem):
        slabs = problem.slabs(speeds[: problem.most_slabs])
        post = {pair: SimpleQueue() for pair in np.ndindex(len(slabs), len(slabs))}

        def solve(rank, slab):
            arrays = [to_device(each.copy(), "cpu" if rank % 2 else device) for each in slab.arrays]
            return to_host(problem.solver(replace(slab, arrays=arrays, team=Threads(rank, len(slabs), post))))

        assert len(slabs) > 1
        with ThreadPoolExecutor(len(slabs)) as pool:
            return list(pool.map(solve, range(len(slabs)), slabs))

    return splitting_with(split)


@given(st.lists(st.floats(0.03, 1), min_size=30, max_size=90), any_speeds, st.integers(1, 5))
def test_slabs_cover_the_volume_with_their_halos(costs, speeds, halo):
    planes = np.arange(len(costs))[:, None, None]
    slabs = Problem(None, [planes], halo, np.array(costs)).slabs(speeds)
    own = [slab.arrays[0][slab.own].ravel() for slab in slabs]
    np.testing.assert_array_equal(np.concatenate(own), planes.ravel())
    for slab, part in zip(slabs, own, strict=True):
        assert len(part) >= halo
        assert slab.arrays[0].ravel().tolist() == list(
            range(max(0, part[0] - halo), min(len(costs), part[-1] + 1 + halo))
        )


def test_work_is_shared_by_speed():
    costs = np.repeat([1.0, 3], 30)
    slabs = Problem(None, [np.zeros((60, 1, 1))], 1, costs).slabs([1, 2, 1])
    assert [len(slab.own) for slab in slabs] == [30, 20, 10]


@settings(max_examples=25)
@given(any_shape, any_speeds, st.sampled_from([0, 0.05, 0.4]), st.sampled_from([10, 80_000]), st.booleans())
def test_the_walker(device, shape, speeds, noise, shared, masked):
    image, seeds = walker_case(shape, 1, noise, 9)
    mask = np.random.default_rng(0).random(shape) < (0.8 if masked else 1)
    whole = ops.random_walker(image, seeds, mask=mask, tolerance=1e-5)
    with in_threads(speeds, device), pytest.MonkeyPatch.context() as patch:
        patch.setattr(multigrid, "_MOST_SHARED", shared)
        found = ops.random_walker(image, seeds, mask=mask)
    np.testing.assert_allclose(found.probabilities, whole.probabilities, atol=1e-3)


@settings(max_examples=15)
@given(any_shape, any_speeds, st.sampled_from([3, 5]), st.sampled_from([1, 2.5]))
def test_level_sets(device, shape, speeds, order, thickness):
    image, _ = walker_case(shape, 1, 0.1, 0)
    options = {"order": order, "spacing": [thickness, 1, 1][: len(shape)]}

    def results():
        field = ops.level_set(image, np.roll(image > 0.5, 1, 0), **options).distance
        return (
            field,
            ops.move_front(field, image, 2, smoothing=0.1, **options),
            ops.reinitialise(field, 2, **options),
        )

    whole = results()
    with in_threads(speeds, device):
        np.testing.assert_allclose(results(), whole, atol=1e-4)


def test_workers_that_are_threads_of_this_process():
    image, seeds = walker_case((30, 30, 30), 1, 0.1, 9)
    options = {
        "processes": False,
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with Client(n_workers=3, threads_per_worker=1, set_as_default=False, **options) as client:
        with imgpipe.split_across(client, "cpu"):
            found = ops.random_walker(image, seeds)
        assert all("imgpipe_slab" in worker.handlers for worker in client.cluster.workers.values())
    np.testing.assert_allclose(found.probabilities, ops.random_walker(image, seeds).probabilities, atol=1e-3)
