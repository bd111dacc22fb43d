"""A queue driven by hand: what becomes of each job."""

import json
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.parc import Bound, Learned, Policy, Quota, Signal, Verdict
from flowdc.protocol.leases import Lease, Release
from flowdc.protocol.messages import FROM_TASK
from flowdc.worker.hosts.queue import HostQueue


class Driver:
    """Sends one request at a time, each of which takes 10 ms."""

    def __init__(self, jobs, **policy):
        self.now, self.requests = 1000.0, []
        self.queue = HostQueue(Policy(**policy), now=self.now)
        for job in jobs:
            self.queue.add(job)

    def send(self, signal, **details):
        request = None
        while request is None:
            self.now = max(self.now, self.queue.ready_at())
            assert self.now < 5000 and len(self.requests) < 10_000
            request = self.queue.next_request(self.now)
        self.requests.append(request)
        signal = signal(request) if callable(signal) else signal
        self.now += (request.timeout or 15) if signal is Signal.SILENT else 0.01
        self.queue.on_response(request, signal, now=self.now, latency=0.01, **details)
        return request

    def finish(self, signal):
        while self.queue.waiting:
            self.send(signal)
        return dict(self.queue.verdicts)

    def tries(self):
        return Counter(request.job for request in self.requests if not request.is_canary)


def lease_from(queue, now):
    release = FROM_TASK.decode(FROM_TASK.encode(Release("host", queue.remember(now))))
    return Lease("host", memory=release.memory)


def only(job, signal):
    return lambda request: signal if request.job == job else Signal.SUCCESS


def test_an_empty_queue_is_never_ready():
    queue = HostQueue(Policy(), now=0)
    assert (queue.ready_at(), queue.next_request(5), queue.waiting) == (math.inf, None, 0)


def test_jobs_leave_in_order_unless_put_first():
    driver = Driver("ab")
    driver.queue.add("c", first=True)
    driver.finish(Signal.SUCCESS)
    assert [request.job for request in driver.requests] == ["c", "a", "b"]


@pytest.mark.parametrize("retries", [0, 3])
@pytest.mark.parametrize("signal", [Signal.ERROR, Signal.RESET, Signal.SILENT])
def test_a_broken_url_uses_up_its_retries(signal, retries):
    driver = Driver(range(5), retries=retries)
    assert driver.finish(only(2, signal)) == dict.fromkeys(range(5), Verdict.DONE)
    assert driver.tries() == {0: 1, 1: 1, 2: retries + 1, 3: 1, 4: 1}


@pytest.mark.parametrize("signal", [Signal.ANSWERED, Signal.UNSENT])
def test_a_final_answer_is_not_asked_for_again(signal):
    driver = Driver(range(5))
    assert driver.finish(only(2, signal)) == dict.fromkeys(range(5), Verdict.DONE)
    assert driver.tries()[2] == 1


@pytest.mark.parametrize("jobs", [[0], range(20)])
def test_a_url_that_is_always_refused_fails_within_a_minute(jobs):
    driver = Driver(jobs)
    assert driver.finish(only(0, Signal.REFUSED)).keys() == set(jobs)
    assert driver.now < 1060


def test_a_refusal_costs_no_retry():
    driver = Driver("a", retries=0)
    for signal in (Signal.REFUSED, Signal.REFUSED, Signal.SUCCESS):
        assert not driver.queue.verdicts
        driver.send(signal)
    assert driver.queue.verdicts == [("a", Verdict.DONE)]


def test_a_403_on_the_last_row_stands_only_once_the_canary_works():
    driver = Driver("ab")
    driver.send(Signal.SUCCESS)
    driver.send(Signal.FORBIDDEN)
    assert len(driver.queue.verdicts) == 1
    canary = driver.send(Signal.SUCCESS)
    assert (canary.job, canary.is_canary) == ("a", True)
    assert driver.queue.verdicts == [("a", Verdict.DONE), ("b", Verdict.DONE)]


def test_a_canary_that_has_expired_does_not_park_the_host():
    driver = Driver(range(20))
    driver.send(Signal.SUCCESS)
    verdicts = driver.finish(lambda f: Signal.FORBIDDEN if f.job < 4 else Signal.SUCCESS)
    assert verdicts == dict.fromkeys(range(20), Verdict.DONE)


def test_a_dead_host_costs_one_full_timeout_and_a_brief_one():
    driver = Driver(range(100))
    assert driver.finish(Signal.SILENT) == dict.fromkeys(range(100), Verdict.GAVE_UP)
    assert [request.timeout for request in driver.requests] == [None, 2]
    assert driver.queue.parked is None


def test_a_dead_host_gets_another_chance_with_the_next_task():
    first, second = Driver("a"), Driver("b")
    first.finish(Signal.UNREACHABLE)
    second.queue.resume(lease_from(first.queue, first.now + 1), now=second.now)
    assert second.finish(Signal.SUCCESS) == {"b": Verdict.DONE}


@pytest.mark.parametrize("signal", [Signal.ERROR, Signal.RESET, Signal.SILENT])
def test_a_host_that_serves_only_its_robots_txt_is_given_up(signal):
    driver = Driver(range(5000))
    driver.send(Signal.ANSWERED)
    assert Counter(driver.finish(signal).values())[Verdict.GAVE_UP] > 4800


def test_retry_after_pauses_the_whole_host_and_its_next_holder():
    first, second = Driver("ab"), Driver("c")
    first.send(Signal.REFUSED, retry_after=7)
    assert first.queue.ready_at() == pytest.approx(first.now + 7)
    second.queue.resume(lease_from(first.queue, first.now + 2), now=5000)
    assert second.queue.ready_at() == pytest.approx(5005)


def test_a_very_long_retry_after_parks_the_host():
    driver = Driver("abc", max_wait=60)
    driver.send(Signal.SUCCESS)
    driver.send(Signal.REFUSED, retry_after=61)
    driver.queue.add("d")
    assert dict(driver.queue.verdicts) == {"a": Verdict.DONE} | dict.fromkeys(
        "bcd", Verdict.LONG_WAIT
    )
    assert (driver.queue.parked, driver.queue.ready_at()) == (Verdict.LONG_WAIT, math.inf)


def test_a_withdrawn_request_leaves_no_trace():
    driver = Driver("a", max_connections=1)
    driver.queue.withdraw(driver.queue.next_request(driver.now))
    assert (driver.queue.in_flight, driver.queue.verdicts) == (0, [])
    assert driver.queue.summary()["requests"] == 0


def test_a_queue_that_resumes_goes_on_exactly_as_the_first_would():
    first, second = Driver(range(400)), Driver(range(100))
    for number in range(300):
        first.send(Signal.REFUSED if number % 100 == 50 else Signal.SUCCESS)
    lease = lease_from(first.queue, first.now)
    second.queue.resume(lease, now=second.now)
    assert second.queue.remember(second.now).limits == lease.memory.limits
    waits = [max(driver.queue.ready_at() - driver.now, 0) for driver in (first, second)]
    assert waits[0] == pytest.approx(waits[1])
    assert second.queue.summary()["requests"] == 0


ENDINGS = [signal for signal in Signal if signal not in (Signal.REDIRECTED, Signal.FORWARDED)]
STEPS = st.lists(
    st.tuples(
        st.sampled_from(["send", "send", "answer", "answer", "resume", "adopt"]),
        st.sampled_from([Signal.SUCCESS] * 6 + [Signal.REFUSED] * 3 + ENDINGS),
        st.sampled_from([0, 0, 0.001, 0.1, 20]),
        st.sampled_from([None] * 8 + [0, 2, 1e9]),
    ),
    min_size=40,
    max_size=200,
)


@settings(max_examples=60)
@given(STEPS, st.sampled_from(ENDINGS), st.sampled_from([None, 1, 3]))
def test_whatever_happens_each_job_gets_one_verdict(steps, last_signal, connections):
    driver, requests = Driver(range(30), max_connections=connections), []
    queue = driver.queue
    for action, signal, delay, wait in steps:
        driver.now = now = driver.now + delay
        if action == "send" and queue.ready_at() < math.inf:
            driver.now = max(now, queue.ready_at())
            requests += filter(None, [queue.next_request(driver.now)])
        elif action == "answer" and requests:
            wait = wait if signal is Signal.REFUSED else None
            queue.on_response(requests.pop(len(requests) // 2), signal, now=now, retry_after=wait)
        elif action == "resume":
            queue.resume(lease_from(queue, now), now=now)
        elif action == "adopt":
            queue.resume(Lease("host", lessons=queue.reading(now).lessons), now=now)
        assert queue.in_flight == len(requests) <= (connections or 30)
    for request in requests:
        queue.on_response(request, last_signal, now=driver.now)
    while queue.waiting:
        assert driver.now < 1e5 and queue.summary()["requests"] < 2000
        driver.now = max(driver.now, queue.ready_at())
        if request := queue.next_request(driver.now):
            queue.on_response(request, last_signal, now=driver.now)
    assert sorted(job for job, _ in queue.verdicts) == list(range(30))
    json.dumps(queue.summary(), allow_nan=False)


def test_retry_after_on_an_error_delays_only_its_row():
    driver = Driver("abc")
    driver.send(Signal.SUCCESS)
    failed = driver.send(Signal.ERROR, retry_after=7)
    assert driver.send(Signal.SUCCESS).sent_at - failed.sent_at < 1
    assert driver.send(Signal.SUCCESS).sent_at - failed.sent_at == pytest.approx(7, abs=0.1)


def test_a_small_job_does_not_wait_a_minute_for_one_broken_row():
    driver = Driver("ab")
    driver.send(Signal.ERROR, retry_after=60)
    assert driver.finish(Signal.SUCCESS) == dict.fromkeys("ab", Verdict.DONE)
    assert driver.tries()["a"] == 1 and driver.now < 1002


def test_a_row_that_parked_the_host_is_asked_last_and_fails_the_second_time():
    driver = Driver("")
    driver.queue.add("a", has_parked=True)
    driver.queue.add("b")
    assert driver.send(Signal.SUCCESS).job == "b"
    driver.send(Signal.REFUSED, retry_after=3600)
    assert driver.finish(Signal.SUCCESS) == dict.fromkeys("ab", Verdict.DONE)
    assert driver.queue.parked is None and driver.tries()["a"] == 1


def test_with_a_known_good_url_a_ban_from_the_start_blames_no_row():
    driver = Driver(range(100), max_wait=20)
    driver.queue.set_known_good("old")
    assert driver.finish(Signal.FORBIDDEN) == dict.fromkeys(range(100), Verdict.BANNED)
    assert len(driver.requests) < 25


def test_redirects_to_a_block_page_elsewhere_are_seen_as_a_ban():
    driver = Driver(range(100), max_wait=20)
    driver.send(Signal.SUCCESS)
    while driver.queue.waiting:
        if not (request := driver.send(Signal.FORWARDED)).is_canary:
            driver.queue.on_late_failure(request, Signal.PAGE, now=driver.now)
    assert Counter(dict(driver.queue.verdicts).values()) == {Verdict.DONE: 1, Verdict.BANNED: 99}
    assert len(driver.requests) < 25


def test_a_name_that_does_not_exist_is_given_up_at_once():
    driver = Driver(range(1000))
    assert driver.finish(Signal.NO_SUCH_HOST) == dict.fromkeys(range(1000), Verdict.GAVE_UP)
    assert len(driver.requests) == 1


def test_an_outage_of_our_own_network_is_forgiven():
    driver = Driver(range(20), retries=0)
    driver.send(Signal.SUCCESS)
    for _ in range(12):
        driver.send(Signal.UNREACHABLE)
    driver.queue.forgive(forgiven_at := driver.now)
    assert driver.finish(Signal.SUCCESS) == dict.fromkeys(range(20), Verdict.DONE)
    assert driver.now - forgiven_at < 2 and set(driver.tries()) == set(range(20))


@pytest.mark.parametrize(("reset_in", "parked"), [(30, None), (3000, Verdict.LONG_WAIT)])
def test_an_announced_quota_is_never_overdrawn(reset_in, parked):
    driver = Driver(range(5))
    for remaining in (1, 0):
        driver.send(Signal.SUCCESS, quota=Quota(remaining, reset_in))
    assert driver.queue.parked is parked
    if not parked:
        assert driver.queue.bound(driver.now) is Bound.ANNOUNCED
        assert driver.queue.wait_left(driver.now) == pytest.approx(reset_in, abs=0.2)


@pytest.mark.parametrize(
    ("policy", "bound"),
    [
        (Policy(max_rate=0.01), Bound.MAX_RATE),
        (Policy(fixed_rate=0.01), Bound.FIXED_RATE),
        (Policy(max_rate=1, crawl_delay=100), Bound.CRAWL_DELAY),
    ],
)
def test_a_new_policy_takes_hold_at_once(policy, bound):
    driver = Driver("abc")
    driver.queue.set_policy(policy)
    driver.send(Signal.SUCCESS)
    assert driver.queue.bound(driver.now) is bound and driver.queue.ready_at() > driver.now + 99
    driver.queue.set_policy(Policy())
    assert driver.queue.ready_at() < driver.now + 1


def test_what_a_run_learned_is_in_its_summary_and_starts_the_next():
    first, second = Driver(range(400)), Driver("a")
    for number in range(120):
        first.send(Signal.FORBIDDEN if number % 50 == 49 else Signal.SUCCESS)
    learned = Learned(**first.queue.summary()["learned"])
    assert learned.refuses_with == ("FORBIDDEN",) and learned.rate > 0
    second.queue.recall(learned)
    lessons = second.queue.reading(second.now).lessons
    assert Learned(lessons.estimate, lessons.refuses_with) == learned
