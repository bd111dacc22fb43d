"""One worker against simulated hosts of every kind."""

import bisect
import itertools
import math
from dataclasses import replace
from statistics import median

import pytest

from flowdc.format.outcomes import Reason
from flowdc.parc import Policy, Signal
from tests.support.model_hosts import Host
from tests.support.random_hosts import MANNERS, random_host, run_a_while
from tests.support.simulator import Run

HOSTS_OF_A_KIND = 30

pytestmark = pytest.mark.slow


def most_within(times, seconds):
    return max(bisect.bisect_left(times, time + seconds) - i for i, time in enumerate(times))


@pytest.mark.parametrize(
    ("kind", "usual_pace", "least_pace", "usual_refused", "most_refused"),
    [
        ("bucket", 0.97, 0.85, 0.03, 0.07),
        ("no burst", 0.82, 0.6, 0.03, 0.07),
        ("changing", 0.82, 0.65, 0.08, 0.2),
        ("retry-after", 0.83, 0.6, 0.03, 0.12),
        ("quota", 0.8, 0.6, 0.04, 0.2),
        ("sliding window", 0.7, 0.59, 0.06, 0.12),
        ("window and block", 0.68, 0.5, 0.03, 0.1),
        ("announced", 0.95, 0.79, 0, 0),
        ("connections", 0.93, 0.74, 0.02, 0.07),
        ("queue", 0.95, 0.7, 0, 0),
        ("narrow link", 0.95, 0.75, 0, 0),
        ("cache", 0.9, 0.65, 0.03, 0.07),
        ("goes cold", 0.88, 0.55, 0.03, 0.1),
        ("random errors", 0.95, 0.8, 0.03, 0.08),
        ("disguised", 0.95, 0.75, 0.04, 0.35),
        ("disguised window", 0.7, 0.45, 0.06, 0.15),
        ("disguised cap", 0.88, 0.65, 0.06, 0.15),
        ("drops", 0.82, 0.6, 0.09, 0.2),
        ("private", 0.93, 0.8, 0.03, 0.07),
        ("private and 403", 0.72, 0.4, 0.06, 0.2),
        ("outage", 0.88, 0.6, 0.05, 0.1),
        ("random refusals", 0.88, 0.55, 0, 0),
    ],
)
def test_random_hosts(kind, usual_pace, least_pace, usual_refused, most_refused):
    runs = [run_a_while(random_host(kind, n), n) for n in range(HOSTS_OF_A_KIND)]
    assert [run.lost for run in runs] == [0] * HOSTS_OF_A_KIND
    paces, refused = [run.pace for run in runs], [run.refused_share for run in runs]
    assert median(paces) >= usual_pace and min(paces) >= least_pace
    assert median(refused) <= usual_refused and max(refused) <= most_refused
    assert median(median(run.stretches) for run in runs) < 2


@pytest.mark.parametrize("seed", [0, 109])
def test_a_limit_that_looks_like_private_rows_never_costs_a_row(seed):
    assert run_a_while(random_host("private and 403", seed), seed).lost == 0


@pytest.mark.parametrize(
    ("host", "items"),
    [
        (Host(rate=150, burst=25), 4500),
        (Host(rate=800, burst=100, latency=0.15), 24_000),
        (Host(rate=3000, burst=300, latency=0.005), 40_000),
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


def test_a_few_slow_answers_at_the_start_are_no_queue():
    host = Host(rate=200, burst=30, latency=0.1, sigma=1)
    ends = [Run(host, 600, seed=seed).sent[550] for seed in range(200)]
    assert max(ends) < median(ends) + 2


def test_a_host_that_only_redirects_is_not_flooded_either():
    run = Run(Host(slots=8, latency=0.08, served_as=Signal.ANSWERED), 3000)
    assert run.now < 1.1 * 30 and run.most_in_flight < 40


def test_errors_that_mean_overload_slow_us_down():
    run = Run(Host(rate=100, burst=20, refusal=Signal.RESET), 5000)
    assert run.stored == 5000 and run.pace > 0.9 and run.refused_share < 0.04


def test_refusals_that_ignore_the_rate_do_not_bring_us_to_a_halt():
    host = Host(slots=8, latency=0.08, noise=0.05, noise_signal=Signal.REFUSED)
    runs = [Run(host, 10_000, seed=seed) for seed in range(5)]
    assert all(run.stored == 10_000 and run.pace > 0.7 for run in runs)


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
    assert run.reasons.count(Reason.BANNED) == 2000 - run.stored


@pytest.mark.parametrize("signal", [Signal.FORBIDDEN, Signal.PAGE, Signal.REDIRECTED])
@pytest.mark.parametrize("private", [range(0, 2000, 20), range(500, 900), range(250)])
def test_private_urls_are_no_ban_and_only_a_sample_is_asked_again(private, signal):
    run = Run(Host(slots=8, latency=0.08, broken=dict.fromkeys(private, signal)), 2000)
    assert run.has_own_outcomes and run.lost == 0
    hops = 2 if signal is Signal.REDIRECTED else 1
    assert sum(run.tries[row] for row in private) < 1.5 * hops * len(private)
    assert run.now < 1.25 * 20 + hops * len(private) / 16  # at worst, they go at the first rate


@pytest.mark.parametrize("manner", MANNERS)
@pytest.mark.parametrize("partition", [None, 100])
def test_a_limit_in_disguise_blames_no_good_row_among_private_ones(manner, partition):
    host = Host(rate=60, burst=15, refusal=manner, private=0.1)
    run = Run(host, 1200, partition=partition, stall=0.005, audits=True)
    assert run.lost == 0 and run.pace > 0.6 and run.refused_share < 0.08


@pytest.mark.parametrize("seed", [0, 3, 4])
def test_refusals_that_show_late_among_private_rows_are_not_taken_for_chance(seed):
    host = Host(rate=100, burst=20, refusal=Signal.FORBIDDEN, private=0.1)
    run = Run(host, 3000, seed=seed, stall=0.005 * (seed % 3))
    assert run.pace > 0.8 and run.refused_share < 0.03


def test_a_block_page_that_is_fetched_after_an_outage_blames_no_row():
    outage = {"outage": (2.16, 8.05), "outage_signal": Signal.REDIRECTED}
    traits = {"refusal": Signal.PAGE, "private": 0.01, "private_signal": Signal.PAGE}
    assert run_a_while(replace(random_host("outage", 814), **outage, **traits), 814).lost == 0


def test_an_overload_that_only_another_task_notices_blames_no_row():
    host = replace(random_host("private and 403", 709), noise=0.005)
    assert run_a_while(host, 709, partition=100, machines=3).lost == 0


@pytest.mark.parametrize("signal", [Signal.ERROR, Signal.SILENT, Signal.RESET])
def test_a_broken_stretch_at_the_start_costs_no_other_row(signal):
    run = Run(Host(broken=dict.fromkeys(range(60), signal)), 2000, task_rate=500)
    assert run.lost == 0 and run.has_own_outcomes


@pytest.mark.parametrize("signal", [*MANNERS, Signal.UNREACHABLE, Signal.ERROR, Signal.SILENT])
def test_a_host_that_is_down_at_the_start_is_waited_for_and_not_held_against_itself(signal):
    run = Run(Host(rate=100, burst=20, outage=(0, 25), outage_signal=signal), 1500)
    assert run.lost == 0 and run.last_success < 25 + 15 + 20
    assert sum(time < 25 for time in run.sent) < 170


@pytest.mark.parametrize(("rows", "seconds"), [(1, 1.5), (100, 12), (500, 55), (5000, 125)])
def test_a_dead_host_is_waited_for_longer_the_more_rows_are_at_stake(rows, seconds):
    run = Run(Host(outage=(0, math.inf), outage_signal=Signal.UNREACHABLE), rows)
    assert set(run.reasons) == {Reason.CONNECT_FAILED} and len(run.sent) < 30
    assert seconds / 2 < run.now < seconds


@pytest.mark.parametrize(("rows", "reason"), [(20, Reason.FORBIDDEN), (2000, Reason.HOST_REFUSES)])
def test_a_host_that_denies_every_row_ends_after_a_sample(rows, reason):
    run = Run(Host(private=1), rows)
    assert set(run.reasons) == {reason} and len(run.sent) < 100


def test_a_dropped_request_is_noticed_long_before_its_timeout():
    run = Run(Host(rate=80, burst=15, refusal=Signal.SILENT), 3000)
    assert run.lost == 0 and run.pace > 0.9 and run.refused_share < 0.05


def test_a_crawl_delay_holds_between_any_two_requests():
    run = Run(Host(), 40, policy=Policy(crawl_delay=0.5), stall=0.02, partition=10, machines=1)
    assert min(later - time for time, later in itertools.pairwise(run.sent)) >= 0.5 - 1e-9
    assert run.now < 21


def test_an_announced_quota_holds_over_all_workers():
    run = Run(Host(quota=(200, 4), announces=True), 1600, partition=150, machines=3)
    assert (run.lost, run.refused) == (0, 0) and run.pace > 0.9


@pytest.mark.parametrize("signal", [Signal.REFUSED, Signal.ERROR, Signal.RESET])
def test_a_few_broken_urls_do_not_slow_the_rest(signal):
    run = Run(Host(slots=8, latency=0.08, broken=dict.fromkeys(range(7, 3000, 400), signal)), 3000)
    assert run.stored == 3000 - 8 and run.has_own_outcomes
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
    summary = run.summaries[0]["host.test"]
    assert summary["requests"] == len(run.sent) and summary["rate"] == pytest.approx(20, rel=0.1)
    assert summary["states"].keys() >= {"startup", "drain", "probe_bw", "backoff"}
    assert sum(summary["states"].values()) == pytest.approx(run.now, abs=1)
    assert 30 <= len(summary["series"]) <= 60
    assert median(goodput for _, _, goodput, _ in summary["series"]) == pytest.approx(20, rel=0.1)
