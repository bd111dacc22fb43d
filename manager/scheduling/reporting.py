"""How much each task is to report, so that the manager hears no more from thousands than it can."""

import math

from flowdc.protocol.progress import MAX_HOSTS_REPORTED, Reporting

_REPORTS_PER_SECOND, _READINGS_PER_SECOND, _HOSTS_PER_SNAPSHOT = 500, 4000, 4000
_TASKS_TICK = 0.25
_LONGEST_PERIOD = 3.0  # within the patience with a task that reaches no host
_LEAST_HOSTS = 2


def reporting_for(tasks: int, watched_leases: int, worker_timeout: float) -> Reporting:
    """It changes in steps of two, because each change is sent to every task."""
    hosts = MAX_HOSTS_REPORTED / _doubling(tasks * MAX_HOSTS_REPORTED / _HOSTS_PER_SNAPSHOT)
    return Reporting(
        period=min(_period(tasks / _REPORTS_PER_SECOND), _LONGEST_PERIOD, worker_timeout / 4),
        readings_period=_period(watched_leases / _READINGS_PER_SECOND),
        hosts=max(_LEAST_HOSTS, int(hosts)),
    )


def _period(seconds: float) -> float:
    return _TASKS_TICK * _doubling(seconds / _TASKS_TICK) if seconds > _TASKS_TICK else 0.0


def _doubling(least: float) -> int:
    return 1 << math.ceil(math.log2(max(1, least)))
