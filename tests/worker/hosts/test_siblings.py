"""Names that share one limit, and names that only seem to, in virtual time."""

import random
from collections import Counter

import pytest

from flowdc.format.outcomes import Reason
from flowdc.protocol.steering import Steering
from flowdc.settings.limits import LimitOptions
from tests.support.model_web import Web, site, urls_on
from tests.support.simulator import Simulation

FAMILY = "*.photos.test"


def farms(count):
    return [f"farm{number}.photos.test" for number in range(count)]


def download(sites, rows, **options):
    run = Simulation(Web(sites), urls_on(sites, rows), **options)
    assert run.reasons == [Reason.OK] * (len(sites) * rows)
    return run


def share_sent_as(family, run):
    requests = sum(hosts[family]["requests"] for hosts in run.summaries if family in hosts)
    return requests / len(run.requests)


def refused_share(run, since=0):
    late = [sent.reply.is_refusal for sent in run.requests if sent.time >= since]
    return sum(late) / len(late)


@pytest.mark.parametrize("seed", range(6))
def test_names_that_share_a_limit_get_one_controller(seed):
    rng = random.Random(seed)
    count, rate = rng.choice([4, 12, 24]), rng.uniform(40, 150)
    shared = site(seed, rate=rate, burst=rate / 5, latency=rng.uniform(0.02, 0.1), sigma=0.3)
    run = download(dict.fromkeys(farms(count), shared), int(30 * rate / count), seed=seed)
    assert share_sent_as(FAMILY, run) > 0.6
    assert refused_share(run, since=15) < 0.04 and run.now < 1.2 * 30


@pytest.mark.parametrize("seed", range(6))
def test_names_with_limits_of_their_own_keep_their_pace(seed):
    rng = random.Random(seed)
    rate, burst = rng.uniform(10, 40), rng.choice([3, 10, 30])
    sites = {name: site(seed, rate=rate, burst=burst, sigma=0.3) for name in farms(6)}
    run = download(sites, int(30 * rate), seed=seed)
    assert 0 < share_sent_as(FAMILY, run) < 0.1 and run.now < 1.3 * 30


@pytest.mark.parametrize(
    ("hosts", "dns"),
    [
        ([f"192.0.2.1:{8000 + n}" for n in range(8)], None),
        ([f"site{n}.test" for n in range(8)], {f"site{n}.test": "192.0.2.1" for n in range(8)}),
    ],
)
def test_one_address_makes_a_family_too(hosts, dns):
    run = download(dict.fromkeys(hosts, site(rate=80, burst=15)), 200, dns=dns)
    assert share_sent_as("192.0.2.1:*", run) > 0.6


def test_unrelated_names_are_never_tried():
    sites = dict.fromkeys([f"site{n}.test" for n in range(8)], site(rate=80, burst=15))
    assert download(sites, 100).summaries[0].keys() == sites.keys()


@pytest.mark.parametrize("tasks", [2, 4])
def test_tasks_hand_the_familys_limit_to_each_other(tasks):
    sites = dict.fromkeys(farms(8), site(rate=80, burst=15))
    run = download(sites, 600, partition=4800 // tasks)
    assert share_sent_as(FAMILY, run) > 0.6
    assert refused_share(run, since=10) < 0.1 and run.now < 1.25 * 60


def test_a_name_with_a_cap_keeps_its_own_controller():
    sites = dict.fromkeys(farms(8), site(rate=80, burst=15))
    run = download(sites, 200, max_rate={farms(1)[0]: 5})
    each_second = Counter(int(sent.time) for sent in run.requests_to(farms(1)[0]))
    assert share_sent_as(FAMILY, run) > 0.5 and max(each_second.values()) <= 6


def test_a_cap_that_comes_later_takes_its_name_out_of_the_family():
    capped, sites = farms(1)[0], dict.fromkeys(farms(4), site(rate=80, burst=15))
    run = download(sites, 500, messages=[(10, Steering(LimitOptions(max_rate={capped: 5})))])
    each_second = Counter(int(sent.time) for sent in run.requests_to(capped))
    assert each_second[9] > 15 and max(n for s, n in each_second.items() if s >= 10) <= 6


def test_a_name_that_gets_a_limit_of_its_own_does_not_slow_the_others():
    shared, own = site(rate=80, burst=15), site(rate=4, burst=2)
    sites = dict.fromkeys(farms(4), shared)
    sites[farms(1)[0]] = lambda url, now: (own if now > 10 else shared)(url, now)
    run = download(sites, 600)
    assert share_sent_as(FAMILY, run) > 0.2
    assert max(run.requests_to(name)[-1].time for name in farms(4)[1:]) < 50 < 90 < run.now
