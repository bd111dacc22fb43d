"""A task's live connection to the manager. TaskVine itself cannot reach a running task."""

import asyncio
import contextlib
import hashlib
import os
import socket
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

from flowdc.worker.http.client import SOURCE_ADDRESS_VARIABLE
from flowdc.worker.messages import LONGEST_LINE, FromTask, Hello, Message, decode, encode
from flowdc.worker.order import LinkAddress, Order

_PATIENCE = 10.0


class Link(Protocol):
    def send(self, message: FromTask) -> None: ...

    def messages(self) -> AsyncIterator[Message]:
        """Ends when the manager is gone."""

    def close(self) -> None: ...


class SocketLink:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: FromTask) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def messages(self) -> AsyncIterator[Message]:
        with contextlib.suppress(OSError, ValueError):
            async for line in self._reader:
                yield decode(line)

    def close(self) -> None:
        self._writer.close()


class FileLink:
    """Behind a firewall: TaskVine streams this file back, late, and nothing comes the other way."""

    def __init__(self, order: Order, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        self.send(Hello(order.task, "", _own_address("")))

    def send(self, message: FromTask) -> None:
        self._file.write(encode(message))

    async def messages(self) -> AsyncIterator[Message]:
        yield await asyncio.Future[Message]()

    def close(self) -> None:
        self._file.close()


async def connect(task: str, address: LinkAddress) -> SocketLink | None:
    """None unless `address` leads to a manager that knows this task."""
    tls = None
    if address.certificate_sha256:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # it is pinned instead
    try:
        async with asyncio.timeout(_PATIENCE):
            reader, writer = await asyncio.open_connection(
                address.host, address.port, ssl=tls, limit=LONGEST_LINE
            )
    except OSError:
        return None
    link = SocketLink(reader, writer)
    if not tls or _certificate_sha256(writer) == address.certificate_sha256:
        link.send(Hello(task, address.token, _own_address(writer.get_extra_info("sockname")[0])))
        with contextlib.suppress(OSError):
            if await reader.readline():
                return link
    link.close()
    return None


def _certificate_sha256(writer: asyncio.StreamWriter) -> str:
    return hashlib.sha256(writer.get_extra_info("ssl_object").getpeercert(True)).hexdigest()


def _own_address(facing_manager: str) -> str:
    return os.environ.get(SOURCE_ADDRESS_VARIABLE) or f"{socket.gethostname()}/{facing_manager}"
