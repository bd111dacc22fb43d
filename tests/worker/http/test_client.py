"""The budget of sockets."""

import asyncio

import pytest

from flowdc.settings import Settings
from flowdc.urls import parse_url
from flowdc.worker.http.client import Client


@pytest.mark.parametrize("is_busy", [False, True])
def test_an_idle_connection_makes_room_only_while_there_is_cpu_to_spare(monkeypatch, is_busy):
    monkeypatch.setattr("flowdc.worker.http.client._socket_budget", lambda: 1)

    async def main():
        client = Client(Settings(), None)
        client.is_busy = lambda: is_busy
        client.acquire(pool := client.open_pool(parse_url("http://a.test/").origin))
        client.release(pool)
        return client.has_room(), pool.closed

    assert asyncio.run(main()) == (not is_busy, not is_busy)
