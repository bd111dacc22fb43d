"""TaskVine's own logs. Only they say why it turned a worker away, and they never stop growing."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from flowdc.manager.engines.vine_messages import Rejection, RejectionCause

_MAX_BYTES = 50_000_000  # a thousand workers fill a log in minutes
_PATTERNS = {
    RejectionCause.VERSION: re.compile(rb"rejecting worker \((\S+):\d+\) as it uses protocol"),
    RejectionCause.PASSWORD: re.compile(rb"worker (\S+):\d+ presented the wrong password"),
    RejectionCause.SSL: re.compile(rb"worker (\S+):\d+ failed ssl connection"),
}


class VineLogs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._path, self._offset = folder, folder / "debug", 0
        self._seen: set[Rejection] = set()

    def trim(self) -> None:
        """A full log starts afresh."""
        with contextlib.suppress(OSError):
            for path in self._folder.iterdir():
                if path.stat().st_size > _MAX_BYTES:
                    os.truncate(path, 0)
                    self._offset = 0 if path == self._path else self._offset

    def new_rejections(self) -> Iterator[Rejection]:
        """Each machine and cause once, as a rejected worker keeps trying."""
        text = b""
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            text = file.read().rpartition(b"\n")[0]
        self._offset += len(text)
        for cause, pattern in _PATTERNS.items():
            for address in pattern.findall(text):
                if (found := Rejection(address.decode(errors="replace"), cause)) not in self._seen:
                    self._seen.add(found)
                    yield found
