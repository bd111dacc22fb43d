"""What a task tells the manager of a lease that no other task wants."""

from types import SimpleNamespace

import pytest

from flowdc.parc import Policy
from flowdc.protocol.leases import Lease, PackedRelease, Want
from flowdc.settings import Settings
from flowdc.worker.hosts.job import Job
from flowdc.worker.hosts.session import HostSession
from flowdc.worker.hosts.sharing import TaskLeases
from flowdc.worker.process.network import NetworkMonitor


@pytest.fixture
def holding():
    sent, transport = [], SimpleNamespace(robots={})
    leases = TaskLeases(sent.append, True, transport, NetworkMonitor())
    session = HostSession("h", Policy(), Settings(), transport, [], 0)
    leases.take(session, Lease("h", is_watched=False), 0)
    return leases, session, sent


def test_readings_begin_once_it_is_watched(holding):
    leases, _, _ = holding
    assert not leases.readings(1)
    leases.watch("h")
    assert list(leases.readings(1)) == ["h"]


def test_its_release_waits_until_another_task_wants_the_host(holding):
    leases, session, sent = holding
    leases.release_idle(session, 1)
    assert not sent
    leases.watch("h")
    assert [type(message) for message in sent] == [PackedRelease] and sent[0].unpacked().memory


def test_its_release_goes_before_the_next_wish(holding):
    leases, session, sent = holding
    leases.release_idle(session, 1)
    session.queue.add(Job(url=None))
    leases.review(session, 2, is_stopped=False)
    assert [type(message) for message in sent] == [PackedRelease, Want]
