"""Which tasks are started, and what they are told."""

import asyncio
import logging

import pytest

import flowdc
from flowdc.format.outcomes import Reason
from flowdc.protocol.messages import Parked
from flowdc.protocol.task_spec import TaskExit
from tests.support.fake_engine import HOST, FakeEngine, until


def test_tasks_that_only_wait_are_joined_by_others(run):
    async def wait_for_all(task):
        await task.connect()
        task.report(cpu=0.01)
        await until(lambda: len(engine.tasks) == 3)
        task.record()

    engine = FakeEngine(wait_for_all, slots=1, takes_coreless_tasks=True)
    assert run(engine).finished
    assert [task.assignment.needs_no_core for task in engine.tasks] == [False, True, True]


@pytest.mark.parametrize(
    "hosts, workers, at_once", [(None, (), 3), ([HOST], (), 1), (None, "a", 1)]
)
def test_a_busy_machine_starts_the_last_partitions_of_a_crawl_early(run, hosts, workers, at_once):
    async def busy(task):
        await task.connect()
        task.report(cpu=1.0)
        await asyncio.sleep(0.3)
        task.record()

    engine = FakeEngine(busy, slots=1, workers=workers, takes_coreless_tasks=True)
    assert run(engine, hosts=hosts).finished
    assert engine.most_at_once == at_once


def test_a_parked_hosts_partitions_wait_for_a_later_run(run):
    async def park(task):
        await task.connect()
        task.send(Parked(HOST, Reason.BANNED))
        await task.wait_until_heard()
        task.record()

    engine = FakeEngine(park, slots=1)
    assert not run(engine, hosts=[HOST]).finished
    assert len(engine.tasks) == 1


def test_without_a_channel_a_host_goes_to_one_task_at_a_time(run, capsys):
    async def behind_a_firewall(task):
        if task.spec.channel:
            return TaskExit.NO_CHANNEL
        assert [lease.host for lease in task.spec.leases] == [HOST]
        assert sum(not t.spec.channel and t.spec.task in engine.running for t in engine.tasks) == 1
        task.report()
        return task.record()

    engine = FakeEngine(behind_a_firewall, workers=["a"])
    assert run(engine, hosts=[HOST]).finished
    assert capsys.readouterr().err.count("cannot reach port") == 1


def test_workers_log_at_the_managers_level(run, caplog):
    async def finish(task):
        task.record()

    caplog.set_level(logging.DEBUG, "flowdc")
    run(engine := FakeEngine(finish), rows=4)
    assert engine.tasks[0].spec.log_level == logging.DEBUG


def test_only_the_walled_worker_goes_without_a_channel(run):
    async def script(task):
        if task.worker == "walled" and task.spec.channel:
            await until(lambda: any(other.channel for other in engine.tasks))
            return TaskExit.NO_CHANNEL
        if task.spec.channel:
            await task.connect()
            await until(lambda: any(not other.spec.channel for other in engine.tasks))
        return task.record()

    engine = FakeEngine(script, workers=["open", "walled"])
    assert run(engine, rows=24).finished
    assert {task.assignment.worker for task in engine.tasks if not task.spec.channel} == {"walled"}


@pytest.mark.parametrize(("chunk_size", "tasks"), [(10_000, 3), (5000, 1)])
def test_a_small_manifest_uses_all_cores_unless_the_chunk_size_is_set(
    run, tmp_path, chunk_size, tasks
):
    async def finish(task):
        task.record()

    engine = FakeEngine(finish, slots=3)
    assert run(engine, rows=1800, chunk_size=chunk_size).finished
    assert [len(task.positions) for task in engine.tasks] == [1800 // tasks] * tasks
    assert list(flowdc.read_ledger(tmp_path).row) == list(range(1800))


def test_secrets_come_through_the_channel_only(run):
    async def script(task):
        await task.connect()
        assert (task.spec.settings.header, task.channel.settings.header) == ([], ["*=Key: s3cret"])
        task.record()

    assert run(FakeEngine(script), rows=4, header=["*=Key: s3cret"]).finished
