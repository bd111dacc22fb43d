"""TLS between a transport and its protocol, with little memory for each connection.

The event loop's own TLS keeps up to 600 kB of buffers for each, and a worker has 1,500 open.
"""

import asyncio
import ssl
from typing import Any

_SLICE = 17_000  # bytes given to OpenSSL at once; its input buffer grows to this, and never shrinks
_RECORD = 16_384


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    """A protocol to the transport below it, and a transport to the protocol above."""

    def __init__(self, above: asyncio.Protocol, context: ssl.SSLContext, hostname: str) -> None:
        self.handshake: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._above: Any = above
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)
        self.has_said_goodbye = False  # with close_notify, which a broken connection lacks
        self._is_ready = False
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._below: Any = transport
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        view, pieces, has_ended = memoryview(data), list[bytes](), False
        try:
            for start in range(0, len(data) or 1, _SLICE):
                self._incoming.write(view[start : start + _SLICE])
                if has_ended := not self._decrypt(pieces):
                    self.has_said_goodbye = True
                    break
        except ssl.SSLError as error:
            self._error, has_ended = error.with_traceback(None), True
        if self._outgoing.pending and not has_ended:
            self._below.write(self._outgoing.read())
        if pieces:
            self._above.data_received(b"".join(pieces))
        if has_ended:
            self._below.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        above, self._above, error = self._above, None, self._error or exc
        if self._is_ready:
            above.connection_lost(error)
        elif not self.handshake.done():
            self.handshake.set_exception(error or ConnectionResetError())

    def write(self, data: bytes | bytearray | memoryview) -> None:
        try:
            self._tls.write(data)
        except ssl.SSLError as error:
            self._error = error
            self._below.abort()
        else:
            self._below.write(self._outgoing.read())

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._above = protocol

    def pause_reading(self) -> None:
        self._below.pause_reading()

    def resume_reading(self) -> None:
        self._below.resume_reading()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._below.get_extra_info(name, default)

    def is_closing(self) -> bool:
        return bool(self._below.is_closing())

    def abort(self) -> None:
        self._below.abort()

    def _decrypt(self, pieces: list[bytes]) -> bool:
        """False once the host has said goodbye."""
        try:
            if not self._is_ready:
                self._tls.do_handshake()
                self._is_ready = True
                self._above.connection_made(self)
                if not self.handshake.done():
                    self.handshake.set_result(None)
            while self._incoming.pending or self._tls.pending():
                if not (piece := self._tls.read(_RECORD)):
                    return False
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            return False
        return True
