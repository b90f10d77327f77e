"""One case split across worker processes, and what happens when they fail."""

import gc
import json
import os
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import imgpipe
from imgpipe import ImgpipeError
from imgpipe.slabs import on_slabs
from tests.cohorts import wait_until
from tests.samples import walker_case
from tests.test_cluster import NO_GPU, cluster

pytestmark = pytest.mark.usefixtures("workplace")
PIPELINE = """
version: 1
inputs: {image: intensity, seeds: labels}
steps:
  walk: {use: random_walker, image: image, seeds: seeds}
  first: {use: select_labels, labels: walk.labels, keep: 1}
  surface: {use: level_set, image: image, mask: first}
outputs: {probabilities: walk.probabilities, distance: surface.distance}
"""
VOLUME = np.ones((8, 2, 2))


@pytest.fixture
def expected(workplace):
    Path("p.yaml").write_text(PIPELINE)
    image, seeds = walker_case((50, 44, 60), 1, 0.1, 0)
    seeds[::7, ::7, ::7] = 1 + (image[::7, ::7, ::7] > 0.5)
    imgpipe.write(image, "a.nii")
    imgpipe.write(imgpipe.Image(seeds, kind="labels"), "seeds.nii")
    return imgpipe.run("p.yaml", image="a.nii", seeds="seeds.nii", device="cpu")


def assert_same(found, expected):
    np.testing.assert_allclose(found("probabilities").data, expected["probabilities"].data, atol=1e-3)
    assert abs(found("distance").data - expected["distance"].data).mean() < 1e-3


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        cluster(tmp_path_factory.mktemp("cluster"), NO_GPU, NO_GPU) as (address, _),
        Client(address, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core")
def test_the_command_splits_a_single_case(command, expected):
    assert "Split across 2 workers" in command("run p.yaml a.nii -i seeds=seeds.nii -o out --workers 2")
    assert_same(lambda name: imgpipe.read(f"out/a/{name}.nii.gz"), expected)


def test_python_splits_across_a_client_and_leaves_nothing_there(client, expected):
    assert_same(imgpipe.run("p.yaml", image="a.nii", seeds="seeds.nii", client=client).__getitem__, expected)
    wait_until(lambda: not any(client.has_what().values()))


def test_a_gpu_worker_and_a_cpu_worker_share_a_volume(gpu, command, workplace, expected):
    with cluster(workplace / "cluster", {}, {}) as (address, _):  # both see the GPU, and one gets it
        shown = command(f"run p.yaml a.nii -i seeds=seeds.nii -o out --scheduler {address}")
    assert "Split across 2 workers, 1 with a GPU" in shown
    assert json.loads(Path("out/a/run.json").read_text())["device"] == "cuda"
    assert_same(lambda name: imgpipe.read(f"out/a/{name}.nii.gz"), expected)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_fault_in_one_slab_is_reported_and_frees_the_others(client, rank):
    def solver(slab):
        if slab.team.rank == rank:
            raise ValueError("its own fault")
        return slab.team.total(slab.arrays[0])

    with imgpipe.split_across(client), pytest.raises(ImgpipeError, match=r"On the worker .* its own fault"):
        on_slabs(solver, VOLUME, halo=1)


def dying(times, folder):
    """Its second slab ends its process in mid-run, so many times."""

    def solver(slab):
        total = slab.team.total(len(slab.own))
        if slab.team.rank == 1 and (deaths := len(list(folder.glob("died*")))) < times:
            (folder / f"died{deaths}").touch()
            os._exit(1)
        return slab.arrays[0][slab.own] * total * slab.team.total(1)

    return solver


def test_after_a_death_the_survivor_solves_it(workplace, caplog):
    gc.collect()  # asyncio reports a forgotten task when it is freed
    caplog.clear()
    with (
        cluster(workplace / "cluster", NO_GPU, NO_GPU) as (address, _),
        Client(address, set_as_default=False) as client,
        imgpipe.split_across(client),
    ):
        np.testing.assert_array_equal(on_slabs(dying(1, workplace), VOLUME, halo=1), 8 * VOLUME)
    gc.collect()
    assert "starts again" in caplog.text
    assert "never retrieved" not in caplog.text


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core")
@pytest.mark.parametrize(
    ("deaths", "status", "said"), [(1, 0, "starts again"), (9, 1, "in each of 3 attempts")]
)
def test_own_workers_are_replaced_or_the_case_fails_clearly(command, workplace, deaths, status, said):
    solver = dying(deaths, workplace)

    @imgpipe.stage(splits=True)
    def risky(image: imgpipe.Image) -> imgpipe.Image:
        return image.with_data(on_slabs(solver, image.data, halo=1))

    imgpipe.write(VOLUME, "a.tif")
    Path("p.yaml").write_text(
        "version: 1\ninputs: {a: intensity}\nsteps: {b: {use: risky, image: a}}\noutputs: {b: b}"
    )
    assert said in command("run p.yaml a.tif -o out --workers 2 --device cpu", status=status)
    assert status or (imgpipe.read("out/a/b.tif").data == 16).all()
