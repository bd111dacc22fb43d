"""A gate driven by hand: what becomes of each job."""

import json
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowdc.parc import Gate, Policy, Signal, Verdict


class Driver:
    """Sends one request at a time, each of which takes 10 ms."""

    def __init__(self, jobs, **policy):
        self.now, self.flights = 1000.0, []
        self.gate = Gate(Policy(**policy), now=self.now)
        for job in jobs:
            self.gate.add(job)

    def send(self, signal, **details):
        self.now = max(self.now, self.gate.ready_at())
        flight = self.gate.take(self.now)
        self.flights.append(flight)
        self.now += 0.01
        signal = signal(flight) if callable(signal) else signal
        self.gate.land(flight, signal, now=self.now, latency=0.01, **details)
        return flight

    def finish(self, signal):
        while self.gate.waiting:
            self.send(signal)
        return dict(self.gate.verdicts)

    def tries(self):
        return Counter(flight.job for flight in self.flights if not flight.is_canary)


def only(job, signal):
    return lambda flight: signal if flight.job == job else Signal.SUCCESS


def test_an_empty_gate_is_never_ready():
    gate = Gate(Policy(), now=0)
    assert (gate.ready_at(), gate.take(5), gate.waiting) == (math.inf, None, 0)


def test_jobs_leave_in_order_unless_put_first():
    driver = Driver("ab")
    driver.gate.add("c", first=True)
    driver.finish(Signal.SUCCESS)
    assert [flight.job for flight in driver.flights] == ["c", "a", "b"]


@pytest.mark.parametrize("retries", [0, 3])
@pytest.mark.parametrize("signal", [Signal.ERROR, Signal.RESET, Signal.SILENT])
def test_a_broken_url_uses_up_its_retries(signal, retries):
    driver = Driver(range(5), retries=retries)
    assert driver.finish(only(2, signal)) == dict.fromkeys(range(5), Verdict.DONE)
    assert driver.tries() == {0: 1, 1: 1, 2: retries + 1, 3: 1, 4: 1}


@pytest.mark.parametrize("signal", [Signal.ANSWERED, Signal.FORBIDDEN, Signal.UNSENT])
def test_a_final_answer_is_not_asked_for_again(signal):
    driver = Driver(range(5))
    assert driver.finish(only(2, signal)) == dict.fromkeys(range(5), Verdict.DONE)
    assert driver.tries()[2] == 1


@pytest.mark.parametrize("jobs", [[0], range(20)])
def test_a_url_that_is_always_refused_fails_within_a_minute(jobs):
    driver = Driver(jobs)
    assert driver.finish(only(0, Signal.REFUSED)) == dict.fromkeys(jobs, Verdict.DONE)
    assert driver.now < 1060


def test_a_refusal_costs_no_retry():
    driver = Driver("a", retries=0)
    for signal in (Signal.REFUSED, Signal.REFUSED, Signal.SUCCESS):
        assert not driver.gate.verdicts
        driver.send(signal)
    assert driver.gate.verdicts == [("a", Verdict.DONE)]


def test_a_403_on_the_last_row_stands_only_once_the_canary_works():
    driver = Driver("ab")
    driver.send(Signal.SUCCESS)
    driver.send(Signal.FORBIDDEN)
    assert len(driver.gate.verdicts) == 1
    canary = driver.send(Signal.SUCCESS)
    assert (canary.job, canary.is_canary) == ("a", True)
    assert driver.gate.verdicts == [("a", Verdict.DONE), ("b", Verdict.DONE)]


def test_a_canary_that_has_expired_does_not_park_the_host():
    driver = Driver(range(20))
    driver.send(Signal.SUCCESS)
    verdicts = driver.finish(lambda f: Signal.FORBIDDEN if f.job < 4 else Signal.SUCCESS)
    assert verdicts == dict.fromkeys(range(20), Verdict.DONE)


def test_a_dead_host_costs_one_full_timeout_and_a_brief_one():
    driver = Driver(range(100))
    assert driver.finish(Signal.SILENT) == dict.fromkeys(range(100), Verdict.GAVE_UP)
    assert [flight.is_brief for flight in driver.flights] == [False, True]
    assert driver.gate.parked is None


@pytest.mark.parametrize(("later", "verdict"), [(1, Verdict.GAVE_UP), (100, Verdict.DONE)])
def test_a_dead_host_gets_another_chance_only_later(later, verdict):
    first, second = Driver("a"), Driver("b")
    first.finish(Signal.UNREACHABLE)
    second.gate.resume(first.gate.remember(first.now + later), now=second.now)
    assert second.finish(Signal.SUCCESS) == {"b": verdict}


@pytest.mark.parametrize("signal", [Signal.ERROR, Signal.RESET, Signal.SILENT])
def test_a_host_that_serves_only_its_robots_txt_is_given_up(signal):
    driver = Driver(range(5000))
    driver.send(Signal.ANSWERED)
    assert Counter(driver.finish(signal).values())[Verdict.GAVE_UP] > 4800


def test_retry_after_pauses_the_whole_host_and_its_next_holder():
    first, second = Driver("ab"), Driver("c")
    first.send(Signal.REFUSED, retry_after=7)
    assert first.gate.ready_at() == pytest.approx(first.now + 7)
    second.gate.resume(first.gate.remember(first.now + 2), now=5000)
    assert second.gate.ready_at() == pytest.approx(5005)


def test_a_very_long_retry_after_parks_the_host():
    driver = Driver("abc", max_wait=60)
    driver.send(Signal.SUCCESS)
    driver.send(Signal.REFUSED, retry_after=61)
    driver.gate.add("d")
    assert dict(driver.gate.verdicts) == {"a": Verdict.DONE} | dict.fromkeys(
        "bcd", Verdict.LONG_WAIT
    )
    assert (driver.gate.parked, driver.gate.ready_at()) == (Verdict.LONG_WAIT, math.inf)


def test_a_withdrawn_flight_leaves_no_trace():
    driver = Driver("a", max_connections=1)
    driver.gate.withdraw(driver.gate.take(driver.now))
    assert (driver.gate.in_flight, driver.gate.verdicts) == (0, [])
    assert driver.gate.summary(driver.now)["requests"] == 0


def test_a_gate_that_resumes_goes_on_exactly_as_the_first_would():
    first, second = Driver(range(400)), Driver(range(100))
    for number in range(300):
        first.send(Signal.REFUSED if number % 100 == 50 else Signal.SUCCESS)
    memory = json.loads(json.dumps(first.gate.remember(first.now)))
    second.gate.resume(memory, now=second.now)
    assert second.gate.remember(second.now)["known"]["controller"] == memory["known"]["controller"]
    waits = [max(driver.gate.ready_at() - driver.now, 0) for driver in (first, second)]
    assert waits[0] == pytest.approx(waits[1])
    assert second.gate.summary(second.now)["requests"] == 0


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["take", "take", "land", "land", "resume", "adopt"]),
        st.sampled_from([Signal.SUCCESS] * 6 + [Signal.REFUSED] * 3 + list(Signal)),
        st.sampled_from([0, 0, 0.001, 0.1, 20]),
        st.sampled_from([None] * 8 + [0, 2, 1e9]),
    ),
    min_size=40,
    max_size=200,
)


@settings(max_examples=60)
@given(STEPS, st.sampled_from(Signal), st.sampled_from([None, 1, 3]))
def test_whatever_happens_each_job_gets_one_verdict(steps, last_signal, connections):
    driver, flights = Driver(range(30), max_connections=connections), []
    gate = driver.gate
    for action, signal, delay, wait in steps:
        driver.now = now = driver.now + delay
        if action == "take" and gate.ready_at() < math.inf:
            driver.now = max(now, gate.ready_at())
            flights += filter(None, [gate.take(driver.now)])
        elif action == "land" and flights:
            wait = wait if signal is Signal.REFUSED else None
            gate.land(flights.pop(len(flights) // 2), signal, now=now, retry_after=wait)
        elif action == "resume":
            gate.resume(json.loads(json.dumps(gate.remember(now), allow_nan=False)), now=now)
        elif action == "adopt":
            gate.resume({"lessons": gate.reading(now)["lessons"]}, now=now)
        assert gate.in_flight == len(flights) <= (connections or 30)
    for flight in flights:
        gate.land(flight, last_signal, now=driver.now)
    while gate.waiting:
        driver.now = max(driver.now, gate.ready_at())
        if flight := gate.take(driver.now):
            gate.land(flight, last_signal, now=driver.now)
    assert sorted(job for job, _ in gate.verdicts) == list(range(30))
    json.dumps(gate.summary(driver.now), allow_nan=False)
