"""A miniature of the open web: names, TLS, distance, and hosts that are dead.

Site N is `sN.mini.test`, at an address of its own in 10.16.0.0/12. It listens on ports 53, 80 and
443, so it must run in a network namespace that takes those addresses for its own.
"""

import asyncio
import contextlib
import functools
import socket
import ssl
from enum import Enum, auto
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.support import numbered

DOMAIN, NETWORK = "mini.test", "10.16.0.0/12"

_FIRST_ADDRESS = IPv4Network(NETWORK).network_address
_POPULAR = 400  # the sites below this number have many rows, and are all alive
_POPULAR_ROWS, _PLAIN_HTTP_ROWS, _GONE_ROWS = 0.5, 0.15, 0.08
_ROBOTS = b"User-agent: *\nDisallow: /cart/\nDisallow: /*?sort=\n"
_ADDRESS_RECORD = 1


class Health(Enum):
    ALIVE = auto()
    UNREGISTERED = auto()  # the resolver says that there is no such name
    DEAD_DNS = auto()  # the resolver never answers for it
    SILENT = auto()  # it accepts connections, and never answers


_SHARES = {Health.ALIVE: 95, Health.UNREGISTERED: 3, Health.DEAD_DNS: 1, Health.SILENT: 1}


class Site(NamedTuple):
    health: Health
    round_trip: float  # seconds


@functools.cache
def site(number: int) -> Site:
    chance = Random(number)
    (health,) = chance.choices(list(_SHARES), list(_SHARES.values()))
    return Site(Health.ALIVE if number < _POPULAR else health, chance.uniform(0.02, 0.2))


def draw_urls(rows: int) -> tuple[list[str], int]:
    """The URLs, and how many of them lead to a photo.

    Half fall on the popular sites, by Zipf's law. Most of the others are their site's only one.
    """
    chance, urls, reachable = Random(0), [], 0
    for row in range(rows):
        if chance.random() < _POPULAR_ROWS:
            number = int(_POPULAR ** chance.random()) - 1
        else:
            number = _POPULAR + chance.randrange(2 * rows)
        scheme = "http" if chance.random() < _PLAIN_HTTP_ROWS else "https"
        folder = "gone" if chance.random() < _GONE_ROWS else "photos"
        urls.append(f"{scheme}://s{number}.{DOMAIN}/{folder}/{row}.jpg")
        reachable += folder == "photos" and site(number).health is Health.ALIVE
    return urls, reachable


async def serve(photos: list[Path], certificate: Path, key: Path) -> None:
    """Prints a line once it listens, and never returns."""
    loop, tls = asyncio.get_running_loop(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    jpegs = [path.read_bytes() for path in photos]
    await loop.create_datagram_endpoint(_Resolver, ("0.0.0.0", 53))
    listeners = [socket.create_server(("", port), backlog=4096) for port in (80, 443)]
    print("listening", flush=True)
    await asyncio.gather(_accept(listeners[0], None, jpegs), _accept(listeners[1], tls, jpegs))


class _Resolver(asyncio.DatagramProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._send = transport.sendto  # type: ignore[attr-defined]

    def datagram_received(self, data: bytes, addr: tuple[str, int]) -> None:
        name, _, after = data[12:].partition(b"\0")
        digits = name[2 : 1 + name[0]] if name else b""
        found = site(int(digits)) if digits.isdigit() else Site(Health.UNREGISTERED, 0)
        if found.health is Health.DEAD_DNS:
            return
        code, records = 0, []
        if found.health is Health.UNREGISTERED:
            code = 3
        elif int.from_bytes(after[:2]) == _ADDRESS_RECORD:
            # A pointer to the question's name, its type and class, a TTL, and the address.
            address = (_FIRST_ADDRESS + int(digits)).packed
            records = [b"\xc0\x0c" + after[:4] + (300).to_bytes(4) + b"\0\4" + address]
        header = b"".join(n.to_bytes(2) for n in (0x8180 | code, 1, len(records), 0, 0))
        message = b"".join([data[:2], header, name, b"\0", after[:4], *records])
        asyncio.get_running_loop().call_later(found.round_trip, self._send, message, addr)


async def _accept(listener: socket.socket, tls: ssl.SSLContext | None, photos: list[bytes]) -> None:
    loop, arriving = asyncio.get_running_loop(), set()

    async def shake_hands(client: socket.socket) -> None:
        number = int(IPv4Address(client.getsockname()[0])) - int(_FIRST_ADDRESS)
        await asyncio.sleep(site(number).round_trip * (2 if tls else 1))
        with contextlib.suppress(OSError, RuntimeError):  # the client has left
            visit = functools.partial(_Visit, number, photos, bool(tls))
            await loop.connect_accepted_socket(visit, client, ssl=tls)

    listener.setblocking(False)
    while True:
        client, _ = await loop.sock_accept(listener)
        arriving.add(task := loop.create_task(shake_hands(client)))
        task.add_done_callback(arriving.discard)


class _Visit(asyncio.Protocol):
    def __init__(self, number: int, photos: list[bytes], is_secure: bool) -> None:
        self._number, self._photos, self._is_secure = number, photos, is_secure
        self._request = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._request += data
        health, round_trip = site(self._number)
        if health is Health.ALIVE and self._request.endswith(b"\r\n\r\n"):
            path, self._request = self._request.split(maxsplit=2)[1].decode(), b""
            asyncio.get_running_loop().call_later(round_trip, self._reply, path)

    def _reply(self, path: str) -> None:
        if not self._is_secure:
            answer = _answer("301 Moved", b"", f"Location: https://s{self._number}.{DOMAIN}{path}")
        elif path == "/robots.txt":
            answer = _answer("200 OK", _ROBOTS)
        elif path.startswith("/photos/"):
            row = int(Path(path).stem)
            photo = numbered(self._photos[row % len(self._photos)], row)
            answer = _answer("200 OK", photo, "Content-Type: image/jpeg")
        else:
            answer = _answer("404 Not Found", b"<html>Gone</html>")
        if not self._transport.is_closing():
            self._transport.write(answer)


def _answer(status: str, body: bytes, *headers: str) -> bytes:
    lines = [f"HTTP/1.1 {status}", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body
