"""Live progress: redrawn in place on a terminal, plain lines elsewhere, and a file for `status`."""

import contextlib
import sys
import time
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from flowdc.format.outcomes import Reason, Status
from flowdc.text import format_bytes, format_duration, printable

if TYPE_CHECKING:
    from rich.live import Live

_RATE_WINDOW = 10.0
_FIRST_LINE_AFTER, _LINE_PERIOD = 2.0, 10.0
_FILE_PERIOD = 1.0
_ALARM_ROWS = 50
_CAUSES_SHOWN = 3


@dataclass(frozen=True)
class Snapshot:
    rows: int
    reasons: Counter[str]
    item_bytes: int
    workers: int


@dataclass(frozen=True)
class Pace:
    """What `flowdc status` shows of a run that is going on."""

    done: int
    rows_per_second: float
    bytes_per_second: float
    seconds_left: float | None
    workers: int

    def __str__(self) -> str:
        left = "?" if self.seconds_left is None else format_duration(self.seconds_left)
        return (
            f"{self.rows_per_second:,.0f} rows/s, {format_bytes(self.bytes_per_second)}/s, "
            f"{self.workers} worker{'s' * (self.workers != 1)}, {left} left"
        )


class Display:
    def __init__(self, live_file: Path, quiet: bool) -> None:
        self._live_file, self._quiet = live_file, quiet
        self._history: deque[tuple[float, Snapshot]] = deque()
        self._next_line, self._next_file = time.monotonic() + _FIRST_LINE_AFTER, 0.0
        self._alarm_base: Counter[str] | None = None
        self._alarmed_at: dict[str, float] = {}
        self._live: Live | None = None

    def notify(self, text: str) -> None:
        text = "\n".join(map(printable, text.split("\n")))
        if self._live:
            self._live.console.print(text, markup=False, highlight=False, soft_wrap=True)
        else:
            with contextlib.suppress(OSError):  # a closed pipe or a full log must not end the run
                print(text, file=sys.stderr, flush=True)

    def update(self, snapshot: Snapshot) -> None:
        now = time.monotonic()
        pace = self._pace(snapshot, now)
        self._watch_failures(snapshot.reasons, now)
        if now >= self._next_file:
            self._next_file = now + _FILE_PERIOD
            with contextlib.suppress(OSError):
                draft = self._live_file.with_suffix(".draft")
                draft.write_bytes(orjson.dumps(pace))
                draft.replace(self._live_file)
        if self._quiet:
            return
        share = pace.done / snapshot.rows
        counts = f"{pace.done:,} of {snapshot.rows:,} rows ({share:.0%})"
        lines = [
            f"{counts}, {format_bytes(snapshot.item_bytes)}, {pace}",
            _failed(snapshot.reasons),
        ]
        if sys.stderr.isatty():
            self._draw(share, lines)
        elif now >= self._next_line:
            self._next_line = now + _LINE_PERIOD
            self.notify("; ".join(lines))

    def close(self) -> None:
        self._live_file.unlink(missing_ok=True)
        if self._live:
            self._live.stop()
            self._live = None

    def _pace(self, snapshot: Snapshot, now: float) -> Pace:
        history = self._history
        history.append((now, snapshot))
        while len(history) > 2 and now - history[1][0] > _RATE_WINDOW:
            history.popleft()
        seconds, before = max(now - history[0][0], 1e-3), history[0][1]
        done = snapshot.reasons.total()
        rate = max(0, done - before.reasons.total()) / seconds
        byte_rate = max(0, snapshot.item_bytes - before.item_bytes) / seconds
        left = (snapshot.rows - done) / rate if rate else None
        return Pace(done, rate, byte_rate, left, snapshot.workers)

    def _watch_failures(self, reasons: Counter[str], now: float) -> None:
        base = self._alarm_base = reasons if self._alarm_base is None else self._alarm_base
        if (recent := reasons - base).total() < _ALARM_ROWS:
            return
        self._alarm_base = reasons
        statuses = (Status.SUCCESS, Status.FILTERED, Status.DEFERRED)
        failures = Counter(
            {r: n for r, n in recent.items() if Reason.named(r).status not in statuses}
        )
        if 2 * failures.total() > recent.total():
            cause = Reason.named(failures.most_common(1)[0][0])
            if now - self._alarmed_at.get(cause, -600) >= 600:
                self._alarmed_at[cause] = now
                self.notify(
                    f"Warning: {failures.total():,} of the last {recent.total():,} rows failed, "
                    f"most with {cause.status} ({cause}). {cause.advice}"
                )

    def _draw(self, share: float, lines: list[str]) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if self._live is None:
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()
        self._live.update(Group(*map(Text, lines), ProgressBar(1, share)), refresh=True)


def _failed(reasons: Counter[str]) -> str:
    failures = Counter({reason: n for reason, n in reasons.items() if reason != Reason.OK})
    causes = ", ".join(f"{n:,} {reason}" for reason, n in failures.most_common(_CAUSES_SHOWN))
    return f"{failures.total():,} failed: {causes}" if failures else "none failed"
