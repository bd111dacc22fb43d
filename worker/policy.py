"""The user's limits for one host. Where several patterns match, the strictest holds."""

from collections.abc import Mapping
from typing import TypeVar

from flowdc.parc import Policy
from flowdc.settings.hosts import host_matches
from flowdc.settings.http import HttpOptions

N = TypeVar("N", int, float)


def policy_for(host: str, options: HttpOptions) -> Policy:
    return Policy(
        max_rate=_strictest(options.max_rate, host),
        max_connections=_strictest(options.max_connections, host),
        fixed_rate=_strictest(options.fixed_rate, host),
        retries=options.retries,
        max_wait=options.max_wait,
    )


def is_capped(policy: Policy) -> bool:
    return bool(policy.max_rate or policy.max_connections or policy.fixed_rate)


def _strictest(limits: Mapping[str, N], host: str) -> N | None:
    return min((n for pattern, n in limits.items() if host_matches(pattern, host)), default=None)
