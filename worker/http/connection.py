"""One HTTP/1.1 connection, with one request at a time.

The HTTP libraries cost more CPU for each request than all the rest of a download, and refuse many
of the sloppy answers that browsers take.
"""

import asyncio
import re
import time
from typing import cast

from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http.chunks import Chunks
from flowdc.worker.http.failures import describe
from flowdc.worker.http.heads import Head, parse_head
from flowdc.worker.http.tls_layer import TlsLayer

MAX_HEAD_BYTES = 256 * 1024

_READ_AHEAD = 1 << 19  # reading stops while this many bytes of a body wait for us
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Connection(asyncio.Protocol):
    """`send` gives an answer's head. Then `read` gives its body, until `is_read`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.transport: asyncio.Transport | None = None
        self.answers = 0  # how many it has carried to their end
        self.idle_since = 0.0
        self.had_goodbye: bool | None = None  # once TLS has ended: whether with close_notify
        self._loop = loop
        self._keeps_alive = True
        self._awaited_head: asyncio.Future[Head] | None = None
        self._partial_head = b""
        # Of the body:
        self._is_coming = self._is_paused = False
        self._left: int | None = None  # bytes, if it has a length
        self._chunks: Chunks | None = None
        self._unread: list[bytes] = []
        self._unread_size = 0
        self._reader: asyncio.Future[None] | None = None
        self._failure: tuple[Reason, str] | None = None

    @property
    def is_reusable(self) -> bool:
        return self._keeps_alive and not (self._awaited_head or self._is_coming)

    @property
    def is_read(self) -> bool:
        return not (self._is_coming or self._unread or self._failure)

    def send(self, request: bytes) -> "asyncio.Future[Head]":
        """The future raises Rejected unless the head of an answer comes."""
        head = self._awaited_head = self._loop.create_future()
        if self.transport is None or self.transport.is_closing():
            self._fail(Reason.CONNECTION_LOST, "the connection closed before the request")
        else:
            self.transport.write(request)
        return head

    async def read(self) -> bytes:
        """What has come of the body since the last call. Raises Rejected if it has broken off."""
        while self._is_coming and not self._unread:
            self._reader = self._loop.create_future()
            await self._reader
        if self._failure and not self._unread:
            raise Rejected(*self._failure)
        return self._take_unread()

    def rest(self) -> None:
        self.answers += 1
        self.idle_since = time.monotonic()
        if self._unread:
            self._take_unread()

    def close(self) -> None:
        """At once: waiting for the host's TLS goodbye would only hold the socket."""
        self._keeps_alive = False
        if self.transport is not None:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            while self._awaited_head and data:
                data = self._receive_head(self._awaited_head, data)
            if self._is_coming and data:
                data = self._receive_body(data)
        except Rejected as rejection:
            self._fail(rejection.reason, rejection.message)
        else:
            if data.strip():
                self.close()  # stray bytes after a whole answer

    def connection_lost(self, exc: BaseException | None) -> None:
        if isinstance(self.transport, TlsLayer):
            self.had_goodbye = self.transport.has_said_goodbye
        self.transport, self._keeps_alive = None, False
        if self._awaited_head:
            why = f": {describe(exc)}" if exc else ""
            self._fail(Reason.CONNECTION_LOST, f"the connection closed before an answer{why}")
        elif self._is_coming and (exc or self._chunks or self._left is not None):
            self._fail(Reason.CUT_SHORT, "the body ended early")
        self._is_coming = False  # a body without a length ends here
        self._wake_reader()

    def _receive_head(self, awaited: "asyncio.Future[Head]", data: bytes) -> bytes:
        """Returns what follows the head, once that is whole."""
        earlier, self._partial_head = self._partial_head, b""
        data = earlier + data if earlier else data.lstrip()
        if not b"HTTP/".startswith(data[:5].upper()):
            raise Rejected(Reason.BAD_RESPONSE, "the answer is not HTTP")
        if not (found := _END_OF_HEAD.search(data, len(earlier) - 2, MAX_HEAD_BYTES)):
            if len(data) >= MAX_HEAD_BYTES:
                message = f"the headers exceed {MAX_HEAD_BYTES // 1024} KiB"
                raise Rejected(Reason.BAD_RESPONSE, message)
            self._partial_head = data
            return b""
        head = parse_head(data[: (end := found.end())])
        if head.status >= 200 or head.status == 101:  # the others are interim, as Early Hints
            self._awaited_head, self._keeps_alive = None, head.keeps_alive
            self._is_coming, self._left = head.length != 0, head.length
            self._chunks = Chunks() if head.is_chunked else None
            if not awaited.done():
                awaited.set_result(head)
        return data[end:]

    def _receive_body(self, data: bytes) -> bytes:
        """Returns what follows the body, once that is whole."""
        rest = b""
        if (left := self._left) is not None:
            data, rest = data[:left], data[left:]
            self._left = left - len(data)
            self._is_coming = self._left > 0
        elif chunks := self._chunks:
            data = chunks.decode(data)
            if chunks.has_ended:
                self._is_coming, rest = False, chunks.rest
        if data:
            self._unread.append(data)
            self._unread_size += len(data)
            if self._unread_size >= _READ_AHEAD:
                self._set_paused(True)
        self._wake_reader()
        return rest

    def _take_unread(self) -> bytes:
        pieces, self._unread, self._unread_size = self._unread, [], 0
        if self._is_paused:
            self._set_paused(False)
        return b"".join(pieces)

    def _set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and self.transport and not self.transport.is_closing():
            self._is_paused = is_paused
            (self.transport.pause_reading if is_paused else self.transport.resume_reading)()

    def _wake_reader(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    def _fail(self, reason: Reason, message: str) -> None:
        awaited, self._awaited_head = self._awaited_head, None
        if awaited and not awaited.done():
            awaited.set_exception(Rejected(reason, message))
        elif self._is_coming:
            self._is_coming, self._failure = False, (reason, message)
            self._wake_reader()
        self.close()
