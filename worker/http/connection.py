"""One HTTP/1.1 connection, with one request at a time.

aiohttp parses the answers and controls the flow of their bodies. Its sessions are left out: they
cost more CPU for each request than all the rest of a download.
"""

import asyncio
import contextlib
import re
import time
from typing import NamedTuple, cast

from aiohttp import StreamReader
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import HttpProcessingError, HttpResponseParser
from aiohttp.http_parser import HttpResponseParserPy
from multidict import MultiMapping

from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http.failures import describe
from flowdc.worker.http.tls_layer import TlsLayer

MAX_HEAD_BYTES = 256 * 1024

_READ_AHEAD = 1 << 18  # aiohttp stops reading when twice this much of a body waits for us
_CHUNKED_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
_CHUNKS_AT_ONCE = 16_384  # bytes; the parser copies the rest of its input after each chunk
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(rb"HTTP/(1\.0)?[0-9.]*[ \t]+([1-9][0-9]{2})\b", re.IGNORECASE)
_HEADER_LINE = re.compile(rb"([\w!#$%&'*+.^`|~-]+)[ \t]*:([^\0\r]*)\r?")
_LENGTH = re.compile(rb"\s*0*([0-9]{1,19})\s*")


class Response(NamedTuple):
    status: int
    headers: MultiMapping[str]
    length: int | None  # the body's, on the wire
    body: StreamReader  # raises Rejected if it breaks off, and HttpProcessingError at a bad chunk
    is_chunked: bool = False


class Connection(BaseProtocol):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self.answers = 0  # how many it has carried to their end
        self.idle_since = 0.0
        self.had_goodbye: bool | None = None  # once TLS has ended: whether with close_notify
        self._responses: HttpResponseParser | None = None
        self._waiter: asyncio.Future[Response] | None = None  # while a head is awaited
        self._head = b""
        self._body: StreamReader | None = None
        self._keeps_alive = True
        self._is_chunked = False

    @property
    def is_reusable(self) -> bool:
        is_through = self._waiter is None and (self._body is None or self._body.is_eof())
        return is_through and self._keeps_alive

    def send(self, request: bytes) -> "asyncio.Future[Response]":
        """The future raises Rejected unless the head of an answer comes."""
        waiter = self._waiter = self._loop.create_future()
        self._body = None
        self.resume_reading()
        if self.transport is None or self.transport.is_closing():
            self._fail(Reason.CONNECTION_LOST, "the connection closed before the request")
        else:
            self.transport.write(request)
        return waiter

    def rest(self) -> None:
        self.answers += 1
        self.idle_since, self._body = time.monotonic(), None

    def close(self) -> None:
        """At once: waiting for the host's TLS goodbye would only hold the socket."""
        self._keeps_alive = False
        if self.transport is not None:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            while self._waiter is not None and data:
                data = self._read_head(data)
            if self._responses and self._body is not None and not self._body.is_eof():
                self._read_body(self._responses, data)
            elif data.strip():
                self.close()  # stray bytes after a whole answer
        except HttpProcessingError:
            self._fail(Reason.BAD_RESPONSE, "the answer is not valid HTTP")

    def connection_lost(self, exc: BaseException | None) -> None:
        if isinstance(self.transport, TlsLayer):
            self.had_goodbye = self.transport.has_said_goodbye
        self.transport = None
        if self._waiter is not None:
            why = f": {describe(exc)}" if exc else ""
            self._fail(Reason.CONNECTION_LOST, f"the connection closed before an answer{why}")
        elif self._responses and self._body is not None and not (self._body.is_eof() or exc):
            with contextlib.suppress(HttpProcessingError):
                self._responses.feed_eof()  # ends a body that has no length
        self._fail(Reason.CUT_SHORT, "the body ended early")
        self._responses = None  # it refers back to us

    def pause_reading(self) -> None:
        if not self._reading_paused and self.transport and not self.transport.is_closing():
            self._reading_paused = True
            self.transport.pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._reading_paused and self.transport and not self.transport.is_closing():
            self._reading_paused = False
            self.transport.resume_reading()

    def _read_head(self, data: bytes) -> bytes:
        """Returns what follows the head, once that is whole."""
        searched = max(0, len(self._head) - 2)
        data = self._head + data if self._head else data.lstrip()
        self._head = b""
        if not b"HTTP/".startswith(data[:5].upper()):
            self._fail(Reason.BAD_RESPONSE, "the answer is not HTTP")
        elif end := _END_OF_HEAD.search(data, searched, MAX_HEAD_BYTES):
            self._parse_head(data[: end.end()])
            return data[end.end() :]
        elif len(data) >= MAX_HEAD_BYTES:
            self._fail(Reason.BAD_RESPONSE, f"the headers exceed {MAX_HEAD_BYTES // 1024} KiB")
        else:
            self._head = data
        return b""

    def _read_body(self, parser: HttpResponseParser, data: bytes) -> None:
        step = _CHUNKS_AT_ONCE if self._is_chunked else len(data) + 1
        for start in range(0, len(data), step):
            if parser.feed_data(data[start : start + step])[0]:
                self._keeps_alive = False  # a second answer, which nobody asked for

    def _parse_head(self, head: bytes) -> None:
        if self._is_chunked or not self._responses:
            self._responses = self._new_parser()
        try:
            messages = self._responses.feed_data(head)[0]
        except HttpProcessingError:
            messages = []
        if not messages:
            self._responses = self._new_parser()
            messages = self._responses.feed_data(tidied(head))[0]
        if len(messages) != 1:
            raise HttpProcessingError
        ((message, body),) = messages
        if 100 <= message.code < 200 and message.code != 101:
            return  # an interim answer, such as Early Hints
        self._keeps_alive = not message.should_close and message.code != 101
        self._is_chunked = message.chunked and not body.is_eof()
        if self._is_chunked:
            # Unlike its C twin, aiohttp's parser in Python takes bare LFs, and spaces after a size.
            self._responses = self._new_parser(HttpResponseParserPy)
            ((_, body),) = self._responses.feed_data(_CHUNKED_HEAD)[0]
        waiter, self._waiter, self._body = self._waiter, None, body
        if waiter and not waiter.done():
            declared = None if message.chunked else message.headers.get("Content-Length")
            length = None if declared is None else int(declared.lstrip("0") or 0)
            waiter.set_result(
                Response(message.code, message.headers, length, body, self._is_chunked)
            )

    def _fail(self, reason: Reason, message: str) -> None:
        waiter, self._waiter, body, self._body = self._waiter, None, self._body, None
        if waiter and not waiter.done():
            waiter.set_exception(Rejected(reason, message))
        elif body is not None and not body.is_eof():
            body.set_exception(Rejected(reason, message))
        self.close()

    def _new_parser(
        self, kind: type[HttpResponseParser] = HttpResponseParser
    ) -> HttpResponseParser:
        return kind(
            self,
            self._loop,
            _READ_AHEAD,
            max_line_size=MAX_HEAD_BYTES,
            max_headers=MAX_HEAD_BYTES,
            max_field_size=MAX_HEAD_BYTES,
            read_until_eof=True,
            auto_decompress=False,
        )


def tidied(head: bytes) -> bytes:
    """A sloppy head as the parser wants it: no lines that are not headers, and one length."""
    first, *lines = head.split(b"\n")
    if not (status := _STATUS_LINE.match(first)):
        raise HttpProcessingError
    headers = [match.groups() for line in lines if (match := _HEADER_LINE.fullmatch(line))]
    kept = [b"HTTP/%s %s " % (status[1] or b"1.1", status[2])]
    lengths, is_chunked = set(), False
    for name, value in headers:
        if name.lower() == b"content-length":
            lengths |= {match[1] for n in value.split(b",") if (match := _LENGTH.fullmatch(n))}
        elif name.lower() == b"transfer-encoding":
            is_chunked |= b"chunked" in value.lower()
        else:
            kept.append(name + b":" + value)
    # Lengths that contradict each other stay, for the parser to refuse.
    framing = [b"Content-Length: " + length for length in lengths]
    return b"\r\n".join(
        [*kept, *([b"Transfer-Encoding: chunked"] if is_chunked else framing), b"\r\n"]
    )
