"""What changes when tasks and partitions are many."""

import resource

import pytest

from flowdc.manager.scheduling.reporting import reporting_for
from flowdc.protocol.messages import Progress, WindDown
from flowdc.protocol.progress import HostBound, HostProgress, Reporting, TaskReport
from tests.support.fake_engine import FakeEngine, until


@pytest.mark.parametrize("tasks", [1, 100])
def test_a_few_tasks_report_everything_at_each_tick(tasks):
    assert reporting_for(tasks, tasks, 60) == Reporting()


def test_thousands_report_less_but_never_seem_silent():
    reporting = reporting_for(2000, 500_000, 60)
    assert 2000 / reporting.period <= 1000 and 500_000 / reporting.readings_period <= 4000
    assert reporting_for(2000, 0, 2).period <= 0.5


def test_a_shortened_report_still_shows_that_the_task_is_at_work():
    bounds = {"a": HostBound.WAIT, "b": None, "c": None, "d": HostBound.QUEUE, "e": HostBound.QUEUE}
    report = TaskReport({host: HostProgress(0, 9, bound) for host, bound in bounds.items()})
    assert list(report.shortened(2).hosts) == ["a", "b", "d"]


def test_running_tasks_hear_how_much_to_report(run, monkeypatch):
    monkeypatch.setattr("flowdc.manager.scheduling.reporting._REPORTS_PER_SECOND", 1)

    async def script(task):
        await task.connect()
        while not (await task.receive(Reporting)).period:
            pass
        task.record()

    assert run(FakeEngine(script), rows=4).finished


def test_a_task_with_too_much_at_stake_is_told_to_seal(run, capsys):
    async def script(task):
        await task.connect()
        if task.number:
            task.record()
            return
        task.send(Progress({"ok": 1}, 10**10, 1.0, False, {}))
        assert await task.receive(WindDown)
        task.record(1)

    engine = FakeEngine(script, workers=["a"])
    assert run(engine, rows=4).finished
    assert [task.positions for task in engine.tasks] == [[0, 1, 2, 3], [1, 2, 3]]
    assert "sealed early" in capsys.readouterr().err


@pytest.mark.parametrize(("hard", "at_once"), [(10**6, 3), (66, 2)])
def test_the_limit_on_open_files_is_raised_or_else_kept_to(run, monkeypatch, capsys, hard, at_once):
    limits = [(20, hard)]
    monkeypatch.setattr(resource, "getrlimit", lambda which: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", lambda which, new: limits.append(new))

    async def script(task):
        await until(lambda: len(engine.tasks) >= at_once)
        await task.connect()
        await task.wait_until_heard()
        task.record()

    engine = FakeEngine(script, slots=3, workers="abc")
    assert run(engine, rows=40).finished
    assert limits[-1][0] >= min(hard, 10_000) and engine.most_at_once == at_once
    assert ("ulimit -Hn" in capsys.readouterr().err) == (at_once < 3)


def test_the_waiting_rows_are_kept_up_to_date(run):
    seen = []

    async def script(task):
        pending = engine.events._pending
        assert pending.waiting == {part.index: part.rows_left for part in pending}
        seen.append(pending.waiting.get(1))
        task.record(3)

    engine = FakeEngine(script, slots=1)
    assert run(engine, rows=8).finished
    assert len(seen) == 4 and (seen[0], seen[-1]) == (4, None)
