"""Bytes that repeat, and answers that only look final, in virtual time."""

import re

import pytest

from flowdc.format.outcomes import Reason
from flowdc.parc import Signal
from flowdc.protocol.leases import KnownHost
from flowdc.urls import parse_url
from flowdc.worker.hosts.decoys import decoy_for
from tests.support.model_hosts import Host, Reply
from tests.support.model_web import LATENCY, Web, always, redirect, site, urls_on
from tests.support.simulator import Run, Simulation

OK, PLACEHOLDER = Reason.OK, Reason.PLACEHOLDER
LIES = [Signal.MISSING, Signal.DAMAGED, Signal.REPEATED]


def picture(name, now):
    return Reply(Signal.SUCCESS, now + LATENCY, text=name)


@pytest.mark.parametrize(
    ("target", "other", "shape"),
    [
        ("/photos/7/medium.jpg", "/photos/8/medium.jpg", "/photos/_7_/medium.jpg"),
        ("/a/oak.jpg?v=1", "/a/elm.jpg?v=1", "/a/_oak_.jpg?v=1"),
        ("/get.php?id=5&size=s", "/get.php?id=6&size=l", "/get.php?id=_5_&size=_s_"),
        ("/oak/a.jpg", None, "/_oak_/_a_.jpg"),
        ("/", "/b.jpg", "/_/"),
    ],
)
def test_a_decoy_keeps_only_what_cannot_name_the_item(target, other, shape):
    url = parse_url(f"http://a.test{target}")
    decoy = decoy_for(url, other and parse_url(f"http://a.test{other}"))
    assert decoy.origin == url.origin
    assert re.fullmatch(re.escape(shape).replace("_", r"\d{9,10}"), decoy.target)


@pytest.mark.parametrize("lie", LIES)
def test_a_limit_behind_any_answer_is_found(lie):
    run = Run(Host(rate=60, burst=15, refusal=lie), 1200, audits=True)
    assert (run.stored, run.false_items) == (1200, 0)
    assert run.pace > 0.9 and run.refused_share < 0.08


@pytest.mark.parametrize("lie", LIES)
def test_a_spell_of_false_answers_is_waited_out(lie):
    run = Run(Host(slots=8, latency=0.08, outage=(3, 9), outage_signal=lie), 1000, audits=True)
    assert (run.stored, run.false_items) == (1000, 0) and run.refused_share < 0.05


@pytest.mark.parametrize("lie", LIES)
def test_one_broken_replica_costs_no_row_and_does_not_slow_the_others(lie):
    run = Run(Host(slots=8, latency=0.08, noise=0.1, noise_signal=lie), 2000, audits=True)
    assert (run.stored, run.false_items) == (2000, 0) and run.pace > 0.7


@pytest.mark.parametrize(
    ("signal", "share"), [(Signal.MISSING, 0.9), (Signal.FORBIDDEN, 0.05), (Signal.REPEATED, 0.3)]
)
def test_true_failures_cost_under_three_percent_more_requests(signal, share):
    host = Host(latency=0.002, private=share, private_signal=signal)
    run = Run(host, 12_000, task_rate=2000, audits=True)
    assert (run.lost, run.false_items) == (0, 0) and len(run.sent) < 1.03 * 12_000


def test_the_dead_links_of_small_hosts_are_asked_once():
    def answer(url, now):
        return always(Signal.MISSING if url.target == "/1.jpg" else Signal.SUCCESS)(url, now)

    sites = {f"site{n}.test": answer for n in range(50)}
    run = Simulation(Web(sites), urls_on(sites, 5))
    assert run.reasons.count(Reason.NOT_FOUND) == 50
    assert sum(len(run.requests_to(host)) for host in sites) == 250


@pytest.mark.parametrize("keeps", [False, True])
def test_placeholders_go_and_true_twins_stay(keeps):
    host = Host(private=0.1, private_signal=Signal.REPEATED)
    run = Run(host, 500, twins=0.1, audits=True, keep_placeholders=keeps)
    gone = OK if keeps else PLACEHOLDER
    assert run.reasons == [gone if host.is_private(row) else OK for row in range(500)]


def test_a_host_that_ignores_part_of_its_urls_has_true_twins():
    def answer(url, now):
        name = url.target.split("/")[1]
        return picture(name, now) if name.isalpha() else always(Signal.MISSING)(url, now)

    urls = [f"http://a.test/{name}/{n}.jpg?v={n}" for name in ("oak", "elm") for n in range(9)]
    assert Simulation(Web({"a.test": answer}), urls, audits=True).reasons == [OK] * 18


def test_a_placeholder_on_another_host_is_found_and_parks_neither():
    def answer(url, now):
        if (row := int(url.target[1:-4])) < 600 and row % 3:
            return always(Signal.SUCCESS)(url, now)
        return redirect("http://static.test/gone.png", now)

    web = Web({"a.test": answer, "static.test": always(Signal.SUCCESS)})
    run = Simulation(web, urls_on(["a.test"], 600), audits=True)
    assert run.reasons == [PLACEHOLDER, OK, OK] * 200


def test_a_limit_that_redirects_to_a_picture_on_another_host_slows_its_own():
    limited = site(rate=50, burst=10)

    def answer(url, now):
        reply = limited(url, now)
        if reply.is_refusal:
            return redirect("http://static.test/busy.png", now)
        return reply if len(url.target) < 10 else always(Signal.MISSING)(url, now)

    web = Web({"a.test": answer, "static.test": always(Signal.SUCCESS)})
    run = Simulation(web, urls_on(["a.test"], 1000), audits=True)
    assert list(run.digests.values()).count("http://static.test/busy.png") == 0
    assert run.reasons == [OK] * 1000 and len(run.requests_to("a.test")) < 1200


def test_a_url_that_worked_in_an_earlier_run_and_has_died_parks_nothing():
    known = {"a.test": KnownHost("http://a.test/old.jpg")}
    web = Web({"a.test": always(Signal.MISSING)})
    run = Simulation(web, urls_on(["a.test"], 200), known_hosts=known)
    assert run.reasons == [Reason.NOT_FOUND] * 200 and run.now < 10


def test_an_item_that_is_not_ready_waits_alone():
    def answer(url, now):
        is_ready = url.target != "/0.jpg" and (url.target != "/1.jpg" or now > 5)
        return Reply(Signal.SUCCESS if is_ready else Signal.PENDING, now + LATENCY, retry_after=2)

    run = Simulation(Web({"a.test": answer}), urls_on(["a.test"], 100), max_wait=20)
    assert run.reasons == [Reason.NOT_READY] + [OK] * 99
    assert sum(sent.time > 2 for sent in run.requests_to("a.test")) < 12
