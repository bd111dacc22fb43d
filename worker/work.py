"""What a task needs of whatever deals with its rows."""

from typing import Any, Protocol

from flowdc.parc import Reading
from flowdc.protocol.messages import FromManager
from flowdc.protocol.network import NetworkReport
from flowdc.protocol.progress import TaskReport


class Work(Protocol):
    """A row that has no outcome when the work ends is left for a later task."""

    @property
    def ran_out_of_room(self) -> bool:
        """Whether it wound down because the task's disk is full."""

    async def run(self) -> None:
        """Returns once every row has an outcome, or after `wind_down` or `stop`."""

    def wind_down(self) -> None:
        """Start nothing new, and end when what is under way has ended."""

    def stop(self, error: Exception | None = None) -> None:
        """End now. `run` raises `error`, if there is one."""

    def on_message(self, message: FromManager) -> None:
        """Takes any message from the manager, and ignores those that it has no use for."""

    def tick(self) -> None:
        """Called a few times a second."""

    def readings(self) -> dict[str, Reading]:
        """How the hosts on which it holds a watched lease are faring."""

    def flush(self) -> None:
        """Send the manager the messages that could wait for the next report."""

    def report(self) -> TaskReport:
        """Its largest hosts, and what holds them back."""

    def network_report(self) -> NetworkReport:
        """Whether this process reaches any host."""

    def host_summaries(self) -> dict[str, dict[str, Any]]:
        """Each host's record for the shard's summary."""


class OfflineWork:
    """What `Work` on stored items has to say of hosts: nothing."""

    ran_out_of_room = False

    def on_message(self, message: FromManager) -> None:
        pass

    def tick(self) -> None:
        pass

    def readings(self) -> dict[str, Reading]:
        return {}

    def flush(self) -> None:
        pass

    def report(self) -> TaskReport:
        return TaskReport({})

    def network_report(self) -> NetworkReport:
        return NetworkReport()

    def host_summaries(self) -> dict[str, dict[str, Any]]:
        return {}
