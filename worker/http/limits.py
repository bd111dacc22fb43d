"""The limits that an answer announces: Retry-After, the IETF's RateLimit fields, X-RateLimit-*."""

import contextlib
import math
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz

from multidict import MultiMapping, istr

from flowdc.parc import Quota

# Each prefix comes with -Limit, -Remaining and -Reset. The first is the IETF's, up to draft 6.
_PREFIXES = ("RateLimit", "X-RateLimit", "X-Rate-Limit")
_QUOTA_HEADERS = [
    istr(name) for name in ("RateLimit", "RateLimit-Policy", *(f"{p}-Remaining" for p in _PREFIXES))
]
_CACHE_HEADERS = ("Cache-Status", "X-Cache", "X-Cache-Status", "CF-Cache-Status")
_MAX_FIELD = 2000  # characters; real fields have a few dozen
_MEMBER = re.compile(r'(?:"[^"]*"|[^,"])+')
_PARAMETER = re.compile(r"(\w+)\s*=\s*([^;,\s]+)")
# No window lasts this long, so a larger reset is a point in time, in seconds or milliseconds.
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12


def retry_after(headers: MultiMapping[str]) -> float | None:
    """Seconds to wait, less those that the answer has spent in a cache."""
    wait = _seconds_until(headers.get("Retry-After"), headers)
    return wait and max(0.0, wait - (_number(headers.get("Age")) or 0))


def quota(headers: MultiMapping[str]) -> Quota | None:
    """Of several quotas, the one that allows the slowest pace. A cache's copy is out of date."""
    for name in _QUOTA_HEADERS:
        if name in headers and not _is_from_cache(headers):
            return min(filter(_pace_is_known, _quotas(headers)), key=_pace, default=None)
    return None


def hosts_time(headers: MultiMapping[str]) -> float:
    """The time by the host's own clock, which ours may differ from."""
    return timestamp(headers.get("Date", "")) or time.time()


def timestamp(date: str) -> float | None:
    """Reads HTTP's dates and those of ISO 8601."""
    try:
        if fields := parsedate_tz(date):
            return mktime_tz(fields)
        moment = datetime.fromisoformat(date.strip())
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def _is_from_cache(headers: MultiMapping[str]) -> bool:
    is_hit = any("hit" in _field(headers, name).lower() for name in _CACHE_HEADERS)
    return is_hit or bool(_number(headers.get("Age")))


def _quotas(headers: MultiMapping[str]) -> Iterator[Quota]:
    other_units = {  # such as bytes
        name
        for name, given in _members(headers, "RateLimit-Policy")
        if not given.get("qu", "request").strip('"').startswith("request")
    }
    # A policy is `"name";q=100;w=60`, or `100;w=60` up to draft 7.
    policies = {
        name: Quota(None, None, _count(given.get("q", name)), _number(given.get("w")))
        for field in ("RateLimit-Policy", "RateLimit-Limit", "X-RateLimit-Limit")
        for name, given in _members(headers, field)
        if "w" in given and name not in other_units
    }
    windows = {policy.limit: policy.window for policy in policies.values()}
    states = []
    for name, given in _members(headers, "RateLimit"):  # `"name";r=50;t=30` since draft 8
        if name in other_units:
            continue
        policy = policies.get(name, Quota(None, None, None, None))
        states.append(
            Quota(_count(given.get("r")), _number(given.get("t")), policy.limit, policy.window)
        )
    given = dict(_PARAMETER.findall(_field(headers, "RateLimit")))  # draft 7
    triples = [[given.get(key) for key in ("remaining", "reset", "limit")]] + [
        [headers.get(f"{prefix}-{key}") for key in ("Remaining", "Reset", "Limit")]
        for prefix in _PREFIXES
    ]
    for remaining, reset, limit in triples:
        count = _count(limit)
        reset_in = _seconds_until(reset, headers)
        states.append(Quota(_count(remaining), reset_in, count, windows.get(count)))
    # A policy alone counts only where the answer does not say how much of any quota is left.
    yield from [state for state in states if state.remaining is not None] or policies.values()


def _pace(quota: Quota) -> float:
    if quota.remaining is not None and quota.reset_in is not None:
        return quota.remaining / max(quota.reset_in, 1)
    return quota.limit / quota.window if quota.limit and quota.window else math.inf


def _pace_is_known(quota: Quota) -> bool:
    return _pace(quota) < math.inf


def _field(headers: MultiMapping[str], name: str) -> str:
    return ",".join(headers.getall(name, ()))[:_MAX_FIELD]


def _members(headers: MultiMapping[str], name: str) -> Iterator[tuple[str, dict[str, str]]]:
    for member in _MEMBER.findall(_field(headers, name)):
        item, _, parameters = member.partition(";")
        yield item.strip(), dict(_PARAMETER.findall(parameters))


def _seconds_until(text: str | None, headers: MultiMapping[str]) -> float | None:
    """Takes seconds from now, or a point in time, which is compared with the host's own clock."""
    if text is None:
        return None
    if (until := _number(text)) is None:
        until = timestamp(text)
    elif until < _EPOCH_SECONDS:
        return until
    elif until >= _EPOCH_MILLISECONDS:
        until /= 1000
    if until is None:
        return None
    return max(0.0, until - hosts_time(headers))


def _number(text: str | None) -> float | None:
    with contextlib.suppress(ValueError):
        if text and math.isfinite(number := float(text)):
            return max(0.0, number)
    return None


def _count(text: str | None) -> int | None:
    """Early drafts append the policies to the number: `100, 100;w=60`."""
    number = _number(text and text.partition(",")[0].partition(";")[0])
    return None if number is None else int(number)
