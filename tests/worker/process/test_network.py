"""The monitor in virtual time: a list of hosts that answer stands in for the network."""

import asyncio
import errno
import socket

import pytest

from flowdc.format.outcomes import Reason, Rejected
from flowdc.protocol.network import Check, KnownGood, Reach
from flowdc.urls import parse_url
from flowdc.worker.http.dns_channels import Channels
from flowdc.worker.http.failures import connect_failure
from flowdc.worker.process.network import UNLIKELY_DEAD, NetworkMonitor

REFUSED = Rejected(Reason.CONNECT_FAILED, "cannot connect")


def origin(name):
    return parse_url(f"http://{name}/").origin


class World:
    def __init__(self, *answered):
        self.monitor, self.now, self.probed = NetworkMonitor(), 0.0, []
        self.alive = set(answered)
        for name in answered:
            self.ask(name)

    def ask(self, name, failure=REFUSED):
        self.now += 0.001
        if name in self.alive:
            self.monitor.on_answer(origin(name), self.now, 0.01, self.now)
        else:
            self.monitor.on_failure(origin(name), failure, self.now)

    def wait(self, seconds):
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            for host, _ in self.monitor.due_probes(self.now):
                self.probed.append(host.host)
                if host.host in self.alive:
                    self.monitor.on_answer(host, self.now, 0.01, self.now)
                else:
                    self.monitor.on_probe_failed(host, self.now, self.now)
                self.monitor.on_probe_ended(host)

    @property
    def reach(self):
        return self.monitor.report().reach


def test_a_later_answer_clears_a_failure_without_a_probe():
    world = World("a", "b")
    world.ask("dead")
    assert world.monitor.is_in_doubt
    world.ask("a")
    world.wait(5)
    assert not (world.monitor.is_in_doubt or world.probed)


def test_an_answer_to_an_earlier_request_clears_nothing():
    world = World("a", "b")
    sent_at = world.now
    world.ask("dead")
    world.monitor.on_answer(origin("a"), sent_at, 0.01, world.now)
    assert world.monitor.is_in_doubt


def test_an_old_connection_speaks_only_for_its_own_host():
    world = World("a", "b")
    world.alive = set()
    world.ask("b")
    world.monitor.on_answer(origin("a"), world.now, 0.01, world.now, has_connected=False)
    assert world.monitor.is_in_doubt
    world.monitor.on_answer(origin("b"), world.now, 0.01, world.now, has_connected=False)
    assert not world.monitor.is_in_doubt


@pytest.mark.parametrize(
    ("alive", "dead", "reach"), [("a", 99, Reach.UP), ("", 3, Reach.UP), ("", 99, Reach.DOWN)]
)
def test_with_one_witness_it_takes_many_dead_hosts_to_make_an_outage(alive, dead, reach):
    world = World("a")
    world.alive = {alive}
    for number in range(dead):
        world.ask(f"dead{number}")
    world.wait(3)
    assert (world.reach, world.monitor.is_in_doubt) == (reach, reach is Reach.DOWN)


def test_a_graveyard_is_believed_although_some_witnesses_have_died():
    world = World("a", "b", "c")
    world.alive = {"c"}
    for number in range(1000):
        world.ask(f"dead{number}")
    world.wait(5)
    assert (world.reach, world.monitor.is_in_doubt) == (Reach.UP, False)
    assert len(world.probed) <= 5


def test_an_outage_holds_requests_until_a_witness_answers():
    world = World("a", "b")
    world.alive = set()
    world.ask("c")
    world.wait(30)
    assert world.reach is Reach.DOWN
    assert world.monitor.holds_requests
    assert world.monitor.is_in_doubt
    assert len(world.probed) < 70
    world.alive = {"b"}
    world.wait(1.2)
    assert world.reach is Reach.UP
    assert world.monitor.recovered_at > 30


def test_the_only_host_is_to_blame_unless_another_worker_reaches_it():
    world = World("a")
    world.alive = set()
    world.ask("a")
    world.wait(5)
    assert (world.reach, world.monitor.is_in_doubt, world.probed) == (Reach.UP, False, [])
    assert world.monitor.report().unreachable == ["http://a/robots.txt"]
    world.monitor.on_known_good(KnownGood(["http://a/1.jpg"], is_fresh=True), world.now)
    world.ask("a")
    world.wait(1)
    assert world.reach is Reach.DOWN


@pytest.mark.parametrize(("hosts", "reach"), [(5, Reach.UNKNOWN), (UNLIKELY_DEAD, Reach.DOWN)])
def test_with_nothing_known_good_only_a_few_dead_hosts_are_believed(hosts, reach):
    world = World()
    for number in range(hosts):
        world.ask(f"host{number}")
    world.wait(3)
    assert world.monitor.is_in_doubt  # the manager may yet know better
    world.monitor.on_known_good(KnownGood([]), world.now)
    world.wait(3)
    assert (world.reach, world.monitor.is_in_doubt) == (reach, reach is Reach.DOWN)
    assert not world.monitor.holds_requests


def test_a_run_that_starts_offline_finds_the_network_by_its_own_hosts():
    world = World()
    for number in range(100):
        world.ask(f"host{number}")
    world.wait(10)
    world.alive = {f"host{number}" for number in range(0, 100, 2)}
    world.wait(2)
    assert world.reach is Reach.UP
    assert world.monitor.recovered_at > 10


def test_a_second_opinion_comes_first_and_logins_are_never_reported():
    world = World("me:secret@a", "b")
    world.alive.add("c")
    world.monitor.on_check(Check(["http://c/robots.txt"]))
    world.wait(0.1)
    assert world.monitor.report().known_good == [f"http://{name}/robots.txt" for name in "cba"]


NO_ROUTE = connect_failure(OSError(errno.ENETUNREACH, ""), to_proxy=False)


@pytest.mark.parametrize("answered", [(), ("a",)])
def test_without_a_route_out_no_failure_stands(answered):
    world = World(*answered)
    world.monitor.on_known_good(KnownGood([]), world.now)
    world.alive = set()
    world.ask("a", NO_ROUTE)
    world.wait(5)
    assert world.reach is Reach.DOWN and world.monitor.is_in_doubt
    assert "unreachable" in world.monitor.report().cause


@pytest.mark.parametrize("answered", [("a",), ("a", "b")])
def test_one_host_without_a_route_fails_while_another_answers(answered):
    world = World(*answered)
    world.ask("ipv6-only", NO_ROUTE)
    world.wait(5)
    assert world.reach is Reach.UP and not world.monitor.is_in_doubt


def test_a_resolver_that_cannot_be_contacted_is_no_fault_of_a_host():
    async def ask_a_closed_port():
        with socket.socket(type=socket.SOCK_DGRAM) as closed:
            closed.bind(("127.0.0.1", 0))
            server = f"127.0.0.1:{closed.getsockname()[1]}"
        channels, replies = Channels(nameservers=[server]), asyncio.Queue()
        channels.ask("a.test", socket.AF_INET, 1, replies.put_nowait)
        reply = await replies.get()
        await channels.close()
        return Rejected(Reason.DNS_FAILURE, reply.error)

    world = World()
    world.monitor.on_known_good(KnownGood([]), world.now)
    world.ask("a.test", asyncio.run(ask_a_closed_port()))
    world.wait(5)
    assert world.reach is Reach.DOWN and world.monitor.is_in_doubt
