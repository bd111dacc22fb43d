"""A task's leases: when it needs one, and what it tells the manager about them."""

from collections.abc import Callable

from flowdc.parc import Reading
from flowdc.protocol.delays import Delayed
from flowdc.protocol.leases import Lease, PackedRelease, Release, Want
from flowdc.worker.hosts.lease import LeaseState
from flowdc.worker.hosts.session import HostSession
from flowdc.worker.hosts.transport import Transport
from flowdc.worker.process.network import NetworkMonitor

_JOBS_WORTH_A_LEASE = 32  # fewer are over before a host could notice that tasks overlap


class TaskLeases:
    def __init__(
        self,
        send: Callable[[Want | Release | PackedRelease | Delayed], None],
        grants_leases: bool,
        transport: Transport,
        network: NetworkMonitor,
    ) -> None:
        self._to_manager, self._grants_leases = send, grants_leases
        self._transport, self._network = transport, network
        self._holding: dict[HostSession, None] = {}
        self._unwatched: set[str] = set()  # the hosts that no other task wants
        self._unsent: list[
            PackedRelease
        ] = []  # of those; the manager takes many at once more cheaply
        self._jobs_worth_a_lease = _JOBS_WORTH_A_LEASE

    def expect(self, rows: int) -> None:
        """Most of a tiny partition is worth a lease too, as there may be many like it."""
        self._jobs_worth_a_lease = min(_JOBS_WORTH_A_LEASE, rows // 2 + 1)

    def take(self, session: HostSession, lease: Lease, now: float) -> None:
        if session.take_lease(lease, now):
            self._holding[session] = None
            if not lease.is_watched and self._grants_leases:
                self._unwatched.add(session.host)

    def watch(self, host: str) -> None:
        self._unwatched.discard(host)
        self.flush()

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        for release in unsent:
            self._to_manager(release)

    def require_if_shared(self, session: HostSession) -> None:
        is_large = session.is_group or session.jobs_seen >= self._jobs_worth_a_lease
        if (is_large or session.queue.policy.is_capped) and self._grants_leases:
            session.lease.require()

    def review(self, session: HostSession, now: float, is_stopped: bool) -> None:
        # Redirects trickle in, so a session that they feed keeps its lease until a tick.
        is_final = session.has_own_rows and self._grants_leases
        for message in session.lease.review(
            now,
            is_stopped=is_stopped,
            lingers=not is_final or self.is_in_doubt(session),
            has_other_work=bool(session.admission.held or session.group),
        ):
            self._send(session, message)

    def release_idle(self, session: HostSession, now: float) -> None:
        if session.lease.state is LeaseState.HELD and self._grants_leases:
            self._send(session, session.lease.release(now))

    def is_in_doubt(self, session: HostSession) -> bool:
        return session.unreachable_at > self._network.cleared_until

    def on_crawl_delay(self, session: HostSession) -> None:
        if seconds := session.queue.policy.crawl_delay:
            rows = session.queue.waiting + session.admission.held
            self._to_manager(Delayed(session.host, seconds, rows))

    def readings(self, now: float) -> dict[str, Reading]:
        watched = (session for session in self._holding if session.host not in self._unwatched)
        return {session.host: session.queue.reading(now) for session in watched}

    def _send(self, session: HostSession, message: Want | Release) -> None:
        if isinstance(message, Release):
            del self._holding[session]
            if session.queue.policy.max_connections:
                self._transport.close_connections(session.host, idle_only=True)
            if self.is_in_doubt(session):  # a worker without a network must not teach the others
                message = Release(session.host)
            is_watched = session.host not in self._unwatched
            self._unwatched.discard(session.host)
            if message.memory and not is_watched:
                self._unsent.append(message.packed())
                return
        self.flush()  # a host's release must arrive before the next wish for it
        self._to_manager(message)
