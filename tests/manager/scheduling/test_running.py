"""What running tasks and the manager say to each other."""

import asyncio
import dataclasses

from flowdc.protocol.leases import Lease, Want
from flowdc.protocol.messages import Evict, Stop
from flowdc.protocol.steering import Steering
from flowdc.protocol.task_spec import CRASHED, TaskExit
from flowdc.protocol.work_folder import WorkFolder
from flowdc.settings import Settings
from flowdc.worker.process.control_channel import open_channel
from tests.support.fake_engine import HOST, FakeEngine, until


def test_the_lease_of_a_task_that_dies_goes_to_the_next(run):
    events = []

    async def script(task):
        await task.connect()
        await until(lambda: events or task.number == 0)
        task.send(Want(HOST))
        assert await task.receive(Lease)
        events.append(f"{task.number} holds")
        await asyncio.sleep(0.05)
        events.append(f"{task.number} ends")
        return task.record() if task.number else CRASHED

    assert run(FakeEngine(script), rows=8, hosts=[HOST]).finished
    assert events == ["0 holds", "0 ends", "1 holds", "1 ends", "2 holds", "2 ends"]


def test_a_wrong_token_opens_no_channel(run):
    async def script(task):
        wrong = dataclasses.replace(task.spec.channel, token="wrong")
        spec = dataclasses.replace(task.spec, channel=wrong)
        assert await open_channel(spec) is TaskExit.NO_CHANNEL
        task.record()

    assert run(FakeEngine(script), rows=4).finished


def test_a_second_execution_is_turned_away_and_the_first_hands_over_its_rows(run, tmp_path):
    async def script(task):
        await task.connect()
        if task.number:
            return task.record()
        task.record(3)
        sandbox = WorkFolder(task.assignment.folder.rename(tmp_path / "sandbox"))
        assert await open_channel(task.spec) is TaskExit.EVICTED
        assert await task.receive(Evict)
        listening = asyncio.create_task(task.receive(Stop))
        with sandbox.journal.open("rb") as journal, sandbox.tar.open("rb") as tar:
            await task.channel.hand_over({"journal": journal, "tar": tar})
        await listening
        return TaskExit.EVICTED

    engine = FakeEngine(script)
    assert run(engine, rows=4).finished
    assert [task.positions for task in engine.tasks] == [[0, 1, 2, 3], [3]]


def test_steering_reaches_running_tasks_and_a_pause_starts_none(run):
    paused = Steering.of(Settings(max_rate={HOST: 2.0}), paused=True)

    async def script(task):
        await task.connect()
        if task.number == 0:
            await task.receive(Steering)
            engine.events.steer(paused)
            assert await task.receive(Steering) == paused
            asyncio.get_running_loop().call_later(0.1, unpause)
        else:
            assert task.channel.settings.max_rate == task.spec.settings.max_rate == {HOST: 2.0}
        task.record()

    def unpause():
        assert len(engine.tasks) == 1
        engine.events.steer(dataclasses.replace(paused, paused=False))

    engine = FakeEngine(script, slots=1)
    assert run(engine).finished


def test_a_task_that_died_with_its_worker_is_replaced_at_once(run):
    async def script(task):
        await task.connect()
        if task.number:
            return task.record()
        task.channel.close()
        engine.events.on_placed(task.spec.task, None)
        await until(lambda: len(engine.tasks) == 2)
        return await open_channel(task.spec)

    engine = FakeEngine(script)
    assert run(engine, rows=4).finished
    assert not engine.tasks[1].assignment.is_suspect
