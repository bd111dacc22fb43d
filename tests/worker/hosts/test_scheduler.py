"""What is sent when, over many hosts, in virtual time."""

import itertools
import random

import pytest

from flowdc.format.outcomes import Reason
from flowdc.parc import Signal
from flowdc.protocol.delays import Delayed
from flowdc.protocol.messages import Parked
from flowdc.protocol.progress import HostBound
from flowdc.protocol.steering import Steering
from flowdc.settings.limits import WHOLE_RUN, LimitOptions
from flowdc.worker.hosts import table
from flowdc.worker.hosts.turns import Turns
from tests.support.model_hosts import Reply
from tests.support.model_web import Web, always, redirect, site, urls_on
from tests.support.simulated_task import Task
from tests.support.simulator import Simulation

OK = Reason.OK


def names(count):
    return [f"site{number}.test" for number in range(count)]


def times(run, host):
    return [sent.time for sent in run.requests_to(host)]


def last_bound(run, host, before):
    return [hosts for time, hosts in run.reports if time < before][-1][host].bound


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_host_and_a_silent_one_hold_up_no_other(seed):
    sites = {"slow.test": site(rate=2), "mute.test": always(Signal.SILENT), "quick.test": site()}
    urls = urls_on(sites, 100)
    together = Simulation(Web(sites), urls, seed=seed)
    alone = Simulation(Web({"quick.test": site()}), urls[2::3], seed=seed)
    assert together.reasons == [OK, Reason.NO_ANSWER, OK] * 100
    assert times(together, "quick.test")[-1] < 1.1 * alone.now


def test_small_hosts_are_opened_early_and_a_large_one_fills_the_end():
    sites = dict.fromkeys(["large.test", *names(200)], site(latency=0.002))
    urls = urls_on(names(200), 1) + urls_on(["large.test"], 1000)
    run = Simulation(Web(sites), urls, task_rate=50, ignore_robots_txt=True)
    order = [sent.url.origin.host == "large.test" for sent in run.requests]
    assert 20 <= sum(order[:100]) <= 30 and all(order[300:])


@pytest.mark.parametrize("is_busy, least, most", [(True, 45, 62), (False, 95, 105)])
def test_under_load_a_large_host_gives_way_to_the_small_ones_of_another_task(
    monkeypatch, is_busy, least, most
):
    turns = Turns()
    monkeypatch.setattr("tests.support.simulated_task.Turns", lambda: turns)
    monkeypatch.setattr(Task, "is_busy", lambda self: is_busy)
    sites = dict.fromkeys(["large.test", *names(300)], site(latency=0.002))
    urls = urls_on(["large.test"], 300) + urls_on(names(300), 1)
    run = Simulation(Web(sites), urls, partition=300, task_rate=50, ignore_robots_txt=True)
    order = [sent.url.origin.host == "large.test" for sent in run.requests]
    assert least <= sum(order[100:300]) <= most and run.reasons == [OK] * 600


def test_a_small_host_is_finished_soon_after_its_robots_txt_while_large_ones_queue():
    large, small = names(160)[:60], names(160)[60:]
    sites = dict.fromkeys(large + small, site(latency=0.05))
    run = Simulation(Web(sites), urls_on(large, 20) + urls_on(small, 1), task_rate=50)
    began = {sent.url.origin.host: sent.time for sent in reversed(run.requests)}
    assert max(times(run, host)[0] - began[host] for host in small) < 0.3


def test_hosts_take_turns_on_few_sockets():
    sites = dict.fromkeys(names(30), site())
    run = Simulation(Web(sites), urls_on(sites, 10), sockets=4)
    assert run.reasons == [OK] * 300 and run.most_in_flight == 4
    assert run.now < 1.2 * 330 * 0.03 / 4


def test_a_busy_process_opens_few_connections_for_few_rows(monkeypatch):
    urls = urls_on(["a.test"], 60)
    idle = Simulation(Web({"a.test": site(latency=0.5)}), urls)
    monkeypatch.setattr(Task, "is_busy", lambda self: True)
    busy = Simulation(Web({"a.test": site(latency=0.5)}), urls)
    assert busy.reasons == [OK] * 60 and busy.most_in_flight <= 4 < idle.most_in_flight


@pytest.fixture
def few_sessions(monkeypatch):
    monkeypatch.setattr(table, "MAX_AT_WORK", 10)
    monkeypatch.setattr(table, "MAX_RESTING", 4)


@pytest.mark.usefixtures("few_sessions")
def test_a_redirect_may_lead_to_a_closed_session_or_to_an_unopened_one():
    hosts, usual = names(40), site()
    urls = urls_on(hosts, 1)
    sites = dict.fromkeys(hosts, usual)
    sites[hosts[1]] = lambda url, now: redirect(urls[-2], now)
    sites[hosts[-1]] = lambda url, now: redirect(urls[0], now)
    run = Simulation(Web(sites), urls)
    assert run.reasons == [OK] * 40 and run.most_in_flight <= 11
    requests = {host: record["requests"] for host, record in run.summaries[0].items()}
    assert requests == dict.fromkeys(hosts, 2) | {hosts[0]: 3, hosts[-2]: 3}


@pytest.mark.usefixtures("few_sessions")
def test_parked_hosts_do_not_keep_other_sessions_from_opening():
    def come_back_tomorrow(url, now, machine):
        return Reply(Signal.REFUSED, now + 0.03, retry_after=86_400)

    run = Simulation(come_back_tomorrow, urls_on(names(25), 2), until=60)
    assert run.reasons == [Reason.LONG_WAIT] * 50
    assert sorted(run.notices, key=str) == [Parked(h, Reason.LONG_WAIT) for h in sorted(names(25))]


@pytest.mark.parametrize(("partition", "most_expired"), [(None, 5), (40, 50)])
def test_signed_urls_seldom_expire_in_our_queue(partition, most_expired):
    """Where tasks wait for each other's lease on the store, some do, and are signed again."""

    def store(url, now):
        is_valid = now < float(url.target.partition("?")[2])
        return always(Signal.SUCCESS if is_valid else Signal.FORBIDDEN)(url, now)

    def front(url, now):
        return redirect(f"http://store.test{url.target}?{now + 3}", now)

    web, urls = Web({"front.test": front, "store.test": store}), urls_on(["front.test"], 200)
    run = Simulation(web, urls, partition=partition, max_rate={"store.test": 10})
    assert run.reasons == [OK] * 200 and run.now < 1.3 * 20
    assert len(run.requests_to("store.test")) <= 200 + most_expired
    if not partition:
        assert last_bound(run, "front.test", before=10) is HostBound.MAX_RATE


def test_a_retry_starts_from_the_manifests_url():
    hops = {
        "/a": itertools.chain(
            ["http://store.test/broken"], itertools.repeat("http://store.test/a1")
        ),
        "/b": itertools.chain(["/broken"], itertools.repeat("/b1")),
        "/c": itertools.repeat("/broken"),
    }

    def answer(url, now):
        if url.target in hops:
            return redirect(next(hops[url.target]), now)
        return always(Signal.ERROR if url.target == "/broken" else Signal.SUCCESS)(url, now)

    urls = [f"http://front.test{target}" for target in (*hops, "/plain")]
    run = Simulation(Web({"front.test": answer, "store.test": answer}), urls, retries=1)
    assert run.reasons == [OK, OK, Reason.SERVER_ERROR, OK]
    assert [sent.url.target for sent in run.requests_to("store.test")] == ["/broken", "/a1"]


def test_a_row_that_is_sent_to_a_new_broken_mirror_each_time_ends():
    mirrors = iter(names(100))
    sites = dict.fromkeys(names(100), always(Signal.ERROR))
    sites["front.test"] = lambda url, now: redirect(f"http://{next(mirrors)}/a.jpg", now)
    run = Simulation(Web(sites), ["http://front.test/a.jpg"])
    assert run.reasons == [Reason.SERVER_ERROR] and len(run.requests_to("front.test")) < 20


def test_a_crawl_delay_is_announced_and_obeyed_by_all_tasks_unless_overridden():
    web = Web(
        {"a.test": always(Signal.SUCCESS)}, robots={"a.test": "User-agent: *\nCrawl-delay: 60"}
    )
    urls = urls_on(["a.test"], 12)
    run = Simulation(web, urls, partition=4)
    assert run.reasons == [OK] * 12 and run.notices[0] == Delayed("a.test", 60, 4)
    assert min(b - a for a, b in itertools.pairwise(times(run, "a.test"))) >= 60 - 1e-6
    assert len(run.requests) == 12 + 1, "the lease brings robots.txt along"
    assert Simulation(web, urls, ignore_crawl_delay=["a.test"]).now < 2


def test_slow_robots_rules_take_turns_with_other_hosts(monkeypatch):
    monkeypatch.setattr(Task, "stopwatch", lambda self: itertools.count(0, 0.005).__next__)
    web = Web({"a.test": site()}, robots={"a.test": "User-agent: *\nDisallow: /"})
    run = Simulation(web, urls_on(["a.test"], 400))
    assert run.reasons == [Reason.ROBOTS_TXT] * 400 and not run.requests_to("a.test")
    assert 100 * 2 * 0.02 < run.now < 100 * 3 * 0.02  # four rows a slice, and then as long a rest


@pytest.mark.parametrize(
    ("capped", "bound"), [(WHOLE_RUN, HostBound.RUN_BANDWIDTH), ("a.test", HostBound.MAX_BANDWIDTH)]
)
def test_bandwidth_is_capped_and_named_as_the_bound(capped, bound):
    sites = {"a.test": site(size=50_000)}
    run = Simulation(Web(sites), urls_on(sites, 200), max_bandwidth={capped: 500_000})
    assert run.reasons == [OK] * 200 and run.now == pytest.approx(20, rel=0.05)
    assert last_bound(run, "a.test", before=10) is bound


def test_steering_pauses_caps_and_denies_while_a_task_runs():
    slow = LimitOptions(max_rate={"a.test": 5})
    messages = [
        (1, Steering(LimitOptions(), paused=True)),
        (5, Steering(slow)),
        (15, Steering(LimitOptions(deny_host=["a.test"]))),
    ]
    sites = {"a.test": site(rate=50, burst=10)}
    run = Simulation(Web(sites), urls_on(sites, 500), messages=messages)
    sent = times(run, "a.test")
    assert not any(1 < time < 5 or time > 15 for time in sent)
    assert sum(time >= 5 for time in sent) == pytest.approx(50, abs=2)
    assert set(run.reasons) == {OK, Reason.DENIED_HOST} and run.now < 15.1


@pytest.mark.parametrize("seed", range(12))
def test_on_a_random_web_each_row_gets_its_true_outcome(seed):
    rng, sites, robots, rows = random.Random(seed), {"store.test": site(rate=80, burst=9)}, {}, []
    kinds = [
        (lambda: site(seed, latency=rng.uniform(0.01, 0.5), sigma=0.5), OK),
        (lambda: site(seed, rate=rng.uniform(3, 40), burst=5), OK),
        (lambda: lambda url, now: redirect(f"http://store.test/{url}", now), OK),
        (lambda: always(Signal.ANSWERED), Reason.NOT_FOUND),
        (lambda: lambda url, now: redirect("/again", now), Reason.BAD_REDIRECT),
        (site, Reason.ROBOTS_TXT),
        (None, Reason.CONNECT_FAILED),
    ]
    for host in names(30):
        make_site, reason = rng.choice(kinds)
        if make_site:
            sites[host] = make_site()
        if reason is Reason.ROBOTS_TXT:
            robots[host] = "User-agent: *\nDisallow: /"
        rows += [(url, reason) for url in urls_on([host], int(80 ** rng.random()))]
    rng.shuffle(rows)
    began = rng.uniform(0.5, 2)
    run = Simulation(
        Web(sites, robots, outage=(began, began + rng.choice([0, 3, 40]))),
        [url for url, _ in rows],
        seed=seed,
        partition=rng.choice([None, 150]),
        machines=rng.choice([1, 2]),
        sockets=rng.choice([20, 1000]),
        stall=0.01,
        until=600,
    )
    assert run.reasons == [reason for _, reason in rows]


def test_under_load_one_scheme_does_not_wait_for_the_others_timeout(monkeypatch):
    monkeypatch.setattr(Task, "is_busy", lambda self: True)
    usual = Web({"a.test": site()})

    def web(url, now, machine):
        is_filtered = url.origin.scheme == "http"
        return Reply(Signal.SILENT, now + 60) if is_filtered else usual(url, now, machine)

    run = Simulation(web, ["http://a.test/1.jpg", "https://a.test/2.jpg"], task_rate=2)
    assert run.reasons == [Reason.NO_ANSWER, OK] and run.last_success < 5
