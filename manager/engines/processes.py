"""Starting processes on this machine."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import flowdc
from flowdc.protocol.codec import Codec

To = TypeVar("To")
From = TypeVar("From")

POLL = 0.005
# A TLS handshake makes thousands of small allocations, and glibc caches only seven of each size.
MALLOC_TUNABLES = "glibc.malloc.tcache_count=256"

_MAX_LINE_BYTES = 1 << 24


class _Child(Protocol):
    def poll(self) -> int | None: ...

    def kill(self) -> None: ...


def find_program(name: str) -> str | None:
    """Beside this Python first: its environment may not be activated."""
    return shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)


class PythonProcess(Generic[To, From]):
    """Runs `module.main()`, which gets its messages through `codec.parent_socket`.

    Its standard output goes to the log, since a site's Python or a library may print anything.
    """

    def __init__(self, module: str, log: Path, sent: Codec[To], received: Codec[From]) -> None:
        self._module, self._log, self._sent, self._received = module, log, sent, received
        self._process: _Child | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._unsent: list[To] | None = []  # None once it has started

    async def start(self) -> int:
        """Returns the process's id."""
        ours, theirs = socket.socketpair()
        with theirs, self._log.open("ab") as log:
            self._reader, self._writer = await asyncio.open_connection(
                sock=ours, limit=_MAX_LINE_BYTES
            )
            pid = await self._spawn(theirs, log.fileno())
        unsent, self._unsent = self._unsent or [], None
        for message in unsent:
            self.send(message)
        return pid

    async def _spawn(self, stdin: socket.socket, output: int) -> int:
        self._process = process = start_python(self._module, stdin, output)
        return process.pid

    def send(self, message: To) -> None:
        if self._unsent is not None:
            self._unsent.append(message)
        elif self._writer and not self._writer.is_closing():
            self._writer.write(self._sent.encode(message))

    async def messages(self) -> AsyncIterator[From]:
        """Ends when the process does."""
        with contextlib.suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield self._received.decode(line)

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    async def close(self, patience: float = 0.0) -> int | None:
        """Kill it unless it ends within `patience` seconds. Returns its exit status."""
        if self._writer:
            self._writer.close()
        deadline = time.monotonic() + patience
        while self._process and self._process.poll() is None:
            if time.monotonic() >= deadline:
                self.kill()
            await asyncio.sleep(POLL)
        return self._process.poll() if self._process else None


def start_python(module: str, stdin: socket.socket, output: int) -> subprocess.Popen[bytes]:
    """Nothing is imported from the user's current folder."""
    home = str(Path(flowdc.__file__).parent.parent)
    code = f"import sys; sys.path.append({home!r}); from {module} import main; main()"
    command = [sys.executable, "-P", "-c", code]
    variables = {"GLIBC_TUNABLES": MALLOC_TUNABLES} | os.environ
    return subprocess.Popen(
        command, stdin=stdin.fileno(), stdout=output, stderr=output, env=variables
    )
