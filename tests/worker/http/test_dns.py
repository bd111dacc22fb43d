import asyncio
import contextlib
import socket
import subprocess
import time
from collections import Counter
from unittest import mock

import pytest

from flowdc.format.outcomes import Rejected
from flowdc.worker.http import dns
from flowdc.worker.http.dns import Resolver
from tests.support.programs import free_port, need_program, wait_until

V4, V6 = "127.0.0.7", "::1"
A, AAAA = 1, 28
NO_SUCH_NAME, SERVER_FAILURE, REFUSED = 3, 2, 5

pytestmark = pytest.mark.slow


class NameServer(asyncio.DatagramProtocol):
    """`answer(name, kind)` gives an address, an error code (0 for no record), or None to drop."""

    def __init__(self, answer):
        self.answer, self.seen = answer, Counter()

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, client):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode().lower())
            at += 1 + length
        name, kind = ".".join(labels), query[at + 2]
        self.seen[name] += 1
        if (found := self.answer(name, kind)) is None:
            return
        code, record = found, b""
        if isinstance(found, str):
            packed = socket.inet_pton(socket.AF_INET if kind == A else socket.AF_INET6, found)
            code, record = (
                0,
                b"\xc0\x0c" + bytes([0, kind, 0, 1, 0, 0, 0, 60, 0, len(packed)]) + packed,
            )
        head = query[:2] + bytes([0x81, 0x80 | code, 0, 1, 0, bool(record), 0, 0, 0, 0])
        self.transport.sendto(head + query[12 : at + 5] + record, client)


@contextlib.asynccontextmanager
async def resolver_with(answer, max_wait=60, domains=("corp.test",), ndots=1):
    transport, server = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: NameServer(answer), ("127.0.0.1", 0)
    )
    port = transport.get_extra_info("sockname")[1]
    resolver = Resolver(max_wait, nameservers=[f"127.0.0.1:{port}"], domains=domains, ndots=ndots)
    try:
        yield resolver, server
    finally:
        await resolver.close()
        transport.close()


async def ask(resolver, name):
    try:
        return await resolver.resolve(name)
    except Rejected as rejection:
        return rejection.reason


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(dns, "_RETRY_DELAYS", (0.05,))
    monkeypatch.setattr(dns, "_MIN_SECONDS", 0.5)
    monkeypatch.setattr(dns, "_PROBE_INTERVAL", 0.05)
    monkeypatch.setattr(dns, "_SILENT_AFTER", 0.3)


def test_names_of_every_kind():
    records = {("a.test", A): V4, ("six.test", A): 0, ("six.test", AAAA): V6}
    records["files.corp.test", A] = V4

    async def main():
        async with resolver_with(lambda *key: records.get(key, NO_SUCH_NAME)) as (resolver, server):
            assert await asyncio.gather(*(ask(resolver, "a.test") for _ in range(9))) == [[V4]] * 9
            assert await ask(resolver, "a.test") == await ask(resolver, "files") == [V4]
            assert await ask(resolver, "six.test") == [V6]
            assert await ask(resolver, "localhost") == await ask(resolver, "127.1") == ["127.0.0.1"]
            assert (
                await ask(resolver, "no.test") == await ask(resolver, "no.test") == "unknown_host"
            )
            assert (server.seen["a.test"], server.seen["no.test"], server.seen["localhost"]) == (
                1,
                2,
                0,
            )
            records["no.test", A] = V4
            resolver.forget_failures()
            assert await ask(resolver, "no.test") == [V4]

    asyncio.run(main())


def test_a_needed_name_overtakes_those_looked_up_ahead():
    async def main():
        async with resolver_with(lambda *_: V4) as (resolver, server):
            for number in range(50_000):
                resolver.look_ahead(f"h{number}.test")
            assert await ask(resolver, "h49999.test") == [V4]
            while not resolver.cached_address("h30.test"):
                await asyncio.sleep(0.01)
            assert len(server.seen) < 25_000

    asyncio.run(main())


def test_a_name_fails_while_the_resolver_serves_others(short_waits):
    async def main():
        def answer(name, _):
            return V4 if name == "good.test" else SERVER_FAILURE

        async with resolver_with(answer) as (resolver, server):
            assert await ask(resolver, "good.test") == [V4]
            assert await ask(resolver, "lame.test.") == "dns_failure"
            assert server.seen["lame.test"] >= 3
            assert not resolver.is_down

    asyncio.run(main())


def test_lookups_wait_for_a_resolver_that_refuses_everything(short_waits):
    async def main():
        async with resolver_with(lambda *_: V4) as (resolver, server):
            assert await ask(resolver, "good.test") == [V4]
            server.answer = lambda *_: REFUSED
            waiting = asyncio.ensure_future(ask(resolver, "later.test"))
            await asyncio.sleep(1)
            assert resolver.is_down
            assert not waiting.done()
            server.answer = lambda *_: V4
            assert await waiting == [V4]
            assert not resolver.is_down

    asyncio.run(main())


def test_behind_a_proxy_a_silent_resolver_is_not_waited_for(short_waits, monkeypatch):
    monkeypatch.setattr(dns, "_MIN_SECONDS", 1000)

    async def main():
        async with resolver_with(lambda *_: None) as (resolver, _):
            names = [f"h{number}.test" for number in range(96)]
            assert await asyncio.gather(*map(resolver.resolve_if_possible, names)) == [[]] * 96
            assert await resolver.resolve_if_possible("localhost") == ["127.0.0.1"]

    asyncio.run(main())


def test_a_lookup_outlasts_a_shortage_of_descriptors(short_waits, monkeypatch):
    async def main():
        async with resolver_with(lambda *_: V4) as (resolver, _):
            with monkeypatch.context() as shortage:
                shortage.setattr("aiodns.DNSResolver", mock.Mock(side_effect=OSError("no files")))
                waiting = asyncio.ensure_future(ask(resolver, "a.test"))
                await asyncio.sleep(0.02)
            assert await waiting == [V4]

    asyncio.run(main())


UNBOUND = """
server:
  interface: 127.0.0.1@{port}
  username: ""
  chroot: ""
  directory: "."
  pidfile: ""
  use-syslog: no
  module-config: "iterator"
  ip-ratelimit: {limit}
  ip-ratelimit-factor: 0
  local-zone: "." refuse
  local-zone: "web.example." redirect
  local-data: "web.example. 300 IN A {address}"
"""


def test_no_name_is_lost_to_an_unbound_that_drops_queries(tmp_path):
    port, log = free_port(), tmp_path / "log"
    (tmp_path / "conf").write_text(UNBOUND.format(port=port, limit=150, address=V4))

    async def main():
        resolver = Resolver(120, nameservers=[f"127.0.0.1:{port}"])
        found = await asyncio.gather(*(ask(resolver, f"h{n}.web.example.") for n in range(600)))
        await resolver.close()
        return found

    command = [need_program("unbound"), "-d", "-c", "conf"]
    with log.open("w") as file, subprocess.Popen(command, cwd=tmp_path, stderr=file) as unbound:
        try:
            wait_until(lambda: "start of service" in log.read_text())
            began = time.monotonic()
            assert asyncio.run(main()) == [[V4]] * 600
        finally:
            unbound.terminate()
    assert time.monotonic() - began > 2  # it took four of unbound's one-second windows


@pytest.mark.parametrize("code", [SERVER_FAILURE, REFUSED])
def test_a_search_domain_that_fails_is_passed_over(code):
    def answer(name, kind):
        if name.endswith("broken.test"):
            return code
        return V4 if kind == A and name in ("a.test", "db.prod.corp.test") else NO_SUCH_NAME

    async def main():
        domains = ["broken.test", "corp.test"]
        async with resolver_with(answer, domains=domains, ndots=5) as (resolver, _):
            assert await ask(resolver, "a.test") == await ask(resolver, "db.prod") == [V4]
            assert await ask(resolver, "gone.test") == "unknown_host"

    asyncio.run(main())
