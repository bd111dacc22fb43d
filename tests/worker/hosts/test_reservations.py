"""tdmrep.json: what it says, who is asked for it, and what its failures cost."""

import dataclasses
import json

import pytest

from flowdc.format.outcomes import Reason
from flowdc.parc import Signal
from flowdc.worker.http.tdmrep import TDMREP_TARGET, Reservations
from tests.support import simulator
from tests.support.model_hosts import Reply
from tests.support.model_web import LATENCY, Web, always, redirect, site, urls_on


def rules(*pairs):
    return json.dumps([{"location": path, "tdm-reservation": value} for path, value in pairs])


def serving(text):
    return lambda url, now: Reply(Signal.SUCCESS, now + LATENCY, text=text)


@pytest.mark.parametrize(
    ("text", "is_reserved"),
    [
        (rules(("/", 1)), True),
        (rules(("/a/", 0), ("/", 1)), False),
        (rules(("/", 1), ("/a/", 0)), True),  # the first that matches, not the longest
        (rules(("/*.jpg$", "1")), True),
        (rules(("a/", 1)), True),
        (rules(("/b/", 1)), False),
        (rules((7, 1), ("/a", [1]), ("/a", 2), ("/", 1)), True),
        (rules(*[(f"/{n}/", 0) for n in range(99)], ("/", 1), ("/a/", 0)), True),
        ("<html>", False),
        ("null", False),
        pytest.param("[" * 100_000, False, id="deep"),
    ],
)
def test_what_a_file_reserves(text, is_reserved):
    assert bool(Reservations(text).objection("/a/b.jpg")) == is_reserved


@pytest.fixture
def simulate(monkeypatch):
    """large.test is a large host. Gives the run, and the hosts that were asked for the file."""
    usual = simulator._spec
    monkeypatch.setattr(
        simulator, "_spec", lambda *it: dataclasses.replace(usual(*it), large_hosts=["large.test"])
    )

    def run(file, sites, urls, robots=None, **options):
        web = Web(sites, robots)

        def answer(url, now, machine):
            return file(url, now) if url.target == TDMREP_TARGET else web(url, now, machine)

        done = simulator.Simulation(answer, urls, **options)
        return done, [s.url.origin.host for s in done.requests if s.url.target == TDMREP_TARGET]

    return run


def test_only_a_large_host_is_asked_and_the_lease_hands_its_file_on(simulate):
    sites = {"large.test": site(), "small.test": site()}
    urls = urls_on(["large.test"], 400) + urls_on(["small.test"], 2)
    run, asked = simulate(serving(rules(("/7.jpg", 0), ("/", 1))), sites, urls, partition=50)
    assert asked == ["large.test"] and len(run.requests_to("large.test")) == 2
    assert run.reasons.count(Reason.ROBOTS_TAG) == 399 and run.reasons[-2:] == [Reason.OK] * 2


def test_the_host_that_a_large_one_redirects_to_is_asked(simulate):
    def file(url, now):
        return serving(rules(("/", int(url.origin.host == "press.test"))))(url, now)

    sites = {"large.test": lambda url, now: redirect(f"http://press.test{url.target}", now)}
    run, asked = simulate(file, sites | {"press.test": site()}, urls_on(sites, 20))
    assert asked == ["large.test", "press.test"] and set(run.reasons) == {Reason.ROBOTS_TAG}


@pytest.mark.parametrize(
    "options",
    [
        {"ignore_robots_tag": ["tdm-reservation"]},
        {"ignore_robots_txt": True},
        {"robots": {"large.test": "User-agent: *\nDisallow: /"}},
    ],
)
def test_nobody_asks_for_a_file_that_cannot_matter(simulate, options):
    sites = {"large.test": site()}
    run, asked = simulate(serving(rules(("/", 1))), sites, urls_on(sites, 5), **options)
    assert not asked and not {None, Reason.ROBOTS_TAG} & set(run.reasons)


@pytest.mark.parametrize("retries", [0, 3])
@pytest.mark.parametrize(
    "signal", [Signal.FORBIDDEN, Signal.ERROR, Signal.RESET, Signal.SILENT, Signal.REFUSED]
)
def test_a_host_that_fails_on_unknown_paths_loses_no_row(simulate, signal, retries):
    sites = {"large.test": site()}
    run, _ = simulate(always(signal), sites, urls_on(sites, 200), retries=retries)
    assert set(run.reasons) == {Reason.OK}
    assert run.last_success < (60 if signal in (Signal.SILENT, Signal.REFUSED) else 15)


@pytest.mark.parametrize("signal", [Signal.REFUSED, Signal.ERROR, Signal.RESET])
def test_one_failure_hides_no_reservation(simulate, signal):
    answers = iter([always(signal)])
    sites, file = {"large.test": site()}, serving(rules(("/", 1)))
    run, _ = simulate(lambda *it: next(answers, file)(*it), sites, urls_on(sites, 200))
    assert set(run.reasons) == {Reason.ROBOTS_TAG}
