"""A task's side of the lease on one host. It does no I/O, so the simulator runs the same code."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from flowdc.protocol.leases import HostNotes, Lease, Release, Want
from flowdc.worker.hosts.queue import HostQueue

NEARLY_DUE = 0.02  # seconds; passing the lease on and getting it back would take as long


class LeaseState(Enum):
    NOT_NEEDED = auto()  # the task has too few rows on the host to be worth coordinating
    RELEASED = auto()
    WANTED = auto()
    HELD = auto()
    REVOKED = auto()  # still held, until the requests that count against a cap have ended


class HostLease:
    """Holds the lease only while a job is due, so that other tasks send while this one waits."""

    def __init__(
        self, host: str, queue: HostQueue[Any], notes: Callable[[], HostNotes] = HostNotes
    ) -> None:
        self.state = LeaseState.NOT_NEEDED
        self._host, self._queue, self._notes = host, queue, notes

    @property
    def may_send(self) -> bool:
        return self.state is LeaseState.HELD or self.state is LeaseState.NOT_NEEDED

    @property
    def is_held(self) -> bool:
        return self.state is LeaseState.HELD or self.state is LeaseState.REVOKED

    @property
    def awaits_manager(self) -> bool:
        """Whether no timer can let the task send: a message from the manager must come first."""
        return self.state is LeaseState.WANTED or self.state is LeaseState.REVOKED

    def require(self) -> None:
        """From now on, the task sends only while it holds the lease."""
        if self.state is LeaseState.NOT_NEEDED:
            self.state = LeaseState.RELEASED

    def on_lease(self, lease: Lease, now: float) -> bool:
        """Returns False for an update that crossed our release, which is ignored."""
        if lease.is_update and self.state is not LeaseState.HELD:
            return False
        self._queue.resume(lease, now=now)
        self.state = LeaseState.HELD
        return True

    def on_revoke(self) -> None:
        if self.state is LeaseState.HELD:
            self.state = LeaseState.REVOKED

    def review(
        self,
        now: float,
        *,
        is_stopped: bool = False,
        lingers: bool = False,
        has_other_work: bool = False,
    ) -> list[Release | Want]:
        """The messages for the manager. Call it whenever the queue or the lease has changed.

        With `lingers`, the lease is kept while nothing is due, until `release` is called.
        `has_other_work` stands for jobs that are due but not in the queue yet.
        """
        queue = self._queue
        is_due = not is_stopped and (has_other_work or queue.due_at() <= now + NEARLY_DUE)
        is_through = is_stopped or not (is_due or lingers)
        # The next holder would add its connections to ours, or never hear what a probe has found.
        must_finish = queue.in_flight and (
            queue.counts_connections or (queue.is_unsure and not is_stopped)
        )
        messages: list[Release | Want] = []
        if self.is_held and not must_finish and (is_through or self.state is LeaseState.REVOKED):
            messages.append(self.release(now))
        if is_due and self.state is LeaseState.RELEASED:
            self.state = LeaseState.WANTED
            messages.append(Want(self._host))
        return messages

    def release(self, now: float) -> Release:
        self.state = LeaseState.RELEASED
        return Release(self._host, self._queue.remember(now), self._notes())
