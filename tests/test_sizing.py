"""Workers, threads and GPUs are shared out within what the machine has."""

from hypothesis import given
from hypothesis import strategies as st

from imgpipe.compute.gpus import Gpu
from imgpipe.engine.crew import Crew
from imgpipe.engine.sizing import Demand, allot
from imgpipe.engine.tasks import Profile

GB = 10**9
HEADS = Demand(500, 8_000_000)
GPUS = [Gpu(n, str(n), f"bus {n}", "a GPU", 16 * GB) for n in range(4)]


@given(
    cases=st.integers(1, 200),
    voxels=st.sampled_from([0, 10**4, 10**7, 10**9]),
    cores=st.integers(1, 64),
    memory=st.integers(1, 256),
    gpus=st.integers(0, 4),
    workers=st.none() | st.integers(1, 80),
    mixed=st.booleans(),
)
def test_threads_never_outnumber_the_cores(cases, voxels, cores, memory, gpus, workers, mixed):
    shares = allot(Demand(cases, voxels), cores, memory * GB, GPUS[:gpus], workers, mixed)
    assert all(share.cases >= 1 and share.threads >= 1 for share in shares)
    computing = [share.threads * (share.cases if share.gpu else 1) for share in shares]
    assert 1 <= sum(computing) <= cores
    used = [share.gpu for share in shares if share.gpu]
    assert used == (GPUS[:gpus] * (80 if workers and not mixed else 1))[: len(shares)]
    at_once = sum(share.cases for share in shares)
    assert workers or at_once == 1 or at_once * 37 * voxels < memory * GB  # the peak of `nuclei`


def test_memory_trades_workers_for_threads():
    assert allot(HEADS, 8, 64 * GB, []) == [(2, 1, None)] * 8
    assert allot(HEADS, 8, 2 * GB, []) == [(1, 4, None)] * 2
    assert allot(Demand(3, 10**9), 8, 16 * GB, []) == [(1, 8, None)]


def test_a_gpu_takes_only_as_many_cases_as_it_holds():
    assert [Demand(9, voxels).cases_on(GPUS[0]) for voxels in (10**7, 2 * 10**8, 10**10)] == [2, 1, 1]


def test_each_gpu_goes_to_one_worker_and_overlapping_workers_share_their_cores():
    crew = Crew(HEADS, "auto")
    for address, host in zip("abcde", "xxxxy", strict=True):
        crew.add(address, Profile(host, frozenset(range(8)), 8, 1, None, GPUS[:2]))
    assert [(each.gpu and each.gpu.number, each.slots) for each in crew.members.values()] == [
        (0, 2),
        (1, 2),
        (None, 2),
        (None, 2),
        (0, 8),
    ]


def test_a_slow_worker_gets_no_case_that_the_others_would_wait_for():
    crew = Crew(HEADS, "auto")
    for address, pace in ("slow", 10), ("fast", 0.5):
        crew.add(address, Profile(address, frozenset([0]), 1, 1, None, []))
        crew.members[address].note_pace(pace)
    assert [member.address for member, _ in crew.offers(100)] == ["fast", "slow"]
    assert [member.address for member, _ in crew.offers(10)] == ["fast"]
