"""Simulated hosts that break under load, stack two limits, count bytes or let requests hang."""

import bisect
from dataclasses import replace
from statistics import median

import pytest

from flowdc.parc import Policy, Signal
from tests.support.fragile_hosts import fragile_host, run_a_minute
from tests.support.mixtures import run_mixture
from tests.support.model_hosts import Host
from tests.support.simulator import Run

HOSTS_OF_A_KIND = 3
BYTES = Host(rate=240, burst=25, latency=0.012, large=(0.12, 12), counts_bytes=True)

pytestmark = pytest.mark.slow


def count_outages(run):
    refused = [sent.time for sent in run.requests if sent.reply.is_refusal]
    return sum(b - a > run.host.breaks[1] for a, b in zip([-99, *refused], refused, strict=False))


@pytest.mark.parametrize(
    ("kind", "usual_pace", "least_pace", "most_refused"),
    [
        ("falls over", 0.68, 0.6, 0.03),
        ("jail", 0.8, 0.6, 0.03),
        ("two limits", 0.85, 0.75, 0.1),
        ("thrashes", 0.8, 0.75, 0),
        ("mixed sizes", 0.95, 0.9, 0),
        ("counts bytes", 0.88, 0.6, 0.1),
        ("hanging rows", 0.9, 0.85, 0.03),
        ("stalling rows", 0.9, 0.85, 0.03),
    ],
)
def test_fragile_hosts(kind, usual_pace, least_pace, most_refused):
    runs = [run_a_minute(fragile_host(kind, seed), seed) for seed in range(HOSTS_OF_A_KIND)]
    assert not any(run.lost for run in runs)
    paces = [run.pace for run in runs]
    assert median(paces) >= usual_pace and min(paces) >= least_pace
    assert max(run.refused_share for run in runs) <= most_refused


@pytest.mark.parametrize("options", [{}, {"partition": 200, "machines": 3}])
def test_a_host_that_fell_over_is_toppled_ever_more_rarely(options):
    run = Run(Host(latency=0.5, breaks=(10, 4)), 8000, **options)
    assert run.lost == 0 and run.pace > 0.75 and count_outages(run) <= 3


def test_an_outage_that_only_looked_like_a_fall_does_not_hold_us_back_for_ever():
    host = Host(slots=20, latency=0.5, outage=(1.2, 5), outage_signal=Signal.ERROR)
    run = Run(host, 5000)
    assert sum(run.last_success - 11 < time < run.last_success - 1 for time in run.sent) > 0.9 * 400


def test_large_items_are_not_held_back_where_requests_are_counted():
    run = Run(replace(BYTES, rate=100, burst=10, counts_bytes=False), 3000)
    assert run.pace > 0.95 and run.refused_share < 0.02


def test_max_rate_holds_for_small_items_where_bytes_are_counted():
    run = Run(BYTES, 2000, policy=Policy(max_rate=120))
    busiest = max(bisect.bisect(run.sent, time + 0.25) - i for i, time in enumerate(run.sent))
    assert run.pace > 0.6 and busiest <= 0.25 * 120 + 4


def test_a_stretch_of_hanging_urls_does_not_slow_the_rest():
    host = Host(slots=8, latency=0.08, broken=dict.fromkeys(range(500, 530), Signal.SILENT))
    run = Run(host, 3000)
    assert run.lost == 0 and run.pace > 0.75


@pytest.mark.parametrize("seed", [458, 574, 608])
def test_chance_failures_among_dead_rows_do_not_sink_the_rate_for_good(seed):
    run = run_mixture(seed)
    assert run.lost == 0 and run.now < 1800


def test_a_very_slow_host_that_fails_everything_beyond_its_rate_is_not_flooded():
    run = Run(Host(latency=0.005, rate=0.5, refusal=Signal.ERROR), 100)
    assert run.lost == 0 and run.refused_share < 0.5
