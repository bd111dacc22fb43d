"""Hosts that one task wants cost next to nothing, and are still safe from a second."""

from flowdc.manager.sharing import hosts as module
from flowdc.manager.sharing.hosts import SharedHosts
from flowdc.parc import Policy
from flowdc.protocol.leases import HostNotes, Lease, Release, Revoke, Watch
from flowdc.settings import Settings
from flowdc.worker.hosts.queue import HostQueue

MEMORY, NOTES = HostQueue(Policy(), now=0).remember(3), HostNotes(canaries={"http://h/1": None})


def shared_hosts(rows=None):
    sent = []
    return SharedHosts(Settings(), lambda *message: sent.append(message), rows), sent


def test_a_second_task_waits_for_the_first_and_gets_what_it_learned():
    hosts, sent = shared_hosts()
    hosts.want(1, "h", "a")
    assert (hosts.watched_leases, hosts.has_free_lease("h")) == (0, False)
    hosts.want(2, "h", "b")
    assert sent == [(1, Lease("h", is_watched=False)), (1, Watch("h"))]
    hosts.release(1, Release("h", MEMORY, NOTES).packed())  # it has crossed the `Watch`
    task, lease = sent[-1]
    assert (task, lease.is_watched, lease.notes) == (2, True, NOTES)
    assert lease.memory.limits == MEMORY.limits


def test_an_older_task_takes_the_host_from_a_lone_holder():
    hosts, sent = shared_hosts()
    hosts.want(2, "h", "a")
    hosts.want(1, "h", "a")
    assert sent[1:] == [(2, Watch("h")), (2, Revoke("h"))]


def test_what_a_lone_holder_learned_outlasts_the_death_of_the_next():
    hosts, sent = shared_hosts()
    hosts.want(1, "h", "a")
    hosts.release(1, Release("h", MEMORY, NOTES).packed())
    hosts.want(2, "h", "a")
    hosts.leave(2)
    hosts.want(3, "h", "a")
    assert [(task, lease.notes) for task, lease in sent[1:]] == [(2, NOTES), (3, NOTES)]
    assert sent[-1][1].memory.reading.clock > MEMORY.reading.clock


def test_a_large_host_is_watched_from_the_start():
    hosts, sent = shared_hosts({"h": 5000})
    hosts.want(1, "h", "a")
    assert sent == [(1, Lease("h", at_stake=5000))]


def test_in_a_crowd_every_host_gets_its_turn(monkeypatch):
    monkeypatch.setattr(module, "_CROWD", 0)
    monkeypatch.setattr(module, "_LEASES_PER_TICK", 3)
    hosts, sent = shared_hosts(dict.fromkeys("abcdef", 100))
    for name in "abcdef":
        hosts.want(1, name, "a")
    for granted in (2, 4, 6):
        hosts.tick()
        assert [lease.host for _, lease in sent] == list("abcdef")[:granted]
