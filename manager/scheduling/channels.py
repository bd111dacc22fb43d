"""The manager's end of one task's channel: a socket, or a file where a firewall forbids that."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from flowdc.manager.scheduling.control_server import ControlServer
from flowdc.protocol.leases import Lease
from flowdc.protocol.messages import FROM_TASK, FromManager, FromTask


class SocketChannel:
    progress_file = None

    def __init__(self, server: ControlServer, task: str) -> None:
        self.address = server.address  # where the task is to connect
        self.initial_leases: list[Lease] = []
        self._server, self._task = server, task

    @property
    def is_connected(self) -> bool:
        """Whether `send` reaches the task now."""
        return self._server.is_connected(self._task)

    def send(self, message: FromManager) -> None:
        self._server.send(self._task, message)

    def poll(self) -> Iterator[FromTask]:
        """Nothing: the server hands each message on as it arrives."""
        return iter(())

    def close(self) -> None:
        self._server.drop(self._task)


class FileChannel:
    """TaskVine streams the task's messages back. The task gets only the leases in its spec."""

    address, is_connected = None, False

    def __init__(self, path: Path) -> None:
        self.progress_file = path  # where the engine is to put what the task writes
        self.initial_leases: list[Lease] = []
        self._offset = 0

    def send(self, message: FromManager) -> None:
        if isinstance(message, Lease):
            self.initial_leases.append(message)

    def poll(self) -> Iterator[FromTask]:
        with contextlib.suppress(FileNotFoundError), self.progress_file.open("rb") as file:
            if self.progress_file.stat().st_size < self._offset:  # the task is running anew
                self._offset = 0
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    with contextlib.suppress(ValueError):
                        yield FROM_TASK.decode(line)

    def close(self) -> None:
        self.progress_file.unlink(missing_ok=True)


TaskChannel = SocketChannel | FileChannel
