"""The machine's controller against a model of a link and a router, in virtual time."""

import pytest

from flowdc.worker.link.flows import MAX_LIMIT
from tests.support.model_link import ModelLink

MBIT = 125_000


@pytest.mark.parametrize(
    "model",
    [
        {"rate": 25 * MBIT},
        {"rate": 25 * MBIT, "size": 1_000_000},
        {"rate": 25 * MBIT, "hosts": 5},
        {"rate": 80 * MBIT, "dead": 0.03},
        {"rate": 25 * MBIT, "starts": (0, 3, 6, 9)},
    ],
    ids=["crawl", "large items", "few hosts", "dead hosts", "processes that come late"],
)
def test_a_narrow_link_is_filled_and_its_queue_stays_short(model):
    link = ModelLink(**model)
    link.run(20)
    used, delay = link.run(30)
    assert used > 0.85 and delay < 0.15


@pytest.mark.parametrize("mbit", [10, 80])
def test_it_follows_a_link_that_changes(mbit):
    link = ModelLink(25 * MBIT)
    link.run(20)
    link.rate = mbit * MBIT
    link.run(20)
    used, delay = link.run(20)
    assert used > 0.8 and delay < 0.15


def test_hosts_that_are_farther_away_are_not_taken_for_a_queue():
    link = ModelLink(25 * MBIT, round_trips=(0.01, 0.03))
    link.run(20)
    link.round_trips = (0.15, 0.3)
    link.run(15)
    assert link.run(30)[0] > 0.75


def test_a_fast_link_holds_nothing_back():
    link = ModelLink(10_000 * MBIT)
    link.run(5)
    for _ in range(10):
        link.run(0.5)
        assert link.controller.bytes_each > link.most_fetches * link.size


def test_dead_hosts_are_no_sign_of_a_full_router():
    link = ModelLink(10_000 * MBIT, dead=0.6)
    link.run(30)
    assert link.controller.flows.limit == MAX_LIMIT


@pytest.mark.parametrize("starts", [(0,), (0, 1, 2)])
@pytest.mark.parametrize(("flows", "linger"), [(30, 0), (150, 0), (300, 5)])
def test_a_full_router_lets_no_live_host_time_out(flows, linger, starts):
    link = ModelLink(10_000 * MBIT, flows=flows, linger=linger, starts=starts)
    link.run(40)
    lifetime = 0.75 + linger  # a fetch takes about five round trips
    assert not link.timed_out and link.finished > 0.5 * 40 * flows / lifetime


def test_the_pace_comes_back_after_an_outage():
    link = ModelLink(10_000 * MBIT, hosts=200, most_fetches=100)
    link.run(10)
    usual = link.finished
    link.flows = 0
    link.run(8)
    link.flows = float("inf")
    link.run(15)
    link.run(10)
    assert link.finished > 0.8 * usual
