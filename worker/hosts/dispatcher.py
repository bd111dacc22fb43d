"""One task's decisions, put together. `Batch` drives them in real time, and tests in virtual."""

from collections.abc import Callable, Iterable, Sequence

from flowdc.protocol.bandwidth import GrantBytes
from flowdc.protocol.leases import Lease, Revoke, Watch
from flowdc.protocol.messages import FromManager, FromTask
from flowdc.protocol.network import Check, KnownGood
from flowdc.protocol.steering import Steering
from flowdc.protocol.task_spec import TaskSpec
from flowdc.worker.hosts.bandwidth import Bandwidth
from flowdc.worker.hosts.judge import Judge
from flowdc.worker.hosts.progress import HostsProgress
from flowdc.worker.hosts.scheduler import Scheduler
from flowdc.worker.hosts.sharing import TaskLeases
from flowdc.worker.hosts.siblings import Siblings
from flowdc.worker.hosts.table import HostTable
from flowdc.worker.hosts.transport import Transport
from flowdc.worker.process.network import NetworkMonitor


class Dispatcher:
    """A driver does four things:

    - At `scheduler.next_due`, and after `wake` is called, it records `judge.failed_rows` and calls
      `scheduler.send_next` until that returns False.
    - It tells `judge.on_answer` what each request met, and then calls `scheduler.update`.
    - It passes the manager's messages to `on_message`.
    - It calls `tick` a few times a second, and `leases.flush` before each report of progress.
    """

    def __init__(
        self,
        spec: TaskSpec,
        urls: Sequence[str | None],
        transport: Transport,
        network: NetworkMonitor,
        *,
        send: Callable[[FromTask], None],
        wake: Callable[[], None],
        grants_leases: bool,
    ) -> None:
        """`send` leads to the manager, and `grants_leases` says whether it answers a `Want`."""
        self._network = network
        if spec.is_audit:  # this process may remember the very failure that is in question
            transport.forget_failed_lookups()
        bandwidth = self.bandwidth = Bandwidth(spec.settings, send)
        table = self.table = HostTable(spec, urls, transport, bandwidth)
        self.leases = TaskLeases(send, grants_leases, transport, network)
        self.scheduler = Scheduler(table, self.leases, bandwidth, transport, network, wake)
        self._siblings = Siblings(table, self.scheduler, transport)
        self.judge = Judge(table, self.scheduler, self._siblings, transport, network, send)
        self.progress = HostsProgress(table, self.scheduler, bandwidth)

    def expect(self, rows: Iterable[tuple[str, int]]) -> None:
        """The host of each row to fetch, and its position in `urls`."""
        rows_by_host = self.table.expect(rows)
        self.progress.expect(rows_by_host)
        self.leases.expect(sum(rows_by_host.values()))

    def on_message(self, message: FromManager, now: float) -> None:
        match message:
            case Lease(host) if session := self.table.get(host, now):
                self.leases.take(session, message, now)
                self.scheduler.update(session, now)
            case Revoke(host) if session := self.table.get(host, now):
                session.lease.on_revoke()
                self.scheduler.update(session, now)
            case Watch(host):
                self.leases.watch(host)
            case GrantBytes():
                self.bandwidth.on_grant(message)
                self.scheduler.recheck(now)
            case KnownGood():
                self._network.on_known_good(message, now)
            case Check():
                self._network.on_check(message)
            case Steering():
                self._steer(message, now)

    def tick(self, now: float) -> None:
        self._siblings.tick(now)
        self.scheduler.tick(now)
        self.bandwidth.tick(now)

    def _steer(self, steering: Steering, now: float) -> None:
        self.scheduler.is_paused = steering.paused
        if (settings := steering.applied_to(self.table.settings)) != self.table.settings:
            self._siblings.part_all(now)
            self.bandwidth.set_limits(settings)
            self.table.apply(settings)
            for session in self.table:
                self.scheduler.update(session, now)
        self.scheduler.recheck(now)
