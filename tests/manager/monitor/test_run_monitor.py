"""The operator's view, fed with snapshots in virtual time."""

import dataclasses
import itertools
from collections import Counter
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.manager.monitor.rates import Rate
from flowdc.manager.monitor.run_monitor import Monitor
from flowdc.manager.monitor.snapshot import Snapshot, TaskState, WorkerState
from flowdc.manager.monitor.waiting_rows import WaitingRows, host_shares
from flowdc.protocol.messages import Progress
from flowdc.protocol.network import NetworkReport, Reach
from flowdc.protocol.progress import HostBound, HostProgress, TaskReport
from flowdc.protocol.steering import Steering
from flowdc.settings import Settings

ROWS = 100_000  # of each host in a task


def task(now, hosts, *, number=0, worker="w1", busy=False, delivering=False, **load):
    """`hosts` maps names to a rate and a bound. One row in ten fails."""
    done = {name: min(ROWS, int(rate * now)) for name, (rate, _) in hosts.items()}
    report = TaskReport(
        {
            name: HostProgress(done[name], ROWS - done[name], bound)
            for name, (_, bound) in hosts.items()
            if done[name] < ROWS
        },
        **{"disk_wait": 0.0} | load,
    )
    failed = sum(done.values()) // 10
    reasons = {"ok": sum(done.values()) - failed, "not_found": failed}
    progress = Progress(reasons, 1000 * reasons["ok"], 0.1, busy, {}, report=report)
    return TaskState(f"task-{number}", number, ROWS * len(hosts), worker, progress, delivering)


def snapshot(tasks, waiting=None, **more):
    reasons = sum((Counter(task.progress.reasons) for task in tasks), Counter())
    rows = sum(task.rows for task in tasks) + sum((waiting or {}).values())
    facts = {"workers": 1, "slots": 1, "tasks": tasks, "waiting": waiting or {}} | more
    return Snapshot(rows, reasons, 1000 * reasons["ok"], **facts)


def monitor(shares=None, **options):
    waiting_rows = WaitingRows(lambda partition: shares or {})
    waiting_rows.start_reading([9]).join()
    return Monitor(Settings(**options), waiting_rows)


def observe(monitor, snapshot, now):
    steps = monitor.observe(snapshot, now)
    with pytest.raises(StopIteration) as ended:
        while True:
            next(steps)
    return ended.value.value


def follow(monitor, snapshot_at, start=0, end=20):
    return [observe(monitor, snapshot_at(t / 2), t / 2) for t in range(2 * start, 2 * end)]


@pytest.mark.parametrize(
    "bound, words",
    [
        (HostBound.MAX_RATE, "your --max-rate of 5 a second for a.org: raise it"),
        (HostBound.FIXED_RATE, "your --fixed-rate of 6 a second for a.org"),
        (HostBound.MAX_CONNECTIONS, "your --max-connections of 2 for a.org"),
        (HostBound.MAX_BANDWIDTH, "your --max-bandwidth of 5.0 kB/s for a.org"),
        (HostBound.RUN_BANDWIDTH, "your --max-bandwidth of 1.0 MB/s for the whole run"),
        (HostBound.REFUSALS, "the limit of a.org"),
        (HostBound.ANNOUNCED, "the limit that a.org announces"),
        (HostBound.CRAWL_DELAY, "--ignore-crawl-delay"),
        (HostBound.PUBLISHED_RULE, "published rules of a.org"),
        (HostBound.QUEUE, "the capacity of a.org"),
        (HostBound.WAIT, "a pause that a.org imposes"),
        (HostBound.SEARCH, "still rising"),
    ],
)
def test_the_host_that_finishes_last_names_the_bound(bound, words):
    limits = {"max_rate": {"a.*": 5}, "fixed_rate": {"a.org": 6}, "max_connections": {"*": 2}}
    view = monitor(max_bandwidth={"": 10**6, "a.org": 5000}, **limits)
    hosts = {"b.org": (300, HostBound.REFUSALS), "a.org": (5, bound)}
    last = follow(view, lambda now: snapshot([task(now, hosts)]))[-1]
    assert last.bound == bound and words in last.explanation
    assert [host.name for host in last.hosts] == ["a.org", "b.org"]
    assert last.hosts[0].rows_per_second == pytest.approx(5, rel=0.05)


ONE = {"a.org": (500, HostBound.WORKER)}
QUEUED = {f"{name}.org": (50, HostBound.QUEUE) for name in "abc"}
RELAYING = {"worker_states": [WorkerState("w1", relays_tars=True)]}


@pytest.mark.parametrize(
    "hosts, load, facts, bound, words",
    [
        (ONE, {"busy": True}, {}, "cpu", "CPU"),
        (QUEUED, {"busy": True}, {}, "cpu", "CPU"),
        (ONE, {"disk_wait": 0.8}, {}, "disk", "disk"),
        (QUEUED, {"is_link_full": True}, {}, "link", "network link"),
        (QUEUED, {}, {}, "queue", "capacity of"),
        (ONE, {"delivering": True}, RELAYING, "link", "--upload"),
        (ONE, {"busy": True}, {"slots": 8}, "partitions", "1 left for 8 cores"),
        (ONE, {"busy": True}, {"slots": 8, "waiting": {9: 10}}, "cpu", "CPU"),
        ({"a.org": (5, HostBound.REFUSALS)}, {}, {"slots": 8}, "refusals", "a.org"),
        ({"a.org": (5, HostBound.SEARCH)}, {}, {"workers": 3}, "search", "leave workers idle"),
        (ONE, {}, {"is_offline": True}, "network", "outage"),
        (ONE, {}, {"workers": 0}, "no_workers", "none is connected"),
    ],
)
def test_bounds_on_our_side(hosts, load, facts, bound, words):
    last = follow(monitor(), lambda now: snapshot([task(now, hosts, **load)], **facts))[-1]
    assert last.bound == bound and words in last.explanation


def test_a_moment_of_load_does_not_change_the_explanation():
    hosts = {"a.org": (50, HostBound.QUEUE)}
    seen = follow(monitor(), lambda now: snapshot([task(now, hosts, busy=now % 5 == 4)]))
    assert {progress.bound for progress in seen} == {"queue"}


def test_a_brief_delivery_is_no_bound():
    seen = follow(monitor(), lambda now: snapshot([task(now, ONE, delivering=True)]), end=2)
    assert {progress.bound for progress in seen} == {"starting"}


def test_the_time_left_does_not_jump_when_a_fast_host_ends():
    hosts = {"fast.org": (2000, HostBound.WORKER), "slow.org": (100, HostBound.REFUSALS)}
    view = monitor({"slow.org": 1.0})
    seen = follow(view, lambda now: snapshot([task(now, hosts)], {9: ROWS}), end=100)
    for step, progress in list(enumerate(seen))[4:]:
        assert progress.seconds_left == pytest.approx(2 * ROWS / 100 - step / 2, rel=0.02)
    assert seen[-1].hosts[0].rows_left == 2 * ROWS - 9950


@pytest.mark.parametrize("bound", [HostBound.WORKER, HostBound.SEARCH])
@pytest.mark.parametrize("load", [{"busy": True}, {"is_link_full": True}])
def test_a_host_that_waits_its_turn_at_our_side_does_not_inflate_the_time_left(bound, load):
    hosts = ONE | {"waiting.org": (1, bound)}
    last = follow(monitor(), lambda now: snapshot([task(now, hosts, **load)]))[-1]
    assert last.seconds_left == pytest.approx(2 * ROWS / 501 - 20, rel=0.02)


def test_a_glimpse_of_a_large_host_does_not_inflate_the_time_left():
    def at(now):
        hosts = ONE | {"later.org": (2, HostBound.SEARCH)} if now < 3 else ONE
        return snapshot([task(now, hosts)], {9: ROWS})

    seen = follow(monitor({"later.org": 1.0}), at)
    assert max(progress.seconds_left or 0 for progress in seen) < 3 * ROWS / 500
    assert seen[-1].seconds_left


def test_no_time_is_given_while_a_slow_host_may_be_only_starting():
    hosts = ONE | {"slow.org": (10, HostBound.SEARCH)}
    times = [p.seconds_left for p in follow(monitor(), lambda now: snapshot([task(now, hosts)]))]
    assert times[-1] and min(filter(None, times)) > 0.9 * ROWS / 10


def test_a_worker_that_reaches_nothing_does_not_blame_the_host():
    def at(now):
        cut_off = task(now, {"a.org": (0, HostBound.WAIT)}, number=1, worker="w2")
        progress = dataclasses.replace(cut_off.progress, network=NetworkReport(Reach.DOWN))
        sound = task(now, {"b.org": (100, HostBound.REFUSALS)})
        return snapshot([dataclasses.replace(cut_off, progress=progress), sound])

    last = follow(monitor(), at)[-1]
    assert last.bound == "refusals" and last.worker_details[1].idle == "it reaches no host"


def test_a_capped_host_counts_before_its_first_task():
    view = monitor({"later.org": 1.0}, max_rate={"later.org": 2})
    last = follow(view, lambda now: snapshot([task(now, ONE)], {9: 10_000}))[-1]
    assert last.seconds_left == 5000
    assert (last.hosts[0].name, last.hosts[0].reason) == ("later.org", "waits for a task")


def test_a_change_of_limits_starts_the_measurement_again():
    view = monitor(max_rate={"*": 5})

    def at(now):
        rows = 5 * now if now <= 100 else 500 + 50 * (now - 100)
        return snapshot([task(rows, {"a.org": (1, HostBound.MAX_RATE)})])

    follow(view, at, end=100)
    view.steer(Steering.of(Settings(max_rate={"*": 50})))
    last = follow(view, at, 100, 106)[-1]
    assert last.seconds_left == pytest.approx((ROWS - last.done) / 50, rel=0.05)
    assert "of 50 a second" in last.explanation
    view.steer(Steering.of(Settings(), paused=True))
    paused = observe(view, at(105.5), 106)
    assert (paused.bound, paused.seconds_left) == ("paused", None)
    assert paused.worker_details[0].idle == "the run is paused"


def test_each_worker_has_its_rate_or_a_reason():
    states = [WorkerState("w3"), WorkerState("w4", "set aside: it reaches no host")]

    def at(now):
        sending = task(now, {"a.org": (100, HostBound.REFUSALS)})
        waiting = task(now, {"a.org": (0, None)}, number=1, worker="w2")
        return snapshot([sending, waiting], worker_states=states)

    workers = follow(monitor(), at)[-1].worker_details
    assert {worker.name: worker.idle for worker in workers} == {
        "w1": None,
        "w2": "other workers keep a.org at its limit",
        "w3": "too few partitions are left for it to get one",
        "w4": "set aside: it reaches no host",
    }
    assert (workers[0].rows_per_second, workers[0].failures) == (pytest.approx(100), 195)


def test_a_task_that_ends_between_snapshots_counts_for_its_worker():
    view = monitor()
    observe(view, snapshot([task(1, ONE)]), 0)
    view.on_task_ended(task(2, ONE))
    last = observe(view, snapshot([], worker_states=[WorkerState("w1")]), 0.5)
    assert last.worker_details[0].failures == 100


def test_a_failure_that_the_audit_confirms_counts_once():
    view, audit = monitor(), task(1, ONE, number=1)
    audit.is_audit = True
    observe(view, snapshot([task(1, ONE)]), 0)
    assert observe(view, snapshot([audit]), 0.5).worker_details[0].failures == 50


@pytest.mark.parametrize("seconds_a_row", [0.01, 1, 7, 60])
def test_a_rate_is_steady_however_seldom_rows_come(seconds_a_row):
    rate, totals = Rate(600), [int(step / 2 / seconds_a_row) for step in range(4000)]
    for step, (before, after) in enumerate(itertools.pairwise(totals)):
        rate.add(after - before, 0.5)
        if step > 400:
            assert rate.per_second == pytest.approx(1 / seconds_a_row, rel=0.1)


def test_a_rate_falls_when_nothing_comes():
    rate = Rate(10)
    for amount in [50] * 100 + [0] * 60:
        rate.add(amount, 0.5)
    assert rate.per_second < 5


@given(st.integers())
def test_waiting_rows_follow_any_change_of_the_partitions(seed):
    random = Random(seed)
    rows = WaitingRows(lambda partition: {"all": 0.5, f"own-{partition}": 0.5})
    rows.start_reading(list(range(6))).join()
    before = {}
    for _ in range(10):
        waiting = {p: 2 * random.randint(1, 3) for p in random.sample(range(6), 3)}
        changed = {partition for partition, _ in before.items() ^ waiting.items()}
        starting, before = {random.randrange(6): 2}, waiting
        rows.update(waiting, changed, starting, {})
        own = {
            f"own-{p}": count // 2 for p, count in (Counter(waiting) + Counter(starting)).items()
        }
        assert dict(rows.largest(9, Counter(all=1))) == own | {"all": sum(own.values()) + 1}


def test_what_a_task_leaves_is_mostly_its_slow_host():
    view, hosts = monitor(), ONE | {"slow.org": (1, HostBound.REFUSALS)}
    follow(view, lambda now: snapshot([task(now, hosts)]), 198, 201)
    delivering = task(200.5, hosts, delivering=True)
    for step in range(3):
        observe(view, snapshot([delivering]), 201 + step)
    last = observe(view, snapshot([], {0: ROWS - 200}), 204)
    assert {host.name: host.rows_left for host in last.hosts} == {"slow.org": ROWS - 200}
    assert last.hosts[0].rows_per_second == pytest.approx(1, rel=0.3)


def test_only_a_partitions_larger_hosts_are_kept(tmp_path):
    hosts = ["big"] * 50 + [None] * 20 + ["small"] * 10 + [f"h{n}" for n in range(20)]
    pq.write_table(pa.table({"host": hosts}), tmp_path / "p.parquet", row_group_size=30)
    assert host_shares(tmp_path / "p.parquet", {"big", "small", "elsewhere"}) == {
        "big": 0.5,
        "small": 0.1,
    }
