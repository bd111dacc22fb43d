"""The socket to which running tasks connect."""

import asyncio
import contextlib
import hashlib
import hmac
import secrets
import ssl
from typing import Protocol

from flowdc.background import spawn
from flowdc.manager.engines import Endpoint
from flowdc.manager.monitor.run_log import RunLogger
from flowdc.protocol.batching import BatchingWriter
from flowdc.protocol.messages import (
    FROM_MANAGER,
    FROM_TASK,
    MAX_LINE_BYTES,
    FromManager,
    FromTask,
    Hello,
    ShardPart,
    Stop,
)
from flowdc.protocol.task_spec import ControlAddress

_HELLO_TIMEOUT = 20.0

log = RunLogger(__name__)


class Listener(Protocol):
    def on_hello(self, hello: Hello) -> list[FromManager]:
        """The first messages for the task, or none if it is not wanted."""

    def on_message(self, task: str, message: FromTask) -> None: ...

    def on_part(self, task: str, part: ShardPart, content: bytes) -> None: ...

    def on_disconnected(self, task: str) -> None: ...


class ControlServer:
    def __init__(self, endpoint: Endpoint, listener: Listener) -> None:
        self._endpoint, self._listener = endpoint, listener
        self._writers: dict[str, BatchingWriter] = {}
        self._tls, digest = None, None
        if endpoint.key_and_certificate:
            key, certificate = endpoint.key_and_certificate
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(certificate, key)
            digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.read_text())).hexdigest()
        port = endpoint.listener.getsockname()[1]
        self.address = ControlAddress(endpoint.host, port, secrets.token_hex(16), digest)

    async def start(self) -> None:
        self._server = await asyncio.start_server(
            self._accept,
            sock=self._endpoint.listener,
            ssl=self._tls,
            limit=MAX_LINE_BYTES,
            backlog=1024,
        )

    def is_connected(self, task: str) -> bool:
        return task in self._writers

    def send(self, task: str, message: FromManager) -> None:
        if writer := self._writers.get(task):
            writer.write(FROM_MANAGER.encode(message))

    def drop(self, task: str) -> None:
        """A task that loses its channel stops."""
        if writer := self._writers.pop(task, None):
            writer.close()
            self._listener.on_disconnected(task)

    def close(self) -> None:
        self._server.close()
        for task in list(self._writers):
            self.drop(task)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        spawn(self._serve(reader, writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            hello = await _receive(reader, _HELLO_TIMEOUT)
            if not isinstance(hello, Hello) or not self._is_ours(hello):
                return
            answers = self._listener.on_hello(hello)
            writer.write(b"".join(map(FROM_MANAGER.encode, answers or [Stop()])))
            if not answers:
                return
            task = hello.task
            self._writers[task] = BatchingWriter(writer)
            try:
                while (message := await _receive(reader)) and task in self._writers:
                    if isinstance(message, ShardPart):
                        if (content := await _content(reader, message.size)) is None:
                            break
                        self._listener.on_part(task, message, content)
                    else:
                        self._listener.on_message(task, message)
            finally:
                self.drop(task)

    def _is_ours(self, hello: Hello) -> bool:
        return hmac.compare_digest(hello.token.encode(), self.address.token.encode())


async def _content(reader: asyncio.StreamReader, size: int) -> bytes | None:
    with contextlib.suppress(OSError, EOFError):
        return await reader.readexactly(size)
    return None


async def _receive(reader: asyncio.StreamReader, timeout: float | None = None) -> FromTask | None:
    """None once the connection is of no more use."""
    try:
        reading = reader.readline()
        line = await (asyncio.wait_for(reading, timeout) if timeout else reading)
        return FROM_TASK.decode(line) if line else None
    except (OSError, ValueError) as error:
        log.info("a control channel broke: %r", error)
        return None
