"""A scripted HTTP host on loopback, which sends exactly the bytes that a test gives it."""

import asyncio
import contextlib
import ssl
import subprocess
import threading
import time
from collections import Counter
from typing import NamedTuple

from tests.support.datasets import image_bytes
from tests.support.programs import need_program

HANG_UP = b""
_JPEG = image_bytes()


def photo(name, size=0):
    """A valid JPEG of at least `size` bytes that is unique to `name`."""
    note = str(name).encode().ljust(size, b".")
    parts = [note[start : start + 60_000] for start in range(0, len(note), 60_000)]
    comments = b"".join(b"\xff\xfe" + (len(part) + 2).to_bytes(2) + part for part in parts)
    return _JPEG[:2] + comments + _JPEG[2:]


def head(status, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} X", *headers, "", ""]).encode()


def reply(status, body=b"", *headers):
    return head(status, f"Content-Length: {len(body)}", *headers) + body


def redirect(location):
    return reply(302, b"", f"Location: {location}")


def make_certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "origin.pem", folder / "origin.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=origin"
    subprocess.run(
        [
            *(need_program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", key, "-out", certificate),
        ],
        check=True,
        capture_output=True,
    )
    return certificate, key


async def _tunnel(reader, writer, port):
    async def copy(source, sink):
        with contextlib.closing(sink):
            while data := await source.read(1 << 16):
                sink.write(data)

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(head(200))
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


class Request(NamedTuple):
    target: str
    headers: dict
    time: float


class Origin:
    """`answers[target]` is given in turn, the last one for ever. An answer is bytes, or an async
    function of the stream writer. `/photo/NAME.jpg` gives `photo(NAME)`; anything else, 404."""

    def __init__(self, answers=None, latency=0.0, size=0, certificate=None):
        self.answers, self.latency, self.size = dict(answers or {}), latency, size
        self.override = None  # an answer for every target
        self.answer_to = None  # a function of the request, whose answer stands unless it is None
        self.tunnels = False  # whether it is a proxy that takes CONNECT to 127.0.0.1
        self.requests, self.seen = [], Counter()
        self.connections = self.most_connections = 0
        self.tls = None
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(*certificate)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self.port = self.listen()
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if self.tls else 'http'}://{self.host}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def listen(self):
        """Answer on one more port, which is one more host to a client."""
        starting = asyncio.start_server(self._talk, "127.0.0.1", 0, ssl=self.tls, backlog=512)
        if self._loop.is_running():
            server = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        else:
            self._servers, server = [], self._loop.run_until_complete(starting)
        self._servers.append(server)
        return server.sockets[0].getsockname()[1]

    def photo_urls(self, count):
        return [f"{self.url}/photo/{number}.jpg" for number in range(count)]

    def photo_requests(self):
        return [request for request in self.requests if "/photo/" in request.target]

    async def _close(self):
        for server in self._servers:
            server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def _answer(self, target):
        self.seen[target] += 1
        if self.answer_to and (answer := self.answer_to(self.requests[-1])) is not None:
            return answer
        if self.override is not None:
            return self.override
        if answers := self.answers.get(target):
            return answers[min(self.seen[target], len(answers)) - 1]
        if "/photo/" in target:
            return reply(200, photo(target.rpartition("/")[2].removesuffix(".jpg"), self.size))
        return reply(404)

    async def _talk(self, reader, writer):
        self.connections += 1
        self.most_connections = max(self.most_connections, self.connections)
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while True:
                first, *lines = (
                    (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
                )
                headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
                target = first.split(" ")[1]
                self.requests.append(Request(target, headers, time.monotonic()))
                if self.tunnels:
                    await _tunnel(reader, writer, int(target.rpartition(":")[2]))
                    break
                answer = self._answer(target)
                await asyncio.sleep(self.latency)
                if callable(answer):
                    await answer(writer)
                    break
                writer.write(answer)
                await writer.drain()
                if answer == HANG_UP or b"Connection: close" in answer[:200]:
                    break
        self.connections -= 1
        writer.close()
