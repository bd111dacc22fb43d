"""Each estimator by itself, fed with what a host of a known kind would show."""

from types import SimpleNamespace

import pytest

from flowdc.parc import Request, Signal
from flowdc.parc.estimators.background import BackgroundErrors
from flowdc.parc.estimators.blame import Blame
from flowdc.parc.estimators.connections import FIRST_HOLD, ConnectionCap
from flowdc.parc.estimators.evidence import Evidence
from flowdc.parc.estimators.latency import LatencyWindow
from flowdc.parc.estimators.limits import Limits
from flowdc.parc.estimators.loss import LossDetector
from flowdc.parc.estimators.period import Period
from flowdc.parc.estimators.rate import RateLimit
from flowdc.parc.estimators.runs import Runs
from flowdc.parc.estimators.traffic import Traffic
from flowdc.parc.states import Event


def request(serial, sent_at, rate=100.0, in_flight=1):
    return Request(None, False, None, sent_at, serial, in_flight, rate, False, False, 0)


def test_traffic_follows_the_recent_duration():
    traffic = Traffic()
    for seconds in [1.0] * 50 + [0.1] * 300:
        traffic.on_served(seconds)
    assert (traffic.served, traffic.duration) == (350, pytest.approx(0.1, rel=0.01))


def test_evidence_is_the_requests_served_between_refusals():
    evidence = Evidence()
    evidence.guess(request(0, 0), rate=10, weight=0.001)
    evidence.discount()
    evidence.add(request(102, 2))
    assert evidence.rate == pytest.approx(50, rel=0.001)


def test_a_refusal_from_before_the_evidence_leaves_the_estimate_alone():
    limit = RateLimit()
    limit.restart(100, confidence=30)
    limit.evidence.guess(request(500, 5), rate=100, weight=30)
    for serial in range(100, 120):  # denied rows that have only now proved to be good
        limit.refine(request(serial, 1))
    assert limit.estimate == 100
    limit.refine(request(490, 4.9))
    assert limit.estimate < 100


def test_two_runs_that_empty_a_bucket_give_its_refill_rate():
    runs = Runs()
    for rate, seconds in ((300, 0.1), (110, 2)):  # each overdraws 100 a second by 20 requests
        runs.begin()
        runs.mark(request(0, 0, rate))
        runs.end(request(round(rate * seconds), seconds), rate)
    assert runs.refill_rate(least=50) == pytest.approx(100, rel=0.02)


def test_the_rate_settles_just_under_what_is_served_between_refusals():
    limit = RateLimit()
    for second in range(10):
        limit.cut(request(81 * second, second), hit=90)
    assert limit.estimate == pytest.approx(80, rel=0.02)
    assert 0.95 * limit.estimate < limit.pace < limit.estimate


def test_a_cap_is_proven_by_a_second_refusal_just_above_it():
    cap = ConnectionCap()
    for _ in range(20):
        cap.on_served(4)
    cap.on_refusal(5)
    assert (cap.cap, cap.is_proven) == (4, False)
    assert [cap.on_served_at_cap() for _ in range(4 * FIRST_HOLD)][-2:] == [False, True]
    cap.on_refusal(5)
    assert (cap.cap, cap.is_proven) == (4, True)


@pytest.mark.parametrize(("served_between", "is_background"), [(20, True), (1, False)])
def test_errors_are_background_until_there_are_many(served_between, is_background):
    errors = BackgroundErrors.lenient()
    assert all(errors.excuses(n * served_between) for n in range(50)) == is_background


def test_a_bunch_of_refusals_causes_one_cut():
    limits, traffic = Limits(), Traffic(served=50, duration=0.1)
    bunch = [request(50 + n, 1 + n / 100) for n in range(5)]
    cuts = [limits.on_overload(each, 1.1, traffic, is_refusal=True) for each in bunch]
    assert cuts == [True, False, False, False, False]


def test_the_window_settles_a_little_above_a_queues_slots():
    latency, traffic, now, findings = LatencyWindow(), Traffic(), 0.0, set()
    for _ in range(3000):
        in_flight = latency.probe_window or latency.whole_window
        seconds = 0.1 * max(1, in_flight / 10)
        now += seconds / in_flight
        traffic.on_send(now, True, False)
        traffic.on_served(seconds)
        findings.add(latency.on_sample(seconds, False, in_flight, now, traffic))
        latency.widen()
    assert 10 <= latency.window <= 15
    assert findings == {None, Event.QUEUE_SUSPECTED, Event.BASE_MEASURED}


@pytest.mark.parametrize(("rows", "sampled"), [(50, 0), (5000, 47), (500_000, 3914)])
def test_the_sample_of_dead_links_thins_out(rows, sampled):
    blame, count = Blame(), 0
    for served in range(5, rows + 1, 5):
        if blame.samples(Signal.MISSING, served, rows - served):
            blame.on_retest(Signal.MISSING, has_recovered=False)
            count += 1
    assert count == sampled


def test_denials_are_believed_until_one_proves_wrong():
    blame = Blame()
    assert not blame.is_passing(Signal.FORBIDDEN) and blame.is_passing(Signal.REFUSED)
    blame.on_retest(Signal.FORBIDDEN, has_recovered=True)
    assert blame.is_passing(Signal.FORBIDDEN) and blame.doubted() == ("FORBIDDEN",)
    blame.on_retest(Signal.FORBIDDEN, has_recovered=False)
    assert not blame.is_passing(Signal.FORBIDDEN) and blame.is_doubted(Signal.FORBIDDEN)


def test_a_request_is_lost_sooner_when_overtaken_and_never_once_its_headers_came():
    loss, requests = LossDetector(), [request(serial, 0) for serial in (1, 2, 4)]
    requests[1].transfer = SimpleNamespace(has_headers=True, stalled_for=0)
    for each in requests:
        loss.on_send(each)
    assert loss.newly_lost(0.9, longest=0.5, answered_serial=3) == []
    assert loss.newly_lost(1.1, longest=0.5, answered_serial=3) == [requests[0]]
    assert loss.newly_lost(5, longest=0.5, answered_serial=3) == [requests[2]]


def test_the_same_count_twice_shows_a_period_and_a_slow_run_its_length():
    period = Period()
    period.on_pause([[20, 0.1]], 600, 50, pause=11, probes=0, is_likely=False)
    assert period.count == 0
    period.on_pause([[598, 4]], 1198, 48, pause=8, probes=0, is_likely=False)
    assert (period.count, period.safe_rate) == (598, 50)
    period.on_pause([[3000, 55], [598, 10]], 4198, 54, pause=0.3, probes=0, is_likely=False)
    assert 0.95 * 59.8 < period.safe_rate < 59.8
