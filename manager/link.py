"""The manager's end of the tasks' live connections."""

import asyncio
import contextlib
import hashlib
import hmac
import secrets
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from flowdc.worker.messages import (
    LONGEST_LINE,
    FromManager,
    Hello,
    Message,
    Stop,
    Welcome,
    decode,
    encode,
)
from flowdc.worker.order import LinkAddress

_LONGEST_SILENCE = 20.0  # a frozen task must not keep its hosts from the others


@dataclass(frozen=True)
class Endpoint:
    """Where an engine's tasks can reach the manager."""

    listener: socket.socket
    host: str
    key_and_certificate: tuple[Path, Path] | None = None


class Listener(Protocol):
    def on_hello(self, hello: Hello) -> bool:
        """False if no such task is wanted."""

    def on_message(self, task: str, message: Message) -> None: ...

    def on_unlinked(self, task: str) -> None: ...


class LinkServer:
    def __init__(self, endpoint: Endpoint, listener: Listener, worker_timeout: float) -> None:
        self._endpoint, self._listener = endpoint, listener
        self._silence = min(_LONGEST_SILENCE, worker_timeout)
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._tls, digest = None, None
        if endpoint.key_and_certificate:
            key, certificate = endpoint.key_and_certificate
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(certificate, key)
            digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).hexdigest()
        port = endpoint.listener.getsockname()[1]
        self.address = LinkAddress(endpoint.host, port, secrets.token_hex(16), digest)

    async def start(self) -> None:
        self._server = await asyncio.start_server(
            self._talk,
            sock=self._endpoint.listener,
            ssl=self._tls,
            limit=LONGEST_LINE,
            backlog=1024,
        )

    def send(self, task: str, message: FromManager) -> None:
        if (writer := self._writers.get(task)) and not writer.is_closing():
            writer.write(encode(message))

    def drop(self, task: str) -> None:
        """A task that loses its link stops."""
        if writer := self._writers.pop(task, None):
            writer.close()
            self._listener.on_unlinked(task)

    def close(self) -> None:
        self._server.close()
        for task in list(self._writers):
            self.drop(task)

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = ""
        ended = OSError, ValueError, asyncio.CancelledError
        with contextlib.closing(writer), contextlib.suppress(*ended):
            hello = await self._next(reader)
            if not isinstance(hello, Hello) or not self._is_ours(hello):
                return
            task = hello.task
            self.drop(task)  # TaskVine has given up on the earlier execution
            self._writers[task] = writer
            self.send(task, Welcome())
            if not self._listener.on_hello(hello):
                self.send(task, Stop())
            while (message := await self._next(reader)) and self._writers.get(task) is writer:
                self._listener.on_message(task, message)
        if self._writers.get(task) is writer:
            self.drop(task)

    def _is_ours(self, hello: Hello) -> bool:
        return hmac.compare_digest(str(hello.token).encode(), self.address.token.encode())

    async def _next(self, reader: asyncio.StreamReader) -> Message:
        async with asyncio.timeout(self._silence):
            return decode(await reader.readline())


class ProgressFile:
    """The messages of a task without a link, as TaskVine streams them back."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def new_messages(self) -> Iterator[Message]:
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            if self.path.stat().st_size < self._offset:  # the task is running anew
                self._offset = 0
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    with contextlib.suppress(ValueError):
                        yield decode(line)
