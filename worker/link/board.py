"""Keeps the controller in shared memory, where the processes of a machine take turns at it.

They may belong to different TaskVine workers or to different runs, so no one of them can own it.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from flowdc.protocol.codec import Codec
from flowdc.worker.link.controller import LinkController

_FOLDER = Path("/dev/shm")
_FORGOTTEN_AFTER = 5.0  # seconds without a report; the machine may be on another link by then
_MAX_BYTES = 1 << 20
_CODEC = Codec[LinkController](LinkController)


def take_turn(
    own: LinkController, report: Callable[[LinkController], None], now: float
) -> LinkController:
    """Reports to the machine's controller, and returns a copy of it, for the next call's `own`.

    That copy stands in where the machine's is missing, stale, or in another process's hands.
    """
    with contextlib.ExitStack() as closing:
        try:
            closing.callback(os.close, file := _open())
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # its holder may be suspended
        except OSError:
            report(own)
            return own
        with contextlib.suppress(ValueError):
            found = _CODEC.decode(os.read(file, _MAX_BYTES))
            own = found if abs(now - found.round_began) < _FORGOTTEN_AFTER else own
        report(own)
        with contextlib.suppress(OSError):
            os.ftruncate(file, os.pwrite(file, _CODEC.encode(own), 0))
        return own


def _open() -> int:
    """Containers may share the folder, and yet each have a network of its own."""
    network = Path("/proc/self/ns/net").stat().st_ino
    path = _FOLDER / f"flowdc-link-{os.getuid()}-{network}"
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    if os.fstat(file).st_uid != os.getuid():
        os.close(file)
        raise PermissionError(f"{path} is another user's")
    return file
