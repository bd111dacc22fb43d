"""One process's side of the link, with the kernel's own measurements of a loopback connection."""

import asyncio
import contextlib
import time

import pytest

from flowdc.worker.http.deadlines import Deadline, NoConnection
from flowdc.worker.link import board
from flowdc.worker.link.kernel import tcp_info
from flowdc.worker.link.watch import LinkWatch

HOSTS = [f"host-{number}.example" for number in range(6)]
ELSEWHERE = "203.0.113.1"  # only a label: nothing connects to it


@pytest.fixture(autouse=True)
def private_board(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "_FOLDER", tmp_path)


@contextlib.asynccontextmanager
async def connection():
    loop = asyncio.get_running_loop()
    async with await loop.create_server(asyncio.Protocol, "127.0.0.1", 0) as server:
        address = server.sockets[0].getsockname()
        transport, _ = await loop.create_connection(asyncio.Protocol, *address)
        yield transport
        transport.close()


def test_the_kernel_tells_an_open_connections_round_trip():
    async def measure():
        async with connection() as transport:
            while_open = tcp_info(transport)
        return while_open, tcp_info(transport)

    while_open, once_closed = asyncio.run(measure())
    assert while_open.sending_round_trip > 0 and while_open.repeats == 0
    assert once_closed is None


def test_large_bodies_hold_further_requests_back_until_their_bytes_have_come():
    link, requests = LinkWatch(), []
    while link.has_room():
        link.enter(request := Deadline(15))
        link.on_answer(request, HOSTS[0], None, 900_000, is_item=True)
        requests.append(request)
    assert len(requests) < 10
    link.on_bytes(requests[0], 800_000)
    assert link.has_room()


@pytest.mark.parametrize("have_answered", [True, False])
def test_stalled_dials_give_way_only_if_their_hosts_are_known_to_live(have_answered):
    async def stall(link, request, host):
        request.task = asyncio.current_task()
        with request, link.dialing(request, host, ELSEWHERE):
            link.enter(request)
            await asyncio.Event().wait()

    async def outcomes():
        link = LinkWatch()
        async with connection() as transport:
            for host in HOSTS * have_answered:
                with link.dialing(request := Deadline(15), host, ELSEWHERE):
                    link.on_connected(request, host, transport)
        requests = {host: Deadline(15) for host in HOSTS}
        tasks = [asyncio.create_task(stall(link, requests[host], host)) for host in HOSTS]
        await asyncio.sleep(0)
        for seconds in (1.5, 1.8):
            link.report(time.monotonic() + seconds)
        for request in requests.values():
            request.check(time.monotonic(), 0)
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    expected = NoConnection if have_answered else asyncio.CancelledError
    assert {type(outcome) for outcome in asyncio.run(outcomes())} == {expected}
