"""Waiting for storage that is busy or cannot be reached, as a download waits for a host."""

import random
from collections.abc import Iterator
from time import monotonic

MAX_WAIT = 120.0  # seconds, as the default of --max-wait

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0


def pauses() -> Iterator[float]:
    """The seconds to wait before each further try. They end `MAX_WAIT` after the first."""
    end, pause = monotonic() + MAX_WAIT, _FIRST_PAUSE
    while monotonic() < end:
        # The jitter parts ranks that were refused together, though they seed `random` alike.
        yield pause * random.SystemRandom().uniform(0.5, 1)
        pause = min(2 * pause, _LONGEST_PAUSE)
