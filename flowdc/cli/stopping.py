"""Letting a signal stop a command in order."""

import contextlib
import signal
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def stoppable(advice: str = "The same command goes on from here.") -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print(f"Stopped. {advice}", file=sys.stderr)
        raise
