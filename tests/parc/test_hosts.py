"""One worker against simulated hosts of every kind."""

import bisect
import math
import random
from statistics import median

import pytest

from flowdc.parc import Policy, Signal, Verdict
from tests.support.model_hosts import Host
from tests.support.simulator import Run

HOSTS_OF_A_KIND = 30


def random_host(kind, seed):
    rng = random.Random(f"{kind} {seed}")

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    latency = between(0.001, 2)
    rate = between(0.5, min(150, 20 / latency))
    bucket = {"rate": rate, "burst": max(2, rate * between(0.03, 3))}
    period = rng.choice((1, 1, 10))
    crowd, slow = int(between(1, 24)), between(0.1, 2)
    traits = {
        "bucket": bucket,
        "no burst": {"rate": rate},
        "retry-after": bucket | {"penalty": rng.choice((1, 2))},
        "quota": {"quota": (max(2, int(rate * period)), period), "says_when": seed % 3 == 0},
        "connections": {"connections": crowd, "latency": slow},
        "queue": {"slots": crowd + 3, "latency": slow},
        "narrow link": {"size": between(1e6, 2e7), "bandwidth": between(1e6, 1e8)},
        "random errors": bucket | {"noise": between(0.005, 0.04)},
    }[kind]
    common = {"latency": latency, "sigma": rng.choice((0, 0, 0.3, 1)), "refuses_at_once": seed % 2}
    return Host(**common | traits)


def run_a_while(host, seed=0):
    seconds = max(30, 100 * host.latency, 40 * host.penalty, 8 * (host.quota or (0, 0))[1])
    return Run(host, max(int(seconds * host.capacity), 300), seed=seed)


def most_within(times, seconds):
    return max(bisect.bisect_left(times, time + seconds) - i for i, time in enumerate(times))


@pytest.mark.parametrize(
    ("kind", "usual_pace", "least_pace", "usual_refused", "most_refused"),
    [
        ("bucket", 0.97, 0.85, 0.03, 0.07),
        ("no burst", 0.83, 0.6, 0.03, 0.07),
        ("retry-after", 0.83, 0.6, 0.03, 0.12),
        ("quota", 0.8, 0.6, 0.04, 0.2),
        ("connections", 0.93, 0.75, 0.02, 0.07),
        ("queue", 0.95, 0.75, 0, 0),
        ("narrow link", 0.95, 0.75, 0, 0),
        ("random errors", 0.95, 0.8, 0.03, 0.08),
    ],
)
def test_random_hosts(kind, usual_pace, least_pace, usual_refused, most_refused):
    runs = [run_a_while(random_host(kind, seed), seed) for seed in range(HOSTS_OF_A_KIND)]
    assert all(run.stored == run.items for run in runs)
    paces, refused = [run.pace for run in runs], [run.refused_share for run in runs]
    assert median(paces) >= usual_pace and min(paces) >= least_pace
    assert median(refused) <= usual_refused and max(refused) <= most_refused
    assert median(median(run.stretches) for run in runs) < 2


@pytest.mark.parametrize(
    ("host", "items"),
    [
        (Host(rate=150, burst=25), 4500),
        (Host(rate=800, burst=100, latency=0.15), 24_000),
        (Host(rate=5000, burst=500, latency=0.005), 70_000),
        (Host(connections=24, latency=0.12), 6000),
        (Host(slots=10, latency=0.05), 6000),
        (Host(rate=200, burst=30, steps=((12, 0.3), (24, 1))), 7000),
    ],
)
def test_nearly_all_is_taken_and_little_refused(host, items):
    run = Run(host, items, stall=0.01)
    assert run.stored == items
    assert run.pace >= 0.92 and run.refused_share < 0.02 and run.stretch < 2


def test_a_host_without_limits_is_soon_as_fast_as_the_worker():
    run = Run(Host(latency=0.0002), 20_000, task_rate=8000)
    assert run.last_success < 20_000 / 8000 + 1.5


def test_a_heavy_tail_is_no_queue():
    run = Run(Host(latency=0.2, sigma=1.2), 10_000, task_rate=500)
    assert run.sent[-1] < 10_000 / 500 * 1.25


def test_a_host_that_only_redirects_is_not_flooded_either():
    run = Run(Host(slots=8, latency=0.08, served_as=Signal.ANSWERED), 3000)
    assert run.now < 1.1 * 30 and run.most_in_flight < 40


def test_errors_that_mean_overload_slow_us_down():
    run = Run(Host(rate=100, burst=20, refusal=Signal.RESET), 5000)
    assert run.stored == 5000 and run.pace > 0.9 and run.refused_share < 0.04


def test_refusals_that_ignore_the_rate_do_not_bring_us_to_a_halt():
    run = Run(Host(slots=8, latency=0.08, noise=0.05, noise_signal=Signal.REFUSED), 10_000)
    assert run.stored == 10_000 and run.pace > 0.6


@pytest.mark.parametrize("partition", [None, 100])
@pytest.mark.parametrize(
    "signal", [Signal.FORBIDDEN, Signal.RESET, Signal.UNREACHABLE, Signal.ERROR, Signal.REFUSED]
)
def test_a_passing_ban_costs_no_row_and_few_requests(signal, partition):
    host = Host(slots=8, latency=0.08, outage=(5, 35), outage_signal=signal)
    run = Run(host, 2000, policy=Policy(retries=0), partition=partition)
    assert run.stored == 2000
    assert sum(5 <= time < 35 for time in run.sent) < 45
    assert run.last_success < 1.6 * host.ideal_seconds(2000)


def test_a_long_outage_early_in_a_run_is_not_taken_for_a_quota():
    run = Run(Host(slots=8, latency=0.08, outage=(5, 25)), 3000)
    assert run.pace > 0.7


def test_we_come_back_from_a_ban_at_a_lower_rate():
    run = Run(Host(slots=8, latency=0.08, outage=(10, 14)), 2000)
    back = [time for time in run.sent if time > 14]
    assert sum(time < back[0] + 1 for time in back) < 0.85 * 100


@pytest.mark.parametrize("partition", [None, 100])
def test_a_lasting_ban_defers_every_row_that_is_left(partition):
    run = Run(Host(slots=8, latency=0.08, outage=(5, math.inf)), 2000, partition=partition)
    assert 125 < run.now < 130
    assert list(run.verdicts.values()).count(Verdict.BANNED) == 2000 - run.stored


@pytest.mark.parametrize("private", [range(0, 2000, 20), range(500, 900), range(2000)])
def test_private_urls_are_no_ban(private):
    host = Host(slots=8, latency=0.08, broken=dict.fromkeys(private, Signal.FORBIDDEN))
    run = Run(host, 2000)
    assert set(run.verdicts.values()) == {Verdict.DONE} and set(run.tries.values()) == {1}
    assert run.stored == 2000 - len(private) and run.now < 1.25 * 20


@pytest.mark.parametrize("signal", [Signal.REFUSED, Signal.ERROR, Signal.RESET])
def test_a_few_broken_urls_do_not_slow_the_rest(signal):
    run = Run(Host(slots=8, latency=0.08, broken=dict.fromkeys(range(7, 3000, 400), signal)), 3000)
    assert run.stored == 3000 - 8 and set(run.verdicts.values()) == {Verdict.DONE}
    assert sorted(run.sent)[3000] < 1.35 * 30


@pytest.mark.parametrize("rate", [0.5, 20, 1000])
def test_max_rate_is_reached_and_never_passed(rate):
    run = Run(Host(), int(rate * 10) + 20, policy=Policy(max_rate=rate), stall=0.005)
    assert most_within(run.sent, 2) <= 2.02 * rate + 1
    assert most_within(run.sent, 2) >= 1.9 * rate


def test_max_connections_holds():
    run = Run(Host(sigma=1), 500, policy=Policy(max_connections=3))
    assert run.most_in_flight == 3


def test_a_fixed_rate_neither_probes_nor_yields():
    run = Run(Host(rate=48, burst=5, latency=0.5), 1000, policy=Policy(fixed_rate=50))
    assert run.stored == 1000 and run.refused > 20
    assert [round(run.sent[n]) for n in (50, 500, 1000)] == [1, 10, 20]


def test_the_summary_tells_the_story_in_little_space():
    run = Run(Host(rate=20, burst=10, outage=(100, 110)), 10_000)
    (summary,) = run.summaries
    assert summary["requests"] == len(run.sent) and summary["rate"] == pytest.approx(20, rel=0.1)
    assert summary["states"].keys() >= {"startup", "drain", "probe_bw", "backoff"}
    assert sum(summary["states"].values()) == pytest.approx(run.now, abs=1)
    assert 30 <= len(summary["series"]) <= 60
    assert median(goodput for _, _, goodput, _ in summary["series"]) == pytest.approx(20, rel=0.1)
