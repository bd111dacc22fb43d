"""What a task reports of its hosts and of its own load, from which the manager finds bounds."""

from dataclasses import dataclass, replace
from enum import StrEnum

REPORT_PERIOD = 1.0  # seconds between a task's reports
MAX_HOSTS_REPORTED = 32


@dataclass(frozen=True)
class Reporting:
    """How much the manager can bear to hear from each task. The default is all, at every tick."""

    period: float = 0.0  # seconds between two `Progress` messages
    readings_period: float = 0.0  # between two that carry readings
    hosts: int = MAX_HOSTS_REPORTED


class HostBound(StrEnum):
    """What keeps a task from fetching a host's rows faster."""

    SEARCH = "search"  # nothing yet: PARC is still raising the rate
    REFUSALS = "refusals"  # the host refuses a higher rate
    QUEUE = "queue"  # more requests only make the answers slower: the host or the link is full
    ANNOUNCED = "announced"  # the host's RateLimit fields
    CRAWL_DELAY = "crawl_delay"
    PUBLISHED_RULE = "published_rule"
    WAIT = "wait"  # the host asked us to wait, bans us or is down
    MAX_RATE = "max_rate"
    FIXED_RATE = "fixed_rate"
    MAX_CONNECTIONS = "max_connections"
    MAX_BANDWIDTH = "max_bandwidth"  # the host's own cap
    RUN_BANDWIDTH = "run_bandwidth"  # --max-bandwidth without a host
    WORKER = "worker"  # PARC would allow more than this process sends


@dataclass(frozen=True)
class HostProgress:
    done: int  # the host's rows that have ended in this task
    left: int
    bound: HostBound | None  # None while the task may not send, as when it waits for a lease
    wait: float = 0.0  # the seconds until a WAIT ends, where known


@dataclass(frozen=True)
class TaskReport:
    # Those with the most rows left. A host whose redirects wait elsewhere has that host's bound.
    hosts: dict[str, HostProgress]
    disk_wait: float = 0.0  # the share of the period that the process spent blocked on writes
    is_link_full: bool = False  # the machine's link, or its router, holds requests back

    def shortened(self, count: int) -> "TaskReport":
        """Its first hosts, and one that is being fetched, lest the task seem to stand idle."""
        hosts = list(self.hosts.items())
        fetched = [pair for pair in hosts if pair[1].bound not in (None, HostBound.WAIT)]
        return replace(self, hosts=dict(hosts[:count] + fetched[:1]))
