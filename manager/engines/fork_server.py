"""Local worker processes are forked from one that has done their half second of imports.

`worker/process/forking.py` is that server. The standard library's would import the user's main
script again, which runs it unless it has a `__main__` guard.
"""

import asyncio
import atexit
import contextlib
import math
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from flowdc.manager.engines.processes import POLL, PythonProcess, start_python
from flowdc.protocol.task_spec import FROM_PROCESS, TO_PROCESS, RunTask, TaskEnded

_MODULE = "flowdc.worker.__main__"
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
_STATUS_PATIENCE = 2.0

_lock = threading.RLock()
_servers: list["_Server"] = []  # each ends by itself once it is idle


class _Server:
    def __init__(self, inherited: object, output: int) -> None:
        self.inherited = inherited
        self.requests, theirs = socket.socketpair()
        with theirs:
            self.process = start_python(_MODULE, theirs, output)


def start_fork_server(output: int = subprocess.DEVNULL) -> _Server:
    """Unless one fits. An early call lets it do its imports while we do ours, and plan."""
    with _lock:
        inherited = _inheritance()
        for server in list(_servers):
            if server.process.poll() is not None:
                server.requests.close()
                _servers.remove(server)
            elif server.inherited == inherited:
                return server
        _servers.append(_Server(inherited, output))
        return _servers[-1]


def _request_fork(sockets: list[int], output: int) -> _Server:
    """If a new server refuses too, the caller sees a process that has crashed."""
    with _lock:
        for _ in range(2):
            server = start_fork_server(output)
            try:
                socket.send_fds(server.requests, [b"f"], sockets)
                break
            except ConnectionError:  # it is ending
                server.inherited = None
        return server


def _inheritance() -> object:
    """What a process gets from its parent. A server is used only while none of it has changed."""
    os.umask(umask := os.umask(0o077))
    user = os.geteuid(), os.getegid(), os.getgroups(), umask
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else None
    share = os.nice(0), cores, [resource.getrlimit(limit) for limit in _LIMITS]
    folder = None
    with contextlib.suppress(OSError):  # as after `sudo -u`, in a folder that we may not enter
        folder = os.stat(".")[1:3]  # its inode and device
    return os.getpid(), folder, dict(os.environ), user, share


@atexit.register
def _end_servers() -> None:
    for server in _servers:
        server.requests.close()
        server.process.kill()
        server.process.wait()


class _Fork:
    """Stands in for a `Popen`, and copes with a server that is killed or hangs."""

    def __init__(self, stdin: socket.socket, output: int) -> None:
        self._news, theirs = socket.socketpair()
        with theirs:
            self._server = _request_fork([stdin.fileno(), theirs.fileno()], output).process
        self._news.setblocking(False)
        self._numbers: list[int] = []  # its id, then its exit status
        self._give_up_at = math.inf
        self._status: int | None = None

    @property
    def is_forked(self) -> bool:
        return bool(self._numbers)

    @property
    def pid(self) -> int:
        return self._numbers[0] if self.is_forked else self._server.pid

    def poll(self) -> int | None:
        if self._status is None:
            is_cut_off = self._listen()
            if len(self._numbers) == 2:
                self._status = self._numbers[1]
            elif is_cut_off or time.monotonic() > self._give_up_at:
                self.kill()
                self._status = -signal.SIGKILL
            if self._status is not None:
                self._news.close()
        return self._status

    def kill(self) -> None:
        if self._status is None:
            self._listen()
            self._give_up_at = min(self._give_up_at, time.monotonic() + _STATUS_PATIENCE)
            if not self.is_forked:
                self._server.kill()
            elif len(self._numbers) == 1:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)

    def _listen(self) -> bool:
        """Whether the server has hung up."""
        try:
            while lines := self._news.recv(100):
                self._numbers += map(int, lines.split())
        except BlockingIOError:
            return False
        return True


class WorkerProcess(PythonProcess[RunTask, TaskEnded]):
    def __init__(self, log: Path) -> None:
        super().__init__(_MODULE, log, TO_PROCESS, FROM_PROCESS)

    async def _spawn(self, stdin: socket.socket, output: int) -> int:
        self._process = fork = _Fork(stdin, output)
        while fork.poll() is None and not fork.is_forked:
            await asyncio.sleep(POLL)
        return fork.pid
