"""A task's connection to the manager. TaskVine itself cannot reach a running task."""

import asyncio
import contextlib
import hashlib
import logging
import os
import secrets
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from flowdc.protocol.batching import BatchingWriter
from flowdc.protocol.leases import Lease
from flowdc.protocol.messages import (
    FROM_MANAGER,
    FROM_TASK,
    MAX_LINE_BYTES,
    FromManager,
    FromTask,
    Hello,
    Numbered,
    Sealed,
    ShardFile,
    ShardPart,
    Welcome,
)
from flowdc.protocol.task_spec import PROGRESS_FILE, ControlAddress, TaskExit, TaskSpec
from flowdc.settings import Settings
from flowdc.worker.http.client import SOURCE_ADDRESS_VARIABLE

_CONNECT_TIMEOUT = 10.0
_PART_BYTES = 1 << 18  # the manager may hold one for each of thousands of tasks
_FIRST_RANDOM_NUMBER = 10**12  # far above any shard number that a manager gives out

log = logging.getLogger(__name__)


class SocketChannel:
    grants_leases = True  # `Want` is answered, and a lease can be given back early
    initial_leases: Sequence[Lease] = ()  # held from the start

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, settings: Settings
    ) -> None:
        self.settings = settings  # as they stood when the task began, secrets included
        self._reader, self._writer, self._batches = reader, writer, BatchingWriter(writer)

    def send(self, message: FromTask) -> None:
        self._batches.write(FROM_TASK.encode(message))

    async def messages(self) -> AsyncIterator[FromManager]:
        """Ends when the manager is gone."""
        with contextlib.suppress(OSError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield FROM_MANAGER.decode(line)
        self.close()

    async def hand_over(self, files: Mapping[ShardFile, BinaryIO]) -> None:
        """Send the manager a shard's files, as an evicted task does."""
        with contextlib.suppress(OSError):
            for name, file in files.items():
                while (content := file.read(_PART_BYTES)) and not self._writer.is_closing():
                    self.send(ShardPart(name, len(content)))
                    self._batches.write(content)
                    self._batches.flush()
                    await self._writer.drain()
            # The manager hangs up once it has read this. If we closed first, a message on its way
            # to us would reset the connection, and what is still buffered would be lost.
            self.send(ShardPart("tar", 0))
            await self._writer.wait_closed()

    def close(self) -> None:
        self._batches.close()


class FileChannel:
    """Behind a firewall: TaskVine streams this file back, late, and nothing comes the other way."""

    grants_leases = False

    def __init__(self, spec: TaskSpec, path: Path) -> None:
        self.initial_leases: Sequence[Lease] = spec.leases
        self.settings = spec.settings
        self._file = path.open("ab", buffering=0)
        self._answers: asyncio.Queue[FromManager] = asyncio.Queue()
        self.send(_hello(spec, "", ""))

    def send(self, message: FromTask) -> None:
        self._file.write(FROM_TASK.encode(message))
        if isinstance(message, Sealed) and message.wants_number:
            # With no manager to ask, chance keeps a duplicate task's tar apart from ours.
            number = _FIRST_RANDOM_NUMBER + secrets.randbelow(_FIRST_RANDOM_NUMBER)
            self._answers.put_nowait(Numbered(str(number)))

    async def messages(self) -> AsyncIterator[FromManager]:
        while True:
            yield await self._answers.get()

    async def hand_over(self, files: Mapping[ShardFile, BinaryIO]) -> None:
        """Nothing can be sent: this file travels through the very worker that has gone."""

    def close(self) -> None:
        self._file.close()


ControlChannel = SocketChannel | FileChannel


async def open_channel(spec: TaskSpec) -> ControlChannel | TaskExit:
    """The channel, or how the task is to end without having begun."""
    if spec.channel is None:
        return FileChannel(spec, Path(PROGRESS_FILE))
    try:
        return await _connect(spec, spec.channel) or TaskExit.EVICTED
    except OSError as error:
        log.warning("No channel to %s:%d: %r", spec.channel.host, spec.channel.port, error)
        return TaskExit.NO_CHANNEL


async def _connect(spec: TaskSpec, address: ControlAddress) -> SocketChannel | None:
    """None if the manager no longer wants the task."""
    tls = None
    if address.certificate_sha256:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # it is pinned instead
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        reader, writer = await asyncio.open_connection(
            address.host, address.port, ssl=tls, limit=MAX_LINE_BYTES
        )
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(writer.close)
        if tls and _certificate_sha256(writer) != address.certificate_sha256:
            raise ConnectionError("the certificate is not the manager's")
        if sys.platform == "linux":  # else a cut link goes unnoticed for a quarter of an hour
            milliseconds = round(1000 * spec.settings.worker_timeout)
            raw = writer.get_extra_info("socket")
            raw.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, min(milliseconds, 2**31 - 1)
            )
        hello = _hello(spec, address.token, writer.get_extra_info("sockname")[0])
        writer.write(FROM_TASK.encode(hello))
        if not (line := await reader.readline()):
            raise ConnectionError("the manager there does not know this run")
        if not isinstance(welcome := FROM_MANAGER.decode(line), Welcome):
            return None
        on_failure.pop_all()
    return SocketChannel(reader, writer, welcome.settings)


def _certificate_sha256(writer: asyncio.StreamWriter) -> str:
    return hashlib.sha256(writer.get_extra_info("ssl_object").getpeercert(True)).hexdigest()


def _hello(spec: TaskSpec, token: str, facing_manager: str) -> Hello:
    address = os.environ.get(SOURCE_ADDRESS_VARIABLE) or f"{socket.gethostname()}/{facing_manager}"
    return Hello(spec.task, token, address, has_own_disk=spec.disk is not None)
