"""What keeps a run from going faster, and how to say it."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from flowdc.manager.monitor.progress import HostStatus
from flowdc.manager.monitor.snapshot import Snapshot, TaskState
from flowdc.protocol.progress import HostBound
from flowdc.settings import Settings
from flowdc.settings.limits import WHOLE_RUN
from flowdc.settings.published import strictest
from flowdc.text import format_bytes, format_duration

_DISK_BOUND_ABOVE = 0.3  # the share of their time that workers wait for writes

_RAISE = "raise it (during a run, with flowdc control)"
_ADDRESSES = "only the host's owner can raise it"
# For each bound of a host: what it is, and what would help.
_HOST_WORDS = {
    HostBound.SEARCH: ("the search for the limit of {host}", "the rate is still rising"),
    HostBound.REFUSALS: ("the limit of {host}, which refuses a higher rate", _ADDRESSES),
    HostBound.ANNOUNCED: ("the limit that {host} announces", _ADDRESSES),
    HostBound.QUEUE: (
        "the capacity of {host} or of the link to it",
        "more requests only get slower answers, so only a faster link or a mirror would help",
    ),
    HostBound.CRAWL_DELAY: (
        "the Crawl-delay in the robots.txt of {host}",
        "with its owner's consent, --ignore-crawl-delay lifts it",
    ),
    HostBound.PUBLISHED_RULE: (
        "the published rules of {host}",
        "with its owner's consent, --max-connections and --max-bandwidth override them",
    ),
    HostBound.WAIT: (
        "a pause that {host} imposes",
        "the run goes on when it ends, and defers the rows if it outlasts --max-wait",
    ),
    HostBound.MAX_RATE: ("your --max-rate{value} for {host}", _RAISE),
    HostBound.MAX_CONNECTIONS: ("your --max-connections{value} for {host}", _RAISE),
    HostBound.MAX_BANDWIDTH: ("your --max-bandwidth{value} for {host}", _RAISE),
    HostBound.RUN_BANDWIDTH: ("your --max-bandwidth{value} for the whole run", _RAISE),
    HostBound.FIXED_RATE: ("your --fixed-rate{value} for {host}", _RAISE),
    HostBound.WORKER: ("the workers, as {host} would allow more", "add cores or workers"),
}
# These hosts set no limit of their own, so the cause may lie with the workers.
UNLIMITED = (HostBound.SEARCH, HostBound.QUEUE, HostBound.WORKER)


class Bound(NamedTuple):
    name: str
    sentence: str


STARTING = Bound("starting", "Starting: no task has reported yet.")
PAUSED = Bound("paused", "Paused by flowdc control --pause: --unpause goes on.")
_OFFLINE = Bound("network", "Bound by an outage: no host answers, so check the network or proxy.")
_NO_WORKERS = Bound("no_workers", "Waiting for workers: none is connected, so start some.")
_NO_JOBS = Bound("no_workers", "Waiting for the scheduler to start a worker.")
_CPU = Bound("cpu", "Bound by the workers' CPU: add cores or workers.")
COPYING = Bound(
    "copying", "Working through stored items, as fast as the cores and the storage allow."
)
AUDITING = Bound("audit", "Auditing: rows that failed or repeat are being asked again, calmly.")
_SMALL_HOSTS = Bound(
    HostBound.SEARCH.value,
    "Bound by the delays of several hosts, none of which has shown a limit yet: "
    "more workers would fetch from more of them at once.",
)
_DISK = Bound("disk", "Bound by the workers' disk: write to a faster one, or add machines.")
_LINK = Bound(
    "link",
    "Bound by the workers' network link or its router, as several hosts slow down together: "
    "use a faster link, or add machines elsewhere.",
)
OURS = (_CPU, _DISK, _LINK)
_RELAYING = Bound(
    "link",
    "Bound by the link to the manager, through which workers send their tars: "
    "with --upload they go straight to storage.",
)
_UPLOADING = Bound(
    "link", "Bound by the link to the --upload destination: use nearer storage, or add machines."
)


def host_reason(host: str, bound: HostBound | None, wait: float, settings: Settings) -> str:
    if bound is None:
        return "waits for a task"
    cause = _cause(host, bound, settings, called="the host")
    return f"{cause} ({format_duration(wait)} more)" if wait >= 1 else cause


def find_bound(
    snapshot: Snapshot,
    hosts: Sequence[HostStatus],
    decisive: HostStatus | None,
    settings: Settings,
    is_delivery_slow: bool,
) -> Bound:
    """`decisive` is the host, if any, that takes about as long as the whole run."""
    if snapshot.is_offline:
        return _OFFLINE
    if not snapshot.workers and settings.batch != "off":
        return _NO_JOBS
    if not snapshot.workers:
        return STARTING if settings.local_workers else _NO_WORKERS
    if is_delivery_slow:
        return _delivery_bound(snapshot, settings)
    fetching = [task for task in snapshot.tasks if task.progress and not task.is_delivering]
    rows: Counter[HostBound] = Counter()
    for host in hosts:
        if host.bound:
            rows[HostBound(host.bound)] += host.rows_left
    if not rows:
        return STARTING
    bound = (
        HostBound(decisive.bound)
        if decisive and decisive.bound
        else max(rows, key=rows.__getitem__)
    )
    # In a crawl the hosts' limits overlap, so spent workers matter more than any one of them.
    may_be_ours = bound in UNLIMITED or not decisive
    if may_be_ours and (ours := _our_bound(snapshot, fetching, bound)):
        return ours
    alike = [host.name for host in hosts if host.bound == bound]
    if bound is HostBound.SEARCH and not decisive and len(alike) > 1:
        return _SMALL_HOSTS
    name = decisive.name if decisive and decisive.bound else alike[0]
    called = name if decisive or len(alike) == 1 else f"{name} (and other hosts likewise)"
    cause = _cause(name, bound, settings, called)
    help = _HOST_WORDS[bound][1]
    if bound in UNLIMITED and not snapshot.waiting and snapshot.workers > len(snapshot.tasks):
        help += "; too few partitions also leave workers idle, which a smaller --chunk-size avoids"
    return Bound(bound.value, f"Bound by {cause}: {help}.")


def _our_bound(snapshot: Snapshot, tasks: Sequence[TaskState], bound: HostBound) -> Bound | None:
    """A bound that lies with the workers or the plan. Tasks that wait for a lease say nothing."""
    sending = [
        (task.progress.busy, task.progress.report.disk_wait)
        for task in tasks
        if task.progress and task.progress.report and any(h.bound for h in task.hosts.values())
    ]
    if sending and fmean(disk_wait for _, disk_wait in sending) > _DISK_BOUND_ABOVE:
        return _DISK
    reports = (task.progress.report for task in tasks if task.progress)
    if any(report and report.is_link_full for report in reports):
        return _LINK
    are_busy = 2 * sum(is_busy for is_busy, _ in sending) > len(sending)
    is_spent = are_busy or bound is HostBound.WORKER
    has_idle_cores = not snapshot.waiting and len(snapshot.tasks) < snapshot.slots
    if has_idle_cores and is_spent:
        return Bound(
            "partitions",
            f"Bound by too few partitions, {len(snapshot.tasks):,} left for {snapshot.slots:,} "
            "cores: a smaller --chunk-size would spread a new dataset over all of them.",
        )
    return _CPU if is_spent else None


def _delivery_bound(snapshot: Snapshot, settings: Settings) -> Bound:
    if settings.upload:
        return _UPLOADING
    return _RELAYING if any(worker.relays_tars for worker in snapshot.worker_states) else _DISK


def _cause(host: str, bound: HostBound, settings: Settings, called: str) -> str:
    value = None
    match bound:
        case HostBound.MAX_RATE | HostBound.FIXED_RATE:
            rate = strictest(host, getattr(settings, bound.value))
            value = rate and f"{rate:g} a second"
        case HostBound.MAX_CONNECTIONS:
            value = strictest(host, settings.max_connections)
        case HostBound.MAX_BANDWIDTH:
            size = strictest(host, settings.max_bandwidth)
            value = size and f"{format_bytes(size)}/s"
        case HostBound.RUN_BANDWIDTH:
            size = settings.max_bandwidth.get(WHOLE_RUN)
            value = size and f"{format_bytes(size)}/s"
    return _HOST_WORDS[bound][0].format(host=called, value=f" of {value}" if value else "")
