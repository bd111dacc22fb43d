"""What this process was given: a job's or a container's share, and not the whole machine."""

import contextlib
import errno
import math
import os
import resource
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from flowdc.errors import FlowdcError

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_NO_THREAD = ("can't start new thread", "Resource temporarily unavailable")
_MORE_THREADS = (
    "The system refuses to start another thread or process. Raise `ulimit -u` or the job's limit "
    "on processes, end other programs of this user, or lower --processes."
)


def usable_cores() -> int:
    """The least of the affinity, the cgroup's quota, and SLURM's grant, which may not be pinned."""
    cores = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for quota in _cgroup_limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        cores.append(math.ceil(quota[0] / quota[1]))
    granted = _variable("SLURM_CPUS_PER_TASK") or _variable("SLURM_CPUS_ON_NODE")
    return min(filter(None, [*cores, granted]))


def usable_memory() -> int:
    """In bytes."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for limit in _cgroup_limits("memory", ["memory.max"], ["memory.limit_in_bytes"]):
        sizes += limit
    granted = _variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * usable_cores()
    return min(filter(None, [*sizes, granted << 20]))


def limit_thread_pools() -> None:
    """For our own processes. Arrow and OpenBLAS would start a thread for each core of the node."""
    os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))


def allow_open_files(wanted: int) -> int:
    """Raise the soft limit to `wanted`, as far as it may go. Returns how many of them we have."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            limit = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            soft = limit
    return min(soft, wanted) if soft >= 0 else wanted


def require_threads(count: int) -> None:
    """Try it out, because Arrow and libuv abort the process when they cannot start a thread."""
    done, started = threading.Event(), []
    try:
        for _ in range(count):
            (thread := threading.Thread(target=done.wait)).start()
            started.append(thread)
    except RuntimeError:
        raise FlowdcError(_MORE_THREADS) from None
    finally:
        done.set()
        for thread in started:
            thread.join()


def explain_shortage(error: BaseException) -> str | None:
    """What to tell the user, if the error says that we have run out of files or threads."""
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"Too many files are open. Raise `ulimit -n` above {limit:,}, then run again."
    is_refused = not getattr(error, "filename", None) and any(s in str(error) for s in _NO_THREAD)
    return _MORE_THREADS if is_refused else None


def _variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _cgroup_limits(controller: str, v2: list[str], v1: list[str]) -> Iterator[list[int]]:
    """The numbers in these files, for our cgroup and each one above it that sets a limit."""
    lines = []
    with contextlib.suppress(OSError):
        lines = _OWN_CGROUPS.read_text(errors="surrogateescape").splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                folder = _CGROUP_ROOT / controllers / group
                files = (folder / name for name in (v1 if controllers else v2))
                with contextlib.suppress(OSError):
                    words = [word for file in files for word in file.read_text().split()]
                    if words and all(map(str.isdecimal, words)):  # no limit is "max" or -1
                        yield list(map(int, words))
