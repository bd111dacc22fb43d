"""How many jobs a run keeps, in virtual time and with a model of a scheduler."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from flowdc.errors import FlowdcError
from flowdc.manager.engines.batch.job import Job
from flowdc.manager.engines.batch.pool import Demand, WorkerPool
from flowdc.manager.scheduling.supply import WorkerSupply
from flowdc.protocol.progress import HostBound
from flowdc.settings import ClusterOptions


class Scheduler:
    can_cancel = True

    def __init__(self):
        self.queue, self.limit, self.avoided, self.questions = {}, 1000, set(), 0
        self._ids = map("{:04}".format, itertools.count())

    def jobs(self):
        self.questions += 1
        return list(self.queue.values())

    def keep(self, count, jobs, bad_nodes):
        self.avoided = set(bad_nodes)
        for _ in range(count - len(jobs)):
            if len(self.queue) >= self.limit:
                raise FlowdcError("Too many jobs.")
            id = next(self._ids)
            self.queue[id] = Job(id, "Priority")
            yield id

    def cancel(self, ids):
        for id in ids:
            del self.queue[id]

    def start_all(self):
        self.queue = {id: Job(id, None, f"node{id}") for id in self.queue}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    for module in ("engines.batch.pool", "scheduling.supply"):
        monkeypatch.setattr(f"flowdc.manager.{module}.time", clock)
    return clock


@pytest.fixture
def scheduler():
    return Scheduler()


@pytest.fixture
def pool(scheduler, clock, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr("flowdc.manager.engines.batch.pool.scheduler_for", lambda *_: scheduler)
    pool = WorkerPool(ClusterOptions(batch="slurm", workers=50), tmp_path)
    pool.is_proven = True
    return pool


def jobs_over_time(pool, scheduler, clock, *, host, useful, bound=HostBound.WORKER):
    """The number of jobs in each second of ten minutes. Only `useful` workers get a lease."""
    pending = SimpleNamespace(are_copies=False, count_by_host=lambda: {host: 1000})
    supply = WorkerSupply(pool, pending, None, SimpleNamespace(), print)
    partition, counts = SimpleNamespace(main_host=host), []

    async def run():
        for _ in range(600):
            clock.now += 1
            scheduler.start_all()
            pool.on_workers({id: id for id in scheduler.queue})
            names = sorted(pool.joined)
            progress = SimpleNamespace(
                paused=False,
                hosts=[SimpleNamespace(name=host or "some.host", bound=bound)],
                worker_details=[
                    SimpleNamespace(name=name, idle=n >= useful) for n, name in enumerate(names)
                ],
            )
            tasks = [SimpleNamespace(worker=w, has_begun=True, partition=partition) for w in names]
            supply.tick(tasks, progress, slots=2 * len(names))
            await supply.close()
            counts.append(len(scheduler.queue))

    asyncio.run(run())
    return counts


def test_partitions_of_many_hosts_get_all_workers_at_once(pool, scheduler, clock):
    assert set(jobs_over_time(pool, scheduler, clock, host=None, useful=50)) == {50}
    assert scheduler.questions < 50


def test_one_host_gets_more_workers_as_it_takes_them(pool, scheduler, clock):
    counts = jobs_over_time(pool, scheduler, clock, host="photos", useful=50)

    assert counts[0] == 2  # one of them spare
    assert set(counts[90:]) == {50}


@pytest.mark.parametrize("host", ["photos", None])
def test_workers_that_only_wait_for_a_lease_are_cancelled_but_for_some_spares(
    pool, scheduler, clock, host
):
    counts = jobs_over_time(pool, scheduler, clock, host=host, useful=8)

    assert set(counts[300:]) == {11}
    assert sorted(scheduler.queue)[:8] == [f"{n:04}" for n in range(8)]


def test_a_limit_for_all_workers_needs_one(pool, scheduler, clock):
    counts = jobs_over_time(pool, scheduler, clock, host="a", useful=1, bound=HostBound.MAX_RATE)

    assert set(counts) == {1}


def test_a_full_queue_is_told_once_and_tried_again(pool, scheduler):
    scheduler.limit, said = 3, []
    for _ in range(3):
        pool.adjust(Demand(5, 5), said.append)
    assert (pool.waiting, len(said)) == ({"Priority": 3}, 1)

    scheduler.limit = 10
    pool.adjust(Demand(5, 5), said.append)
    assert len(scheduler.queue) == 5


def test_a_node_that_fails_a_job_is_avoided_for_a_while(pool, scheduler, clock, tmp_path):
    pool.on_workers({"another": "another"})
    (tmp_path / "7.fault").write_text("node7\nit has no disk\n")
    said = []
    pool.adjust(Demand(1, 1), said.append)
    assert (said, scheduler.avoided) == (["Job 7 on node7 failed: it has no disk."], {"node7"})

    clock.now += 601
    pool.adjust(Demand(1, 1), said.append)
    assert not scheduler.avoided


def test_a_run_ends_after_ten_minutes_of_nothing_but_refusals(pool, scheduler, clock):
    scheduler.limit = 0
    pool.adjust(Demand(1, 1), print)
    clock.now += 601

    with pytest.raises(FlowdcError, match=r"No worker can be started\. Too many jobs"):
        pool.adjust(Demand(1, 1), print)
