"""Live progress: redrawn in place on a terminal, plain lines elsewhere, and a file for `status`."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flowdc.format.outcomes import Reason, Status
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.monitor.live_file import LiveState, read_live
from flowdc.manager.monitor.progress import Progress, detail_lines
from flowdc.manager.monitor.run_monitor import Monitor
from flowdc.manager.monitor.snapshot import Snapshot, TaskState
from flowdc.manager.monitor.waiting_rows import WaitingRows, shares_in
from flowdc.protocol.steering import Steering
from flowdc.text import printable, printable_lines

if TYPE_CHECKING:
    from rich.live import Live

_PERIOD = 0.45  # seconds: every other tick of the dispatcher
_PERIOD_PER_TASK = 0.002  # with a thousand tasks, updates come less often
_FIRST_LINE_AFTER, _LINE_PERIOD, _DETAIL_PERIOD = 2.0, 10.0, 60.0
_HOSTS_SHOWN, _WORKERS_SHOWN, _CAUSES_SHOWN = 3, 6, 3
_ALARM_ROWS = 50
_ALARM_PERIOD = 600.0
_UNSEEN = contextlib.suppress(OSError)  # a closed terminal or a full log must not end the run


class Display:
    def __init__(self, writer: Writer) -> None:
        settings = writer.settings
        self.live, self._earlier_account = LiveState(), read_live(writer.folder).account
        self._live_file, self._quiet = writer.state.live, settings.quiet
        self._writer, self._steering = writer, Steering.of(settings)
        self._monitor = self._new_monitor(are_copies=False)
        self._updated_at: float | None = None
        self._next_update = 0.0
        self._next_line = self._next_details = time.monotonic() + _FIRST_LINE_AFTER
        self._said = ""  # the last explanation that went to a log
        self._alarm_base: Counter[str] | None = None
        self._alarmed_at: dict[str, float] = {}
        self._screen: Live | None = None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_update

    def notify(self, text: str) -> None:
        text = printable_lines(text)
        with _UNSEEN:
            if self._screen:
                self._screen.console.print(text, markup=False, highlight=False, soft_wrap=True)
            else:
                print(text, file=sys.stderr, flush=True)

    def begin_stage(self, are_copies: bool) -> None:
        """Each stage of a run counts its own rows."""
        self._monitor.close()
        self._monitor, self._alarm_base = self._new_monitor(are_copies), None

    def steer(self, steering: Steering, revision: int) -> None:
        self._steering = steering
        self._monitor.steer(steering)
        self.live.revision, self._next_update = revision, 0.0

    def on_task_ended(self, task: TaskState) -> None:
        """Call it as the task leaves the snapshots, so that its last rows count for its worker."""
        self._monitor.on_task_ended(task)

    def updating(self, snapshot: Snapshot) -> Iterator[None]:
        """Yields between its steps, so that tasks need not wait for all of them."""
        now, has_said_relaying = time.monotonic(), self.live.account.relays_tars
        self._next_update = now + max(_PERIOD, _PERIOD_PER_TASK * len(snapshot.tasks))
        progress = self.live.progress = yield from self._monitor.observe(snapshot, now)
        yield
        self.live.account.add(progress, now - (self._updated_at or now))
        self._updated_at = now
        self.live.write(self._live_file)
        self._warn_of_failures(snapshot.reasons, now)
        if self._quiet:
            return
        if self.live.account.relays_tars and not has_said_relaying:
            name = next(worker.name for worker in progress.worker_details if worker.relays_tars)
            self.notify(
                f"Worker {name} sends its tars through the manager, whose link all such workers "
                "share. With --upload, and access to the storage, they go straight there."
            )
        if sys.stderr.isatty():
            with _UNSEEN:
                self._draw(progress)
        else:
            self._log(progress, now)

    def close(self) -> None:
        self._monitor.close()
        if self.live.progress:
            # A run that downloaded nothing leaves the account of the last one that did.
            account = self.live.account if self.live.account.bounds else self._earlier_account
            LiveState(account=account).write(self._live_file)
        if self._screen:
            with _UNSEEN:
                self._screen.stop()
            self._screen = None

    def _new_monitor(self, are_copies: bool) -> Monitor:
        waiting_rows = WaitingRows(shares_in(self._writer.plan, self._writer.partition_path))
        monitor = Monitor(self._writer.settings, waiting_rows, are_copies)
        monitor.steer(self._steering)
        return monitor

    def _warn_of_failures(self, reasons: Counter[str], now: float) -> None:
        base = self._alarm_base = reasons if self._alarm_base is None else self._alarm_base
        if (recent := reasons - base).total() < _ALARM_ROWS:
            return
        self._alarm_base = reasons
        statuses = (Status.SUCCESS, Status.FILTERED, Status.DEFERRED, Status.REMOVED)
        failures = Counter(
            {r: n for r, n in recent.items() if Reason.named(r).status not in statuses}
        )
        if 2 * failures.total() > recent.total():
            cause = Reason.named(failures.most_common(1)[0][0])
            if now - self._alarmed_at.get(cause, -_ALARM_PERIOD) >= _ALARM_PERIOD:
                self._alarmed_at[cause] = now
                self.notify(
                    f"Warning: {failures.total():,} of the last {recent.total():,} rows failed, "
                    f"most with {cause.status} ({cause}). {cause.advice}"
                )

    def _log(self, progress: Progress, now: float) -> None:
        """A log of days stays readable: the explanation is repeated only with the details."""
        if now < self._next_line:
            return
        lines, has_begun = [f"{progress}; {_failed(progress)}"], progress.bound != "starting"
        if not has_begun and not self._said and progress.workers and not progress.done:
            return
        self._next_line = now + _LINE_PERIOD
        if has_begun and (now >= self._next_details or progress.explanation != self._said):
            self._next_details, self._said = now + _DETAIL_PERIOD, progress.explanation
            lines += [self._said, *detail_lines(progress, _HOSTS_SHOWN, _WORKERS_SHOWN)]
        self.notify("\n  ".join(map(printable, lines)))

    def _draw(self, progress: Progress) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.padding import Padding
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if self._screen is None:
            self._screen = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            self._screen.start()
        details = detail_lines(progress, _HOSTS_SHOWN, _WORKERS_SHOWN)
        lines = Group(
            Text(str(progress)),
            Text(printable(_failed(progress))),
            Padding(ProgressBar(max(1, progress.rows), progress.done), 0),  # ends the bar's line
            Text(printable(progress.explanation), "bold"),
            *(Text(printable(line), "dim") for line in details),
        )
        self._screen.update(lines, refresh=True)


def _failed(progress: Progress) -> str:
    failures = Counter({name: n for name, n in progress.reasons.items() if name != Reason.OK})
    causes = ", ".join(f"{n:,} {reason}" for reason, n in failures.most_common(_CAUSES_SHOWN))
    return f"{failures.total():,} failed: {causes}" if failures else "none failed"
